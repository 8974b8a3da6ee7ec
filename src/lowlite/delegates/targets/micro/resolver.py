"""The calls that register a model's kernels with TFLite Micro's MicroMutableOpResolver."""

from lowlite.delegates.rules import names

_SIGNAL = names("""
    Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction
    FilterBankSquareRoot Framer Irfft OverlapAdd PCAN Rfft Stacker Window
""")
CUSTOM = {f"CUSTOM:Signal{name}": name for name in _SIGNAL} | {
    "CUSTOM:CIRCULAR_BUFFER": "CircularBuffer",
    "CUSTOM:TFLM_DECODE": "Decode",
    "CUSTOM:TFLite_Detection_PostProcess": "DetectionPostprocess",
    "CUSTOM:ethos-u": "EthosU",
}
# Any other builtin is its name in CamelCase.
_IRREGULAR = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}


def registration(operator: str) -> str:
    """The call for an operator that TFLite Micro has: AddConv2D() for CONV_2D."""
    name = (CUSTOM | _IRREGULAR).get(operator, operator.title().replace("_", ""))
    return f"Add{name}()"
