"""Models with an axis of any length."""

import numpy as np

from lowlite import Builder


def _weights(rng, *shape):
    return np.float32(rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5)


def audio(channels=16):
    """A 1-D CNN over [1, samples, 1], with strides, a pool, and a mean over time."""
    b, rng = Builder(), np.random.default_rng(0)
    x = b.op("EXPAND_DIMS", [b.input((1, 1, 1), shape_signature=(1, -1, 1)), 1], b.tensor([1] * 4))
    depth = 1
    for taps, stride, outputs in [(9, 4, 1), (5, 1, 1), (3, 2, 2), (3, 1, 2)]:
        weights = _weights(rng, outputs * channels, 1, taps, depth)
        options = {"stride_h": 1, "stride_w": stride, "fused_activation_function": "RELU"}
        depth = len(weights)
        operands = [x, weights, _weights(rng, depth)]
        x = b.op("CONV_2D", operands, b.tensor((1, 1, 1, depth)), padding="SAME", **options)
    window = {"filter_height": 1, "filter_width": 2, "stride_h": 1, "stride_w": 2}
    frames = b.op("MAX_POOL_2D", [x], b.tensor(x.shape), padding="SAME", **window)
    return b.build(frames, b.op("MEAN", [frames, [1, 2]], b.tensor((1, depth))))


def transformer(width=16, heads=2):
    """One block over [batch, tokens, width], whose shapes are computed as a converter's are."""
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input((1, 1, width), shape_signature=(-1, -1, width))

    def op(name, *operands, rank=3, dtype="float32", **options):
        return b.op(name, list(operands), b.tensor([1] * rank, dtype), **options)

    def dense(x, depth, units, **options):
        weights, bias = _weights(rng, units, depth), _weights(rng, units)
        return op("FULLY_CONNECTED", x, weights, bias, keep_num_dims=True, **options)

    def normalized(x):
        centred = op("SUB", x, op("MEAN", x, [2], keep_dims=True))
        variance = op("MEAN", op("MUL", centred, centred), [2], keep_dims=True)
        return op("MUL", centred, op("RSQRT", op("ADD", variance, 1e-5)))

    shape = b.op("SHAPE", [x], b.tensor((3,), "int32"), out_type="INT32")
    leading = b.op("SLICE", [shape, [0], [2]], b.tensor((2,), "int32"))
    parted = b.op("CONCATENATION", [leading, [heads, width // heads]], b.tensor((4,), "int32"))

    def by_head(x):
        return op("TRANSPOSE", op("RESHAPE", x, parted, rank=4), [0, 2, 1, 3], rank=4)

    seen = normalized(x)
    q, k, v = (by_head(dense(seen, width, width)) for _ in "qkv")
    scores = op("SOFTMAX", op("BATCH_MATMUL", q, k, rank=4, adj_y=True), rank=4, beta=0.3)
    mixed = op("TRANSPOSE", op("BATCH_MATMUL", scores, v, rank=4), [0, 2, 1, 3], rank=4)
    x = op("ADD", x, dense(op("RESHAPE", mixed, shape), width, width))
    hidden = dense(normalized(x), width, 4 * width, fused_activation_function="RELU")
    return b.build(op("ADD", x, dense(hidden, 4 * width, width)))
