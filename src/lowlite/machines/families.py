"""What differs between CPUs of one instruction set: their caches, and how much a cycle does."""

from dataclasses import dataclass, replace

from lowlite.machines.costs import Costs
from lowlite.machines.cpus import Caches, Cpu
from lowlite.machines.description import Machine

KB = 1024


@dataclass(frozen=True)
class Family:
    names: str  # LLVM's
    caches: Caches  # as most chips have them. A host's own are detected
    speed: float = 1  # vector instructions in a cycle, beside the two of a typical core
    loads_per_cycle: float = 2  # of whole registers
    is_in_order: bool = False


FAMILIES = [
    Family(
        "cortex-a35 cortex-a53 cortex-a55 cortex-a65 cortex-a510 cortex-a520 neoverse-e1",
        Caches(32 * KB, 128 * KB),
        speed=0.5,
        loads_per_cycle=0.5,
        is_in_order=True,
    ),
    Family("cortex-a57 cortex-a72 cortex-a73 cortex-a75 kryo", Caches(32 * KB, 256 * KB), 0.5, 1),
    Family(
        "cortex-a76 cortex-a77 cortex-a78 cortex-a78ae cortex-a78c cortex-a710 cortex-a715 "
        "cortex-a720 cortex-a725 tsv110",
        Caches(64 * KB, 512 * KB),
    ),
    Family("neoverse-n1 neoverse-n2 neoverse-n3", Caches(64 * KB, 1024 * KB)),
    Family("ampere1 ampere1a ampere1b", Caches(64 * KB, 2048 * KB)),
    Family(
        "cortex-x1 cortex-x2 cortex-x3 cortex-x4 cortex-x925 neoverse-v1 neoverse-v2 neoverse-v3 "
        "grace",
        Caches(64 * KB, 1024 * KB),
        speed=2,
        loads_per_cycle=3,
    ),
    Family(
        "apple-a14 apple-a15 apple-a16 apple-a17 apple-a18 apple-a19 apple-m1 apple-m2 apple-m3 "
        "apple-m4 apple-m5",
        Caches(128 * KB, 3072 * KB),
        speed=2,
        loads_per_cycle=3,
    ),
    Family("haswell broadwell skylake", Caches(32 * KB, 256 * KB)),
    Family("skylake-avx512 cascadelake cooperlake", Caches(32 * KB, 1024 * KB)),
    Family("icelake-server tigerlake alderlake", Caches(48 * KB, 1280 * KB)),
    Family(
        "raptorlake meteorlake arrowlake lunarlake sapphirerapids emeraldrapids graniterapids",
        Caches(48 * KB, 2048 * KB),
    ),
    # These take a register through their units in two halves.
    Family("znver1 gracemont sierraforest grandridge", Caches(32 * KB, 512 * KB), 0.5, 1),
    Family("znver4", Caches(32 * KB, 1024 * KB), 0.5, 1),
    Family("znver5", Caches(48 * KB, 1024 * KB)),
]
_BY_NAME = {name: family for family in FAMILIES for name in family.names.split()}


def tuned(machine: Machine, cpu: Cpu) -> Machine:
    """The machine of an instruction set, as this CPU has it. An unlisted CPU counts as typical."""
    family = _BY_NAME.get(cpu.name)
    if caches := cpu.caches or (family and family.caches):
        machine = replace(
            machine, first_level_bytes=caches.first_level, cache_bytes=caches.second_level
        )
    if family is None:
        return machine
    return replace(machine, costs=_costs(machine.costs, family), is_in_order=family.is_in_order)


def _costs(typical: Costs, family: Family) -> Costs:
    """Vector work follows the family's speed. Latencies and scalar work stay as they are."""
    speed = family.speed
    return replace(
        typical,
        products_per_cycle=typical.products_per_cycle * speed,
        loads_per_cycle=family.loads_per_cycle,
        epilogue=typical.epilogue / speed,
        store=typical.store / speed,
        byte_lookup=typical.byte_lookup / speed,
        simple=typical.simple / speed,
        primitives={name: cycles / speed for name, cycles in typical.primitives.items()},
        winograd_transform={n: cycles / speed for n, cycles in typical.winograd_transform.items()},
        winograd_check=typical.winograd_check / speed,
    )
