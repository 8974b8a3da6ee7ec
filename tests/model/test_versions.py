import numpy as np
import pytest

import lowlite
from lowlite.model import versions
from lowlite.model.format import schema
from lowlite.model.versions import lowest_version

IMAGE, FILTER, MATRIX = (1, 4, 4, 2), (2, 1, 1, 2), (2, 2)


@pytest.mark.parametrize(
    ("op", "operands", "options", "version"),
    [
        ("CONV_2D", [(IMAGE, "uint8"), (FILTER, "uint8")], {}, 1),
        ("CONV_2D", [(IMAGE, "float32"), (FILTER, "int8")], {}, 2),
        ("CONV_2D", [(IMAGE, "int8"), (FILTER, "int8")], {}, 3),
        ("CONV_2D", [(IMAGE, "int8"), ((2, 1, 1, 1), "int8")], {}, 6),
        ("CONV_2D", [(IMAGE, "int8"), (FILTER, "int4")], {}, 7),
        ("DEPTHWISE_CONV_2D", [(IMAGE, "uint8"), (IMAGE, "uint8")], {"dilation_w_factor": 2}, 2),
        ("FULLY_CONNECTED", [(MATRIX, "int8"), (MATRIX, "int8"), None], {}, 4),
        ("FULLY_CONNECTED", [(MATRIX, "int8"), (MATRIX, "int8"), None], {"keep_num_dims": True}, 5),
        ("FULLY_CONNECTED", [(MATRIX, "int8"), (MATRIX, "int8")], {}, 6),
        ("RELU", [(IMAGE, "float32")], {}, 1),
        ("RELU", [(IMAGE, "uint8")], {}, 2),
        ("SUB", [((1, *IMAGE), "int8"), (IMAGE, "int8")], {}, 3),
        ("TRANSPOSE", [((1, 1, *IMAGE), "int8"), ((6,), "int32")], {}, 6),
        ("BROADCAST_TO", [(IMAGE, "float32"), ((4,), "int32")], {}, 2),
    ],
)
def test_lowest_version(op, operands, options, version):
    b = lowlite.Builder()
    inputs = [
        each and b.input(*each, scale=None if each[1].endswith("32") else 1) for each in operands
    ]
    model = b.build(b.op(op, inputs, b.tensor(IMAGE, inputs[0].dtype), version=9, **options))
    assert lowest_version(model.graphs[0].operators[0]) == version


def test_a_custom_operator_keeps_its_version():
    b = lowlite.Builder()
    [node] = b.build(b.custom("Mine", [np.zeros(2)], b.tensor((2,)))).graphs[0].operators
    node.version = 7
    assert lowest_version(node) == 7


def test_the_tables_use_the_schemas_names():
    for op, types in (*versions._BY_TYPE.items(), *versions._BY_SECOND_TYPE.items()):
        assert op in schema.OPERATORS
        assert set(types) <= set(schema.ENUMS["TensorType"])
    for op, options in versions._BY_OPTION.items():
        assert set(options) <= set(schema.option_fields(op))
