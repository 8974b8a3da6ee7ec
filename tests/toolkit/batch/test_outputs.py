"""What `-o` and `Model.save` do to whatever is already at the path."""

import errno
import os
import stat
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from detectors import ssd_detector

import lowlite
from lowlite.errors import InputError
from lowlite.files import write_outputs

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can chown")
WRITERS = {
    "out.tflite": "fix relu.tflite --target xnnpack -o",
    "raw.tflite": "nms strip ssd.tflite -o",
    "anchors.csv": "nms strip ssd.tflite -o other.tflite --save-anchors",
    "out.npy": "run relu.tflite inputs/x.npy -o",
    "out.jsonl": "run relu.tflite inputs -o",
    "out.onnx": "export relu.tflite --to onnx -o",
    "out.html": "check relu.tflite --target gpu --html",
}


@pytest.fixture(autouse=True)
def relu(scratch_folder):
    b = lowlite.Builder()
    (model := b.build(b.op("RELU", [b.input((1, 4))], b.tensor((1, 4))))).save("relu.tflite")
    ssd_detector("int8").save("ssd.tflite")
    Path("inputs").mkdir()
    np.save("inputs/x.npy", np.ones((1, 4), np.float32))
    mask = os.umask(0o022)
    yield model
    os.umask(mask)


def old(name, mode=0o644):
    (path := Path(name)).write_bytes(b"old")
    path.chmod(mode)
    return path


def mode_of(name):
    return stat.filemode(os.stat(name).st_mode)


def listing():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@posix
@pytest.mark.parametrize("name", WRITERS)
def test_a_private_file_stays_private(command, name):
    path = old(name, 0o600)
    assert command(*WRITERS[name].split(), name).status in (0, 1)
    assert (mode_of(name), path.read_bytes() != b"old") == ("-rw-------", True)


@posix
@pytest.mark.parametrize("name", [name for name in WRITERS if name != "out.html"])
def test_a_pipe_is_written_into(command, name):
    command(*WRITERS[name].split(), name)
    wanted = Path(name).read_bytes()
    os.unlink(name)
    os.mkfifo(name)
    with open(os.open(name, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert command(*WRITERS[name].split(), name).status == 0
        assert (mode_of(name)[0], reader.read()) == ("p", wanted)


@posix
def test_a_terminal_is_written_into():
    reader, device = os.openpty()
    write_outputs({Path(os.ttyname(device)): b"new"})
    assert os.read(reader, 9) == b"new"
    os.close(reader), os.close(device)


@posix
def test_standard_output_gets_the_model_alone_and_keeps_its_place():
    arguments = [sys.executable, "-m", "lowlite", *WRITERS["out.tflite"].split(), "/dev/stdout"]
    with old("log").open("ab") as log:
        done = subprocess.run(arguments, stdout=log, stderr=subprocess.PIPE, text=True, check=True)
    assert Path("log").read_bytes() == b"old" + Path("relu.tflite").read_bytes()
    assert "/dev/stdout" in done.stderr


@posix
def test_links_are_followed(relu):
    old("private", 0o640)
    for link, target, mode in ("a", "private", "-rw-r-----"), ("b", "absent", "-rw-r--r--"):
        Path(link).symlink_to(target)
        relu.save(link)
        assert Path(link).is_symlink()
        assert (Path(target).read_bytes(), mode_of(target)) == (relu.to_bytes(), mode)


@posix
def test_a_loop_of_links_is_refused(command):
    Path("loop").symlink_to("loop")
    assert command(*WRITERS["out.tflite"].split(), "loop").refuses("Cannot write loop")


def test_the_longest_name(relu):
    relu.save(name := "é" * 127)
    assert Path(name).read_bytes() == relu.to_bytes()


@root
def test_the_owner_and_group_are_kept(relu):
    os.chown(path := old("theirs", 0o640), 1234, 5678)
    relu.save(path)
    assert (path.stat().st_uid, path.stat().st_gid, mode_of(path)) == (1234, 5678, "-rw-r-----")


@root
@pytest.mark.parametrize(("mode", "narrowed"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_another_group_gains_nothing(relu, monkeypatch, mode, narrowed):
    def refuse(*_):
        raise PermissionError

    os.chown(path := old("theirs", mode), -1, 5678)
    monkeypatch.setattr(os, "fchown", refuse)
    relu.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == narrowed


def test_access_control_lists_are_kept_and_not_inherited(relu):
    # The owner writes, user 1234 reads, and the group does not, though the mode shows 640.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    listed, plain, name = old("listed"), old("plain", 0o640), "system.posix_acl_access"
    try:
        os.setxattr(listed, name, acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no POSIX access control lists")
    relu.save(listed)
    assert os.getxattr(listed, name) == acl
    os.setxattr(".", "system.posix_acl_default", acl)
    relu.save(plain)
    assert name not in os.listxattr(plain)


@posix
def test_unfinished_results_are_as_private_as_the_output():
    from lowlite.tools.batch.journal import Journal

    journal = Journal(old("out.csv", 0o600), "job")
    assert mode_of(journal.path) == "-rw-------"
    journal.close()


@pytest.mark.parametrize(
    "arguments",
    [
        "nms strip ssd.tflite -o absent/raw.tflite --save-anchors anchors.csv",
        "nms strip ssd.tflite -o inputs --save-anchors anchors.csv",
        "nms strip ssd.tflite -o raw.tflite --save-anchors absent/anchors.csv",
        "export relu.tflite --to object --cpu x86-64 -o .",
        f"export relu.tflite --to object --cpu x86-64 -o new/deeper --prefix {'p' * 252}",
    ],
    ids=range(5),
)
def test_a_failed_command_changes_nothing(command, arguments):
    for name in "anchors.csv", "raw.tflite", "model.o":
        old(name)
    Path("model.h").mkdir()
    before = listing()
    assert command(*arguments.split()).refuses("Cannot write")
    assert listing() == before


@pytest.mark.parametrize("failing", range(5))
def test_a_failed_rename_is_taken_back(monkeypatch, failing):
    outputs = dict.fromkeys([old("a"), Path("b"), Path("c"), old("d")], b"new")
    before, calls, replace = listing(), iter(range(99)), Path.replace

    def flaky(*paths):
        if next(calls) == failing:
            raise OSError(errno.EBUSY, "busy")
        return replace(*paths)

    monkeypatch.setattr(Path, "replace", flaky)
    with pytest.raises(InputError, match="busy"):
        write_outputs(outputs)
    assert listing() == before
    write_outputs(outputs)
    assert listing() == before | outputs


@posix
def test_a_closed_pipe_leaves_the_files():
    reader, writer = os.pipe()
    os.close(reader)
    with pytest.raises(InputError, match="pipe"):
        write_outputs({old("a"): b"new", Path(f"/dev/fd/{writer}"): b"new"})
    os.close(writer)
    assert Path("a").read_bytes() == b"old"
