"""What a program gets when it imports TFLite, with and without the real packages."""

import sys

import numpy as np
import pytest
from support import assert_close, litert, random_inputs

SPELLINGS = """
    import tensorflow as tf
    import tensorflow.compat.v1 as old
    import tensorflow.lite as dotted
    from tensorflow import lite
    from tensorflow.lite.python import interpreter
    from tensorflow.lite.python.interpreter import Interpreter
    from tensorflow.lite.python.lite import Interpreter as Again
    import lowlite

    holders = tf.lite, old.lite, dotted, lite, interpreter
    assert {Interpreter, Again, *(x.Interpreter for x in holders)} == {lowlite.Interpreter}
    for holder in tf.lite.experimental, old.lite.experimental, interpreter:
        assert holder.load_delegate is lowlite.load_delegate
        assert holder.OpResolverType is lowlite.OpResolverType
"""


def test_without_the_packages(execute, write, bare):
    write(
        "app.py",
        """
    from importlib.util import find_spec
    assert all(map(find_spec, ["tensorflow", "ai_edge_litert", "tflite_runtime.interpreter"]))
    assert not find_spec("ai_edge_litert.compiled_model")
    import ai_edge_litert.interpreter, tflite_runtime.interpreter
    """
        + SPELLINGS
        + """
    for package in ai_edge_litert, tflite_runtime:
        assert package.__version__.startswith("2.")
        for name in lowlite.interpreter.__all__:
            assert getattr(package.interpreter, name) is getattr(lowlite.interpreter, name)
    tf.keras
    """,
    )
    assert "no attribute 'keras'. It is a stand-in" in execute(bare, "app.py", status=1)


def test_the_rest_of_tensorflow_is_left_alone(execute, write, bare):
    """Its modules are laid out and imported as in TensorFlow 2."""
    own = "from tensorflow.lite.python.interpreter import *"
    write("tensorflow/lite/python/interpreter.py", "Interpreter = load_delegate = 'real'")
    write("tensorflow/lite/python/lite.py", own)
    write("tensorflow/lite/python/calibrator.py", own)
    for api in "tensorflow/_api/v2", "tensorflow/_api/v2/compat/v1":
        write(f"{api}/__init__.py", "from . import lite")
        write(f"{api}/lite/__init__.py", f"{own}\nfrom . import experimental\nConverter = 'real'")
        write(f"{api}/lite/experimental/__init__.py", own)
    write(
        "tensorflow/__init__.py",
        """
        from tensorflow.lite.python import calibrator, lite
        from tensorflow._api.v2 import lite
        __path__.append(__path__[0] + "/_api/v2")
        """,
    )
    write("app.py", SPELLINGS + "    print(tf.lite.Converter, tf.calibrator.Interpreter)")
    assert execute(bare, "app.py") == "real real\n"


def test_the_rest_of_litert_is_left_alone(execute):
    program = (
        "from ai_edge_litert import interpreter, schema_py_generated as schema;"
        "print(interpreter.Interpreter.__module__, schema.BuiltinOperator.CONV_2D)"
    )
    assert execute(sys.executable, "-c", program) == "lowlite.interpreter 3\n"


TRYING = "try:\n    {}\nexcept ImportError:\n    print('missing')\n"
SUPPRESSING = """
from contextlib import suppress
tensorflow = None
with suppress(ImportError): import tensorflow
"""


@pytest.mark.parametrize(
    ("program", "is_missing"),
    [
        (TRYING.format("import tensorflow"), True),
        (TRYING.format("import keras_backend"), True),
        (TRYING.format("from tensorflow.keras import layers"), True),
        (TRYING.format("import tensorflow as tf") + "def load(): return tf.lite", False),
        (TRYING.format("from tensorflow import lite"), False),
        ("import keras_backend", False),
        (SUPPRESSING + "if not tensorflow: print('missing')", True),
        (SUPPRESSING + "tensorflow.lite", False),
        ("try: import no_such_runtime\nexcept ImportError: import tensorflow", False),
    ],
)
def test_tensorflow_stays_missing_for_those_who_want_all_of_it(
    execute, write, bare, program, is_missing
):
    write("keras_backend.py", "import tensorflow")
    write("app.py", program)
    assert execute(bare, "app.py") == "missing\n" * is_missing


def test_a_program_gets_litert_s_results(execute, write, bare, digits, rng):
    np.save("image.npy", (inputs := random_inputs(digits, rng))[0])
    write(
        "app.py",
        """
        import sys
        import tflite_runtime.interpreter as tflite
        import numpy as np

        it = tflite.Interpreter(sys.argv[1], experimental_op_resolver_type=tflite.OpResolverType(2))
        it.allocate_tensors()
        it.set_tensor(it.get_input_details()[0]["index"], np.load("image.npy"))
        it.invoke()
        np.save("scores.npy", it.get_tensor(it.get_output_details()[0]["index"]))
        """,
    )
    execute(bare, "app.py", digits)
    assert_close([np.load("scores.npy")], litert(digits, inputs))


def test_comparisons_use_the_real_litert(execute, digits):
    program = """
import sys
import ai_edge_litert.interpreter
from lowlite.tools.bench.engines import start
print(type(start("litert", sys.argv[1], False, 1)).__module__)
print(ai_edge_litert.interpreter.Interpreter.__module__)
"""
    modules = execute(sys.executable, "-c", program, digits).split()
    assert modules == ["ai_edge_litert.interpreter", "lowlite.interpreter"]


def test_a_stand_in_is_nothing_to_compare_with(execute, bare):
    program = """
import ai_edge_litert.interpreter
from lowlite.tools.peers import require_litert
require_litert()
"""
    assert "Comparing needs LiteRT" in execute(bare, "-c", program, status=1)
