import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import programs
import pytest
from support import assert_close, litert

import lowlite
from lowlite import Builder
from lowlite.errors import InputError

X = np.float32([[0.5, -1, 0.25, 2]])


def test_inputs_by_position_tensor_name_or_signature_name():
    run, want = lowlite.compile(programs.dense()), litert(programs.dense(), [X])
    for got in (run(X), run(x=X), run(features=X), run(X.tolist())):
        assert_close([got], want)


def test_several_outputs_are_a_tuple():
    numbers, size = result = lowlite.compile(programs.vocabulary())(["dog", "cat", "emu"])
    assert (type(result), numbers.tolist(), size.tolist()) == (tuple, [4, 2, -2], [3])


def test_threads_with_batches_of_their_own(rng):
    model = programs.dense()
    run = lowlite.compile(model, threads=2)
    batches = [rng.normal(size=(1 + i % 3, 4)).astype(np.float32) for i in range(30)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(run, batches))
    assert_close(results, [litert(model, [x])[0] for x in batches])


def test_a_pickle_carries_on_from_the_same_state(tmp_path):
    programs.accumulator().save(path := tmp_path / "model.tflite")
    run, ones = lowlite.compile(path), np.ones((1, 3), np.float32)
    run(ones)
    pickled = pickle.dumps(run)
    path.unlink()
    assert pickle.loads(pickled)(ones).tolist() == run(ones).tolist() == [3, 4, 5]


def test_a_pickle_keeps_variable_tensors_at_the_shape_in_use():
    b, one = Builder(), np.ones((1, 1), np.float32)
    x, total = b.input((1, 1, 1), shape_signature=(1, -1, 1)), b.tensor((1, 1), is_variable=True)
    y = b.op("UNIDIRECTIONAL_SEQUENCE_RNN", [x, one, one, 0 * one[0], total], b.tensor(x.shape))
    run, ones = lowlite.compile(b.build(y)), np.ones((1, 2, 1), np.float32)
    run(ones)
    copy = pickle.loads(pickle.dumps(run))
    assert copy(ones).ravel().tolist() == run(ones).ravel().tolist() == [3, 4]


@pytest.mark.parametrize(
    ("arguments", "named", "message"),
    [
        ([], {}, r"takes \['x'\], but was given 0 by position"),
        ([X, X], {}, "given 2 by position"),
        ([X], {"x": X}, r"1 by position and \['x'\]"),
        ([], {"y": X}, r"and \['y'\]"),
        ([X.astype(np.float64)], {}, "'x' takes float32, but the value is float64"),
        ([X[0]], {}, r"takes shape \[-1, 4\], but the value has shape \[4\]"),
        ([np.tile(X, 2)], {}, r"takes shape \[-1, 4\], but the value has shape \[1, 8\]"),
        ([[[1, 2], [3]]], {}, "'x' takes an array"),
    ],
)
def test_bad_arguments(arguments, named, message):
    with pytest.raises(InputError, match=message):
        lowlite.compile(programs.dense())(*arguments, **named)


def test_a_batch_that_the_model_cannot_take():
    b = Builder()
    run = lowlite.compile(b.build(b.op("RESHAPE", [b.input((1, 4)), [4]], b.tensor((4,)))))
    with pytest.raises(InputError, match=r"takes shape \[1, 4\].*node 0 \(RESHAPE\)"):
        run(np.tile(X, (2, 1)))
    assert (run(X) == X[0]).all()


def test_python_numbers_must_fit():
    run = lowlite.compile(programs.growing())
    assert len(run(X[:, :3], 2)) == 3
    with pytest.raises(InputError, match="takes int32, but the value is float64"):
        run(X[:, :3], 2.5)
