"""The rewrites, a module for each family. Importing one declares its rewrites."""

from lowlite.rewrite.library import (  # noqa: F401
    arithmetic,
    convolution,
    joining,
    matrices,
    operands,
    padding,
    quantized,
    ranks,
    resampling,
    selection,
    stablehlo,
    windows,
)
