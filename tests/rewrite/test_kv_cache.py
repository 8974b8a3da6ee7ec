import numpy as np
from support import assert_close, litert_interpreter

import lowlite
from lowlite.rewrite.kv_cache import keep_cache_in_variables


def writer():
    """Two signatures, which write two rows or one into a cache and give its sum."""
    main = lowlite.Builder()
    for key, b, rows in [("prefill", main, 2), ("decode", main.subgraph(), 1)]:
        cache, new, at = b.input((6, 4)), b.input((rows, 4)), b.input((2,), "int32")
        updated = b.op("DYNAMIC_UPDATE_SLICE", [cache, new, at], b.tensor((6, 4)))
        total = b.op("SUM", [updated, [0]], b.tensor((4,)))
        b.signature(key, {"kv": cache, "new": new, "at": at}, {"kv": updated, "total": total})
        if b is main:
            outputs = updated, total
        else:
            b.finish(updated, total)
    return main.build(*outputs)


def test_signatures_share_the_cache_as_if_it_were_passed_along(rng):
    oracle, cache = litert_interpreter(model := writer()), np.zeros((6, 4), np.float32)
    keep_cache_in_variables(model)
    interpreter = lowlite.Interpreter(model)
    for key, rows, at in [("prefill", 2, 0), ("decode", 1, 2), ("decode", 1, 3), ("prefill", 2, 1)]:
        inputs = {"new": np.float32(rng.normal(size=(rows, 4))), "at": np.int32([at, 0])}
        want = oracle.get_signature_runner(key)(kv=cache, **inputs)
        got, cache = interpreter.get_signature_runner(key)(**inputs), want["kv"]
        assert list(got) == ["total"]
        assert_close([got["total"]], [want["total"]])
