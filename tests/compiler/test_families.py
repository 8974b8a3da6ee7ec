"""Each CPU's caches and costs."""

from dataclasses import replace

import pytest

from lowlite.codegen.isa import instruction_set_of
from lowlite.codegen.llvm import host
from lowlite.machines.cpus import ARM_CPUS, X86_CPUS, Caches, by_name, device_target
from lowlite.machines.families import FAMILIES
from lowlite.machines.instruction_sets import MACHINES
from lowlite.system import cpu as system_cpu

KB = 1024


@pytest.fixture
def cores(tmp_path, monkeypatch):
    """Lists cores as Linux does. Each is its threads' mask, and its L2's size and mask."""

    def describe(*described):
        monkeypatch.setattr(system_cpu, "CORES", tmp_path)
        monkeypatch.setattr(system_cpu.os, "cpu_count", lambda: len(described))
        for number, (threads, *second) in enumerate(described):
            files = {"topology/thread_siblings": threads}
            caches = [("Data", 1, "48K", threads), ("Instruction", 1, "32K", threads)]
            for i, cache in enumerate([*caches, ("Unified", 2, *second)]):
                names = (f"cache/index{i}/{x}" for x in ("type", "level", "size", "shared_cpu_map"))
                files |= dict(zip(names, cache, strict=True))
            for name, text in files.items():
                (path := tmp_path / f"cpu{number}" / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f"{text}\n")

    return describe


@pytest.mark.parametrize(
    ("described", "second_level"),
    [
        ([("00000001,00000001", "2048K", "00000001,00000001")], 2048 * KB),  # a core's two threads
        ([("1", "1024K", "f")], 256 * KB),  # four cores
        ([("1", "128K", "1"), ("2", "512K", "2")], 512 * KB),  # a little core, and a big one
    ],
)
def test_a_core_counts_its_part_of_a_cache(cores, described, second_level):
    cores(*described)
    assert system_cpu.cache_sizes() == (48 * KB, second_level)


@pytest.mark.parametrize("core", [("1", "", "1"), ("1", "0K", "1"), ("0", "512K", "1")])
def test_a_listing_that_makes_no_sense_is_ignored(cores, core):
    cores(core)
    assert system_cpu.cache_sizes() is None


def test_only_the_host_itself_takes_the_detected_caches(cores):
    cores(("1", "768K", "1"))
    own = host._host_target.__wrapped__("")
    machine = instruction_set_of(own).machine
    assert (machine.first_level_bytes, machine.cache_bytes) == (48 * KB, 768 * KB)
    oldest = "generic" if own.triple.startswith("aarch64") else "x86-64"
    assert host._host_target.__wrapped__(oldest).caches is None
    assert instruction_set_of(device_target("cortex-a53")).machine.cache_bytes == 128 * KB


def test_every_cpu_of_a_family_is_known_and_listed_once():
    names = [name for family in FAMILIES for name in family.names.split()]
    assert len(names) == len(set(names))
    assert set(names) <= by_name(X86_CPUS | ARM_CPUS).keys()


def test_an_unlisted_cpu_is_typical():
    unlisted = replace(device_target("cortex-a76"), name="cortex-a999")
    assert instruction_set_of(unlisted).machine == MACHINES["neon-dot"]
    detected = instruction_set_of(replace(unlisted, caches=Caches(KB, 2 * KB))).machine
    assert detected == replace(MACHINES["neon-dot"], first_level_bytes=KB, cache_bytes=2 * KB)
