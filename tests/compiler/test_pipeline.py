"""Every pass leaves a well-formed program, on every machine."""

import numpy as np
import pytest
from random_graphs import random_graph

import lowlite
from lowlite import ir
from lowlite.compiler.pipeline import PASSES, optimize, stages
from lowlite.machines.instruction_sets import MACHINES


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_the_program_is_well_formed_after_each_pass(machine, dtype, rng):
    program = lowlite.lower(random_graph(rng, dtype, 12))
    after = dict(stages(program, MACHINES[machine]))
    assert list(after) == list(PASSES)
    for result in after.values():
        ir.verify(result)
        assert [x.type for x in result.results] == [x.type for x in program.results]
    assert ir.structurally_equal(result, optimize(program, MACHINES[machine]))
    assert not {"convolution", "contract", "composite"} & {node.primitive for node in result.nodes}


def test_a_machine_has_tiles_only_for_the_types_in_its_registers():
    weights = ir.constant(np.ones((64, 64), np.float32))
    program = ir.trace(lambda x: ir.contract(x, weights, dtype=x.dtype), [weights.type])
    for name, machine in MACHINES.items():
        is_tiled = any(node.has(ir.Trait.TILED) for node in optimize(program, machine).nodes)
        assert is_tiled == (name != "hvx")
