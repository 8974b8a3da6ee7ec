"""TensorFlow Lite's C API through ctypes. It needs only NumPy, so other systems' Pythons run it."""

import ctypes
import os
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_float, c_int, c_size_t, c_void_p

import numpy as np

DTYPES = {1: "f4", 2: "i4", 3: "u1", 4: "i8", 6: "?", 7: "i2", 8: "c8", 9: "i1", 10: "f2", 11: "f8"}
Reporter = CFUNCTYPE(None, c_void_p, c_char_p, c_void_p)


class Params(Structure):
    _fields_ = (("scale", c_float), ("zero_point", c_int))


class XnnpackOptions(Structure):
    """As tflite_flutter declares them."""

    _fields_ = (("threads", c_int), ("flags", c_int), ("cache", c_void_p), ("variables", c_int))


# By how a function's name ends, and the first match counts. Any other gives an int.
RESULTS = {
    ("TensorName", "InputName", "OutputName", "Key", "TfLiteVersion"): c_char_p,
    ("ResizeInputTensor",): c_int,
    ("Create", "Copy", "File", "Reporter", "Tensor", "Runner", "Data"): c_void_p,
    ("Indices",): POINTER(c_int),
    ("ByteSize",): c_size_t,
    ("Params",): Params,
    ("OptionsDefault",): XnnpackOptions,
}


class Library:
    """`library.ModelDelete(x)` calls TfLiteModelDelete. `errors` has what was reported."""

    def __init__(self, path):
        self._library, self.errors = ctypes.CDLL(os.path.abspath(path)), []
        self.reporter = Reporter(lambda _, text, __: self.errors.append(text.decode() % ()))

    def __getattr__(self, name):
        function = self._library[name := f"TfLite{name}"]
        function.restype = next((x for ends, x in RESULTS.items() if name.endswith(ends)), c_int)

        def call(*arguments):
            return function(*(c_void_p(x) if isinstance(x, int) else x for x in arguments))

        return call

    def model(self, path):
        return self.ModelCreateFromFileWithErrorReporter(os.fsencode(path), self.reporter, None)

    def interpreter(self, path, threads=1, delegate=None):
        model, options = self.model(path), self.InterpreterOptionsCreate()
        assert model, self.errors
        self.InterpreterOptionsSetErrorReporter(options, self.reporter, None)
        self.InterpreterOptionsSetNumThreads(options, threads)
        self.InterpreterOptionsEnableCancellation(options, 1)
        if delegate:
            self.InterpreterOptionsAddDelegate(options, delegate)
        copy = self.InterpreterOptionsCopy(options)
        self.InterpreterOptionsDelete(options)
        interpreter = self.InterpreterCreate(model, copy)
        self.InterpreterOptionsDelete(copy)
        self.ModelDelete(model)
        return interpreter

    def shape(self, tensor):
        return tuple(self.TensorDim(tensor, i) for i in range(self.TensorNumDims(tensor)))

    def read(self, tensor):
        array = np.empty(self.shape(tensor), DTYPES[self.TensorType(tensor)])
        assert not self.TensorCopyToBuffer(tensor, array.ctypes.data, array.nbytes), self.errors
        return array

    def write(self, tensor, array):
        assert not self.TensorCopyFromBuffer(tensor, array.tobytes(), array.nbytes), self.errors

    def resize(self, interpreter, position, shape):
        return self.InterpreterResizeInputTensor(interpreter, position, *_dims(shape))

    def run(self, interpreter, inputs):
        for position, array in enumerate(inputs):
            assert not self.resize(interpreter, position, array.shape), self.errors
        assert not self.InterpreterAllocateTensors(interpreter), self.errors
        for position, array in enumerate(inputs):
            self.write(self.InterpreterGetInputTensor(interpreter, position), array)
        assert not self.InterpreterInvoke(interpreter), self.errors
        positions = range(self.InterpreterGetOutputTensorCount(interpreter))
        return [self.read(self.InterpreterGetOutputTensor(interpreter, i)) for i in positions]

    def call(self, interpreter, key, **inputs):
        """A signature's outputs, by name."""
        runner = self.InterpreterGetSignatureRunner(interpreter, key and key.encode())
        assert runner, self.errors
        for name, x in inputs.items():
            assert not self.SignatureRunnerResizeInputTensor(runner, name.encode(), *_dims(x.shape))
        assert not self.SignatureRunnerAllocateTensors(runner), self.errors
        for name, x in inputs.items():
            self.write(self.SignatureRunnerGetInputTensor(runner, name.encode()), x)
        assert not self.SignatureRunnerInvoke(runner), self.errors
        outputs = {}
        for position in range(self.SignatureRunnerGetOutputCount(runner)):
            name = self.SignatureRunnerGetOutputName(runner, position)
            outputs[name.decode()] = self.read(self.SignatureRunnerGetOutputTensor(runner, name))
        self.SignatureRunnerDelete(runner)
        return outputs


def _dims(shape):
    return (c_int * len(shape))(*shape), len(shape)
