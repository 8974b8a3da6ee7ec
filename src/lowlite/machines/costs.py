"""How many cycles a core takes for each kind of work. The compiler chooses by these counts."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Costs:
    products_per_cycle: float  # dot instructions started
    loads_per_cycle: float
    product_latency: float  # of a dot instruction that accumulates
    bytes_per_cycle: float  # from memory
    second_level_load: float  # for each register that is streamed from the second-level cache

    tile_overhead: float  # to enter and leave a register tile
    epilogue: float  # for each accumulator
    store: float  # for each four, two or one of a pixel's accumulators, which narrow together
    address: float  # for each pixel whose row and column must be found by division

    byte_lookup: float  # to look a register's lanes up in a table of 256 bytes
    # For one register of a primitive's results. Those that are not listed are `simple`.
    simple: float
    primitives: Mapping[str, float] = field(hash=False)
    # By the side of the patch: for one register of channels, in or out, memory traffic included.
    winograd_transform: Mapping[int, float] = field(hash=False)
    winograd_check: float  # to measure one register of channels of a patch

    def of(self, primitive: str) -> float:
        return self.primitives.get(primitive, self.simple)


# A recent out-of-order core. Each machine says where it differs.
TYPICAL_COSTS = Costs(
    products_per_cycle=2,
    loads_per_cycle=2,
    product_latency=4,
    bytes_per_cycle=6,
    second_level_load=1.25,
    tile_overhead=12,
    epilogue=1.5,
    store=1.5,
    address=2,
    byte_lookup=8,
    simple=1 / 3,  # about three run side by side
    primitives={
        "reshape": 0,
        "requantize": 1.5,
        "lookup": 8,
        "divide": 4,
        "sqrt": 6,
        **dict.fromkeys(["exp", "log", "tanh", "erf", "gelu", "logistic", "sin", "cos"], 10),
        "winograd_inputs": 3,
        "winograd_outputs": 8,
    },
    winograd_transform={2: 45, 4: 135},
    winograd_check=30,
)
