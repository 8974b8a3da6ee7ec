from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

import lowlite
from lowlite.errors import InputError
from lowlite.model import Graph, Model
from lowlite.model.pictures import Framing
from lowlite.tools.media.inputs.feeds import Preparation, read_inputs
from lowlite.tools.media.inputs.framing import Placement, frame
from lowlite.tools.media.inputs.images import Normalization

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = COLOUR[..., 0]


def read_image(path, tensor, normalization):
    model = Model([Graph(inputs=[tensor])])
    return read_inputs(model, [path], Preparation(normalization, None), {})[0].arrays[0]


def read(image, tensor, normalization=None, name="photo.png", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(name, **options)
    return read_image(Path(name), tensor, normalization)


@pytest.fixture
def photo(tensor):
    return tensor((1, 6, 9, 3), "uint8")


@pytest.mark.parametrize(
    ("dtype", "details", "want"),
    [
        ("uint8", {"scale": 1 / 128, "zero_point": 128}, COLOUR),
        ("int8", {"scale": 1 / 255, "zero_point": -128}, COLOUR - 128.0),
        ("int32", {}, COLOUR),
        ("int16", {"scale": 1 / 255}, COLOUR * 2.0 - 255),
        ("float32", {}, COLOUR / 127.5 - 1),
    ],
)
def test_default_number_formats(tensor, dtype, details, want):
    got = read(COLOUR, tensor((1, 6, 9, 3), dtype, **details))
    assert got.dtype == dtype
    assert_allclose(got[0], want, atol=1e-6)


IMAGENET = (COLOUR / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "want", "words"),
    [
        ("int8", 1 / 255, -128, COLOUR / 255, "0..1, as the input's quantization"),
        ("uint8", 0.0038, 0, COLOUR / 255, "0..1, as"),
        ("int8", 1, -128, COLOUR, "0..255, as"),
        ("int8", 1 / 128, 0, COLOUR / 127.5 - 1, "-1..1, as"),
        ("int8", 0.018658, -14, IMAGENET, "ImageNet"),
        ("int16", 255 / 32767, 0, COLOUR, "0..255, as"),
        ("int16", 1 / 32767, 0, COLOUR / 127.5 - 1, "-1..1."),
        ("int8", 0.3, 5, COLOUR / 127.5 - 1, "-1..1."),
    ],
)
def test_quantization_shows_the_range_of_a_float_input(dtype, scale, zero_point, want, words):
    b = lowlite.Builder()
    stored = b.tensor((1, 6, 9, 3), dtype, scale=scale, zero_point=zero_point)
    model = b.build(b.op("QUANTIZE", [b.input((1, 6, 9, 3))], stored))
    Image.fromarray(COLOUR).save("photo.png")
    [feed] = read_inputs(model, [Path("photo.png")], Preparation(None, None), {})
    assert_allclose(feed.arrays[0][0], want, atol=1e-5)
    [guess] = feed.guesses
    assert words in guess and "--mean and --std" in guess


def test_an_input_calibrated_for_imagenet_gets_its_statistics(tensor):
    got = read(COLOUR, tensor((1, 6, 9, 3), "int8", scale=0.018658, zero_point=-14))
    assert_allclose(got[0], IMAGENET / 0.018658 - 14, atol=0.51)


@pytest.mark.parametrize(("centred", "top"), [(True, 1), (False, 0)])
def test_a_letterbox(centred, top):
    framed, placement = frame(Image.fromarray(COLOUR), (9, 9), Framing("letterbox", centred, 114))
    assert_array_equal(
        framed, np.pad(COLOUR, [(top, 3 - top), (0, 0), (0, 0)], constant_values=114)
    )
    assert placement == Placement(0, top / 9, 1, 6 / 9)


def test_a_crop():
    framed, placement = frame(Image.fromarray(COLOUR), (5, 6), Framing("crop"))
    assert_array_equal(framed, COLOUR[:, 2:7])
    assert_allclose(placement.on_photo(np.array([[0, 0], [1, 1]])), [[2 / 9, 0], [7 / 9, 1]])


@pytest.mark.parametrize("resize", ["letterbox", "crop"])
@pytest.mark.parametrize("size", [(1, 5000), (5000, 1), (1, 1)])
def test_a_sliver_still_fits(resize, size):
    framed, _ = frame(Image.new("L", size, 200), (32, 32), Framing(resize))
    assert (framed.size, framed.getextrema()[1]) == ((32, 32), 200)


def test_mean_and_std_for_each_channel(tensor):
    got = read(COLOUR, tensor((1, 6, 9, 3)), Normalization.from_flags("1,2,3", "2"))
    assert_allclose(got[0], (COLOUR - [1, 2, 3]) / 2)


def test_normalized_pixels_are_quantized_and_saturate(tensor):
    quantized = tensor((1, 6, 9, 3), "int8", scale=1 / 255, zero_point=-100)
    got = read(COLOUR, quantized, Normalization.from_flags(None, "255"))
    assert_array_equal(got[0], np.minimum(COLOUR - 100.0, 127))


@pytest.mark.parametrize(("mean", "std"), [("x", "1"), ("nan", "1"), ("0", "0"), ("127,5", "1")])
def test_bad_mean_or_std(photo, mean, std):
    with pytest.raises(InputError, match=r"--mean|--std"):
        read(COLOUR, photo, Normalization.from_flags(mean, std))


def test_layouts(tensor):
    assert_array_equal(read(COLOUR, tensor((1, 3, 6, 9), "uint8"))[0], COLOUR.transpose(2, 0, 1))
    assert_array_equal(read(COLOUR, tensor((6, 9, 3), "uint8")), COLOUR)
    assert_array_equal(read(GREY, tensor((1, 6, 9), "uint8"))[0], GREY)
    assert_array_equal(read(GREY, tensor((1, 6, 9, 1), "uint8"))[0, ..., 0], GREY)


def test_open_sizes_follow_the_image(tensor):
    any_size = tensor((1, 1, 1, 3), "uint8", shape_signature=(-1, -1, -1, 3))
    assert_array_equal(read(COLOUR, any_size)[0], COLOUR)


def test_shrinking_averages_fine_detail(photo):
    stripes = np.tile(np.uint8([0, 200]), (60, 45))
    assert_allclose(read(stripes, photo), 100, atol=3)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_a_rotated_photo_is_turned_upright(photo, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert_array_equal(read(np.rot90(COLOUR, turns), photo, exif=exif)[0], COLOUR)


@pytest.mark.parametrize("mode", ["RGBA", "P", "CMYK"])
def test_colour_modes(photo, mode):
    image = Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert_array_equal(read(image, photo, name="photo.tiff")[0], COLOUR)


@pytest.mark.parametrize("name", ["photo.png", "photo.tiff", "photo.pgm"])
@pytest.mark.parametrize("levels", [GREY, GREY.astype(np.uint16) * 257])
def test_grey_of_8_and_16_bits(photo, levels, name):
    assert_array_equal(read(levels, photo, name=name)[0], np.dstack([GREY] * 3))


def test_transparent_pixels_are_white(photo):
    opaque = GREY[..., np.newaxis] > 127
    got = read(np.dstack([COLOUR, opaque * np.uint8(255)]), photo)
    assert_array_equal(got[0], np.where(opaque, COLOUR, 255))


def test_refusals(photo, tensor):
    with pytest.raises(InputError, match="white level"):
        read(GREY.astype(np.float32), photo, name="photo.tiff")
    with pytest.raises(InputError, match=r"is an image, but input .* is float32\[1, 640\]"):
        read(COLOUR, tensor((1, 640)))
    path = Path("photo.png")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=r"photo.png: .*truncated"):
        read_image(path, photo, None)
    path.write_text("not a picture")
    with pytest.raises(InputError, match=r"Cannot tell what photo\.png is"):
        read_image(path, photo, None)
