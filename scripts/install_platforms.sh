#!/usr/bin/env bash
# Installs Python for Windows and for Arm Linux, with lowlite's dependencies, into the folder $1.
# tests/platforms runs them under Wine and qemu. It also installs actionlint, which checks the
# workflow that runs on real machines. It needs Debian 12, micromamba and .venv.
set -euo pipefail
folder=$(realpath -m "$1")
cd "$(dirname "$0")/.."

[ -x "$folder/actionlint/bin/actionlint" ] ||
    micromamba create --yes --quiet --prefix "$folder/actionlint" --channel conda-forge \
        actionlint shellcheck >/dev/null

read_requirements='import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")'
requirements=$(.venv/bin/python -c "$read_requirements")
[ "$(cat "$folder/requirements.txt" 2>/dev/null)" != "$requirements" ] || exit 0
rm -rf "$folder"/{windows,arm,apt,requirements.txt}
mkdir -p "$folder"/apt/{lists/partial,archives/partial}

install_wheels() {
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
        --python-version 3.11 --only-binary :all: --requirement <(echo "$requirements") "$@"
}

windows() {
    micromamba create --yes --quiet --prefix "$folder/windows" --platform win-64 \
        --channel conda-forge python=3.11 >/dev/null
    # The oldest Typer that lowlite takes. Later ones load a library that Wine 8 cannot.
    install_wheels --target "$folder/windows/Lib/site-packages" --platform win_amd64 \
        colorama 'typer==0.21.*'
}

# With lists and a status of its own, apt only downloads, and changes nothing on this system.
arm() {
    touch "$folder/apt/status"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64
        -o "Dir::State::Lists=$folder/apt/lists" -o "Dir::State::Status=$folder/apt/status"
        -o "Dir::Cache=$folder/apt" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends python3.11 libstdc++6
    for package in "$folder"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$folder/arm"; done
    install_wheels --target "$folder/arm/usr/lib/python3/dist-packages" \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
        --platform manylinux2014_aarch64
    # qemu would show the host's. This one agrees with its Cortex-A76.
    mkdir -p "$folder/arm/proc"
    printf 'processor\t: 0\nFeatures\t: fp asimd asimddp\nCPU implementer\t: 0x41\nCPU part\t: 0xd0b\n' \
        >"$folder/arm/proc/cpuinfo"
}

windows &
arm
wait $!
rm -r "$folder/apt"
echo "$requirements" >"$folder/requirements.txt"
