"""The kernels for AArch64 and Hexagon: their results under emulation, and their inner loops."""

import re

import numpy as np
import pytest
from devices import check_together
from layers import FORMATS, assembly, blockwise, convolution, four_bit
from machines import random_array

from lowlite import ir
from lowlite.codegen.llvm import host as target
from lowlite.errors import InputError
from lowlite.machines.cpus import device_target
from lowlite.system import cpu as system_cpu

every_device = pytest.mark.parametrize(
    "cpu", ["cortex-a53", "cortex-a76", "neoverse-v1", "hexagonv66"]
)


@every_device
@pytest.mark.parametrize("format", list(FORMATS))
def test_tile_edges(cpu, format, rng):
    geometries = [
        ((1, 3, 5, 7), 3, (1, 1), 1, 0, (1, 1)),
        ((1, 3, 3, 32), 37, (1, 1), 1, 0, (1, 1)),
        ((1, 1, 1, 48), 70, (1, 1), 1, 0, (1, 1)),
        ((2, 5, 6, 8), 17, (3, 3), 1, 1, (2, 2)),
        ((1, 4, 5, 16), 10, (2, 1), 2, 0, (1, 1)),
        ((1, 1, 4, 8), 4, (1, 1), 2, 0, (1, 1)),
        ((1, 1, 4, 8), 32, (1, 1), 2, 0, (1, 1)),
        ((1, 4, 5, 3), 3, (3, 3), 3, 1, (1, 1)),
        ((1, 5, 5, 139), 139, (3, 3), 139, 1, (2, 2)),
    ]
    check_together(cpu, [convolution(rng, format, *g[:-1], strides=g[-1]) for g in geometries])


@every_device
def test_four_bit_weights(cpu, rng):
    layers = [blockwise(rng, rows, 9, 32, 131) for rows in (1, 2, 7)]
    check_together(cpu, [*layers, *(four_bit(rng, "int8", rows, 1032, 37) for rows in (1, 4))])


@every_device
def test_requantizing_a_product(cpu, rng):
    def layer(rounding, dtype, zero_point, outputs):
        weights = ir.constant(random_array(rng, "int8", (outputs, 16)))
        scale = np.exp(rng.uniform(-9, -3, outputs))
        scale[::3] = 2.0**-8  # makes ties

        def function(x):
            total = ir.contract(x, weights, dtype=np.dtype("int32"), zero_points=(2, 0))
            return ir.requantize(total, scale, zero_point, dtype, None, rounding)

        return function, random_array(rng, "uint8" if dtype == "uint8" else "int8", (21, 16))

    formats = [("int8", -5, 37), ("uint8", 200, 64), ("int16", 0, 9), ("int32", 3, 5)]
    check_together(
        cpu, [layer(r, *format) for r in ("even", "twice", "once") for format in formats]
    )


@pytest.mark.parametrize(
    ("cpu", "format", "instruction"),
    [
        ("cortex-a53", "float32", r"fmla.*\.s\[3\]"),
        ("cortex-a72", "int16x8", r"smlal.*\.h\[7\]"),
        ("cortex-a55", "int8", r"sdot.*\.4b\[3\]"),
        ("cortex-a76", "float32", r"fmla.*\.s\[3\]"),
        ("cortex-a76", "int8", r"sdot.*\.4b\[3\]"),
        ("cortex-a76", "uint8", r"sdot.*\.4b\[3\]"),
        ("neoverse-v2", "int8", r"smmla"),
        ("apple-m1", "int8", r"sdot.*\[3\]"),
        ("apple-m2", "int8", r"smmla"),
    ],
)
def test_arm_inner_loop_uses_the_instruction_and_does_not_spill(cpu, format, instruction, rng):
    text = assembly(*convolution(rng, format, (1, 14, 14, 96), 192), device_target(cpu))
    loops = re.findall(r"(\.?LBB\w+):\n((?:\t.*\n)*?)\t(?:b\.|cbn?z).*\1\n", text)
    products = "".join(body for _, body in loops if re.search(instruction, body))
    assert len(re.findall(instruction, products)) >= 16
    assert not re.search(r"\[sp|\[x29, #-|\tdup", products)


@pytest.mark.parametrize(("window", "groups"), [((1, 1), 1), ((3, 3), 128)])
def test_hexagon_multiplies_bytes_in_hvx(window, groups, rng):
    layer = convolution(rng, "int8", (1, 8, 8, 128), 128, window, groups)
    text = assembly(*layer, device_target("hexagonv66"))
    assert len(re.findall(r"v\d+\.w \+= vrmpy\(v\d+\.b,v\d+\.b\)", text)) >= 12


@pytest.fixture
def arm_host(monkeypatch, tmp_path):
    """Makes this machine seem to be an Arm CPU, with or without Linux's list of features."""

    def pretend(name, listed=None, wanted=""):
        monkeypatch.setattr(target.llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
        monkeypatch.setattr(target.llvm, "get_host_cpu_name", lambda: name)
        monkeypatch.setattr(target.llvm, "get_host_cpu_features", target.llvm.FeatureMap)
        monkeypatch.setattr(system_cpu, "CPU_INFORMATION", tmp_path / name)
        if listed:
            system_cpu.CPU_INFORMATION.write_text(f"processor\t: 0\nFeatures\t: fp {listed}\n")
        return target._host_target.__wrapped__(wanted).instruction_set

    return pretend


def test_an_arm_host_gets_the_kernels_that_it_can_run(arm_host):
    assert arm_host("cortex-a72", "asimd crc32") == "neon"
    assert arm_host("generic", "asimd asimddp i8mm") == "neon-i8mm"
    assert arm_host("neoverse-v1", "asimd asimddp svei8mm") == "neon-dot"
    assert arm_host("apple-m1") == "neon-dot"
    assert arm_host("apple-m3") == "neon-i8mm"
    assert arm_host("apple-m3", wanted="cortex-a53") == "neon"
    with pytest.raises(InputError, match="lacks i8mm"):
        arm_host("cortex-a76", "asimd asimddp", wanted="neoverse-v2")


@every_device
def test_tables_of_bytes(cpu, rng):
    table = random_array(rng, "int8", [256])
    arrays = [np.arange(-128, 128, dtype=np.int8), random_array(rng, "uint8", [11])]
    check_together(cpu, [(lambda x: ir.lookup(x, table), array) for array in arrays])
