"""Small detectors whose heads are their own inputs, and a NumPy decode to judge them by."""

import io
import json
import zipfile

import flatbuffers
import numpy as np

import lowlite

SSD = "TFLite_Detection_PostProcess"
OPTIONS = {
    "max_detections": 6,
    "max_classes_per_detection": 1,
    "num_classes": 3,
    "nms_score_threshold": 0.25,
    "nms_iou_threshold": 0.5,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
    "use_regular_nms": True,
}


def steps(dtype, scale):
    """The arguments for a tensor of that type, whose middle value stands for 0."""
    if dtype == "float32":
        return {"dtype": dtype}
    zero_point, scale = 128 * (dtype == "uint8"), scale / (256 if dtype == "int16" else 1)
    return {"dtype": dtype, "scale": scale, "zero_point": zero_point}


def real(array, tensor):
    if tensor.quantization is None:
        return array.astype(np.float64)
    return (array - tensor.quantization.zero_point) * tensor.quantization.scale.astype(np.float64)


def some_anchors(count):
    return np.random.default_rng(1).uniform(0.1, 0.9, (count, 4)).astype(np.float32)


def raw_detector(*shapes, dtype="float32", size=(64, 96), channels_first=False):
    """Takes an image, which it ignores, and then the values of each output."""
    b = lowlite.Builder()
    image = b.input((1, 3, *size) if channels_first else (1, *size, 3), name="image")
    details, outputs = steps(dtype, 1 / 64), []
    for number, shape in enumerate(shapes):
        output = b.tensor(shape, name=f"head_{number}", **details)
        outputs.append(b.op("RESHAPE", [b.input(shape, **details), shape], output))
    inputs = dict(enumerate(b.build(outputs).graphs[0].inputs[1:]))
    inputs = {"image": image} | {f"values_{number}": x for number, x in inputs.items()}
    b.signature("detect", inputs, {output.name: output for output in outputs})
    return b.build(outputs)


def with_files(model, files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    model.archive = stream.getvalue()
    return model


def exported(model, classes, task="detect", as_json=True, **facts):
    """With the dictionary that Ultralytics attaches. `classes` is a number, or the names."""
    names = [f"kind {n}" for n in range(classes)] if isinstance(classes, int) else classes
    facts |= {"stride": 32, "names": dict(enumerate(names))} | ({"task": task} if task else {})
    files = {"metadata.json": json.dumps(facts)} if as_json else {"temp_meta.txt": repr(facts)}
    return with_files(model, files)


def flatbuffer(root):
    """Tables are dictionaries by slot. A bool is a byte, and an array is a vector of its type."""
    b = flatbuffers.Builder()
    scalars = {bool: b.PrependBoolSlot, int: b.PrependInt32Slot, float: b.PrependFloat32Slot}

    def write(value):
        if isinstance(value, str):
            return b.CreateString(value)
        if isinstance(value, np.ndarray):
            return b.CreateNumpyVector(value)
        if isinstance(value, list):
            offsets = list(map(write, value))
            b.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                b.PrependUOffsetTRelative(offset)
            return b.EndVector()
        fields = {slot: x if type(x) in scalars else write(x) for slot, x in value.items()}
        b.StartObject(max(value, default=0) + 1)
        for slot, field in fields.items():
            scalars.get(type(value[slot]), b.PrependUOffsetTRelativeSlot)(slot, field, 0)
        return b.EndObject()

    b.Finish(write(root), b"M001")
    return bytes(b.Output())


def ssd_detector(dtype="float32", order=(0, 1, 2, 3), **options):
    """As the converters write one: int8 is dequantized for the kernel, and uint8 is not."""
    b = lowlite.Builder()
    details = steps(dtype, 1 / 64)
    inputs = {name: b.input((1, 40, 4), name=name, **details) for name in ("offsets", "odds")}
    head = [b.op("RESHAPE", [x, x.shape], b.tensor(x.shape, **details)) for x in inputs.values()]
    anchors = b.constant(some_anchors(40))
    if dtype == "uint8":
        anchors = b.constant((some_anchors(40) * 256).astype(np.uint8), scale=1 / 256)
    if dtype == "int8":
        head = [b.op("DEQUANTIZE", [x], b.tensor(x.shape), version=2) for x in head]
    results = b.custom(SSD, [*head, anchors], [b.tensor(()) for _ in range(4)], OPTIONS | options)
    b.signature("detect", inputs, {f"output_{n}": x for n, x in enumerate(results)})
    return b.build([results[position] for position in order])


def corners(y, x, height, width):
    return np.stack([y - height / 2, x - width / 2, y + height / 2, x + width / 2], -1)


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared and shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def suppress(boxes, scores, iou_threshold, score_threshold=0.25, most=100, details=()):
    """Greedy suppression within each class, as boxes, classes, scores and rows of the details."""
    kept = []
    for position in np.argsort(-scores.T, axis=None, kind="stable"):
        label, row = divmod(position, len(boxes))
        if scores[row, label] < score_threshold or len(kept) == most:
            break
        if all(overlap(boxes[row], box) <= iou_threshold for box, k, *_ in kept if k == label):
            kept.append((boxes[row], label, scores[row, label], *(x[row] for x in details)))
    return [np.array(column) for column in zip(*kept, strict=True)]


def rows_in_use(results):
    columns, count = [*results[:3], *results[4:]], results[3]
    assert count[0] > 1
    return [column[0, : int(count[0])] for column in columns]


def assert_detects(results, want):
    for got, expected in zip(rows_in_use(results), want, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)
