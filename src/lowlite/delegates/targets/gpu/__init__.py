"""The GPU delegate, with its default options: quantized models are allowed, in one partition.

It chooses nodes by the compatibility check and by a few tests of its own. Then it builds its
program from them, and a node that it cannot build makes the whole delegate fail.
"""

from lowlite.delegates.rules import Target
from lowlite.delegates.targets.gpu import acceptance, building, compatibility

gpu = Target(
    "gpu",
    title="the GPU",
    revision="`tflite/delegates/gpu/common/model_builder.cc` and "
    "`tflite/tools/versioning/gpu_compatibility.cc` of LiteRT f67457790c9c (August 2026)",
    verified="The delegated nodes and the failures were compared with the delegate's own parser, "
    "except for LSTM and custom operators. Nothing was run on a GPU, so the warnings of wrong "
    "results are read from the source.",
    max_partitions=1,
    static_only=True,
    reads_float16=True,
)
compatibility.declare(gpu)
acceptance.declare(gpu)
building.declare(gpu)
