"""What each of TFLite Micro's kernels requires, when it is prepared or when it runs."""

from lowlite.delegates import conditions as c
from lowlite.delegates.rules import Target
from lowlite.delegates.targets.micro import operands as o
from lowlite.delegates.targets.micro import resolver

micro = Target(
    "tflite-micro",
    title="TFLite Micro",
    revision="the tflite-micro wheel of 2026-10-23, with its reference kernels",
    verified="against that wheel, by whether a model is allocated and runs",
    falls_back=False,
    registration=resolver.registration,
)
micro.require(o.sized_types)

# The types of the data, which is input 0 unless a kernel is listed apart below.
_TYPES = {
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": """
        ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU GATHER GATHER_ND
        HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR
        SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF
    """,
    "float32 int8 int16": """
        ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED
        LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SOFTMAX
        SUM TANH TRANSPOSE UNIDIRECTIONAL_SEQUENCE_LSTM
    """,
    "float32 int8 int32": "DIV",
    "float32 int8 int16 int32": """
        ADD DYNAMIC_UPDATE_SLICE MUL PAD PADV2 SPLIT_V SQUARED_DIFFERENCE SUB UNPACK
    """,
    "float32 int8 int16 int32 bool": "SLICE STRIDED_SLICE",
    "float32 int8 int16 int32 uint32 bool": "CAST",
    "float32 int8 int32 int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "float32 int8 int16 int32 int64": "GREATER MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION",
    "float32 int8 uint8 int16 int32 int64 bool": "REVERSE_V2",
    "int8 uint8 int16": "DEQUANTIZE",
    "int32 int64": "BROADCAST_ARGS",
    "bool": "IF LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
}
for types, operators in _TYPES.items():
    micro.takes(operators, c.input_types(types, 0))
micro.takes("EMBEDDING_LOOKUP", c.input_types("float32 int8", 1), c.input_types("int32", 0))
micro.takes("FILL", c.input_types("float32 int8 int32", 1), c.input_rank(0, 0, 1))
micro.takes("SELECT_V2", c.input_types("float32 int8 int16", 1))
micro.takes("SPLIT", c.input_types("float32 int8 int16 int32", 1))
micro.takes("TRANSPOSE_CONV", c.input_types("float32 int8 int16", 2))
micro.takes("ASSIGN_VARIABLE BROADCAST_TO CALL_ONCE READ_VARIABLE RESHAPE SQUEEZE VAR_HANDLE WHILE")
micro.takes(resolver.CUSTOM)
micro.takes("CUSTOM:ethos-u", o.ethos_build)
micro.takes("VAR_HANDLE", o.resource_variables)
micro.takes("IF", o.branches_agree)
micro.takes("CUSTOM:TFLite_Detection_PostProcess", c.input_types("float32"))

# The types of results and indices.
micro.takes("ARG_MAX ARG_MIN SHAPE", c.output_types("int32"))
micro.takes("CAST", c.output_types("float32 int8 int16 int32 uint32 bool"))
micro.takes("QUANTIZE", o.convertible, o.one_scale(side="output", dtype="int8"))
micro.takes(
    "ARG_MAX ARG_MIN CUMSUM EXPAND_DIMS GATHER GATHER_ND MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN "
    "REVERSE_V2 SUM",
    c.input_types("int32", 1),
)
micro.takes("PAD PADV2", c.input_types("int32", 1))
micro.takes("CONV_2D FULLY_CONNECTED LOGISTIC SUM TANH", c.same_type(0))
micro.takes("BATCH_MATMUL", c.same_type())

# Every shape is fixed when the arena is planned.
micro.takes("FILL SPLIT", c.constant(0))
micro.takes(
    "BROADCAST_TO EXPAND_DIMS PAD PADV2 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TRANSPOSE",
    c.constant(1),
)
micro.takes("SPLIT_V", c.constant(2))
micro.takes("STRIDED_SLICE", c.constant(1, 2, 3), o.plain_slice)
micro.takes("RESHAPE SQUEEZE", o.keeps_size)
micro.takes("CUSTOM:TFLite_Detection_PostProcess", o.sized_detections)
micro.takes("TRANSPOSE", o.forward_axes)

micro.takes("L2_NORMALIZATION STRIDED_SLICE", c.input_rank(0, 4, 0))
micro.takes("BATCH_MATMUL BROADCAST_TO PAD PADV2 SLICE TRANSPOSE", c.rank(5))
micro.takes("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND", c.input_rank(3, 4, 0))
micro.takes("CONCATENATION", o.few_inputs(most=10), c.rank(6))
micro.takes("CONCATENATION L2_NORMALIZATION", c.activation("NONE"))
micro.takes("UNIDIRECTIONAL_SEQUENCE_LSTM", c.input_count(24), o.plain_lstm)

# Quantization.
micro.takes(
    "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED", o.weights(position=1, narrow=("int8", "int4"))
)
micro.takes("SVDF TRANSPOSE_CONV", o.weights(position=1, narrow=("int8",)))
micro.takes("UNIDIRECTIONAL_SEQUENCE_LSTM", o.weights(position=2, narrow=("int8",)))
micro.takes("FULLY_CONNECTED", o.symmetric_weights, o.one_scale(side="input", dtype="int4"))
micro.takes("PRELU", o.weights(position=1, narrow=("int8",)), o.few_float_axes(most=4))
micro.takes("ADD", o.quantized)
micro.takes("ADD DIV SUB", o.plain_int32)
micro.takes("AVERAGE_POOL_2D CONCATENATION MAX_POOL_2D REDUCE_MAX REDUCE_MIN", o.unscaled)
micro.takes(
    "ABS BATCH_MATMUL CONCATENATION LOGISTIC MUL RELU RSQRT SOFTMAX SQUARED_DIFFERENCE TANH",
    o.centred_int16,
)
micro.takes("SOFTMAX", o.fixed_output(steps=256, zero_point=-128))
micro.takes("LOG_SOFTMAX", o.fixed_output(steps=16, zero_point=127))
