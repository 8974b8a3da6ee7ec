"""From an image file to a model's input."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lowlite.errors import InputError
from lowlite.model import Graph, Tensor, pictures
from lowlite.model.description import Description
from lowlite.model.pictures import Framing
from lowlite.tools import tensors
from lowlite.tools.errors import FlagError
from lowlite.tools.media.inputs.framing import Placement, frame
from lowlite.tools.media.inputs.habits import Habits
from lowlite.tools.notes import note
from lowlite.tools.reporting import counted

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Normalization:
    """real = (pixel - mean) / std, for pixels from 0 to 255."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_flags(cls, mean: str | None, std: str | None) -> "Normalization | None":
        if mean is None and std is None:
            return None
        normalization = cls(_numbers("--mean", mean or "0"), _numbers("--std", std or "1"))
        if not all(normalization.std):
            raise InputError("--std divides the pixels, so it cannot be 0.")
        return normalization

    @classmethod
    def from_metadata(cls, description: Description, tensor: Tensor) -> "Normalization | None":
        """Integers that hold the pixels themselves are normalized by the model's quantization."""
        mean, std, layout = description.mean, description.std, layout_of(tensor)
        if not (mean or std) or not layout or _takes_pixels(tensor):
            return None
        counts = {1, _channels(tensor, layout)}
        if {len(mean), len(std)} <= counts and all(std) and np.isfinite(mean + std).all():
            return cls(mean, std)
        note(f"The metadata's mean {mean} and std {std} do not fit, and are not used.")
        return None

    @classmethod
    def without_metadata(
        cls, graph: Graph, tensor: Tensor, habits: Habits
    ) -> tuple["Normalization | None", str | None]:
        """The likeliest one, and a sentence for the user if it is a guess."""
        calibrated = pictures.calibrated_range(graph, tensor)
        if habits.export:
            pixels = calibrated or habits.pixels
            return None if _takes_pixels(tensor) else cls(pixels.mean, pixels.std), None
        if _spans_the_pixels(tensor) and calibrated != pictures.IMAGENET:
            return None, None
        pixels = calibrated or habits.pixels
        evidence = ", as the input's quantization suggests" * bool(calibrated)
        return cls(pixels.mean, pixels.std), (
            f"Pixels are scaled to {pixels.name}{evidence}. "
            "If the model expects otherwise, set --mean and --std."
        )

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        channels = pixels.shape[-1]
        for flag, numbers in ("--mean", self.mean), ("--std", self.std):
            if len(numbers) not in (1, channels):
                raise FlagError(
                    f"{flag} has {len(numbers)} numbers, but the model's image has "
                    f"{counted(channels, 'channel')}. Write decimals with a point, as in 127.5."
                )
        return (pixels - np.array(self.mean)) / self.std


def _numbers(flag: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(np.asarray_chkfinite([float(part) for part in text.split(",")]).tolist())
    except ValueError:
        raise InputError(
            f"{flag} takes a number, or one for each channel with commas between, not {text!r}."
        ) from None


def read_image(
    path: Path,
    tensor: Tensor,
    normalization: Normalization | None,
    framing: Framing,
    trained_size: tuple[int, int] | None = None,
) -> tuple[np.ndarray, Placement]:
    """The image upright, in the input's size, layout and number format, and where it lies."""
    image, layout = open_image(path), layout_of(tensor)
    if layout is None:
        raise InputError(
            f"{path} is an image, but {tensors.describe_input(tensor)}. "
            "Pass an array of that shape as .npy."
        )
    wanted = trained_size[::-1] if trained_size else image.size  # where the model leaves it open
    width, height = (
        own if tensors.is_placeholder(tensor, axis) else tensor.shape[axis]
        for axis, own in zip(map(layout.index, "WH"), wanted, strict=True)
    )
    channels = _channels(tensor, layout)
    if image.has_transparency_data and channels < 4:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    image, placement = frame(image.convert(_MODES[channels]), (width, height), framing)
    pixels = np.asarray(image).reshape(height, width, channels)
    values = _encode(pixels, tensor, normalization)
    if framing.bgr and channels == 3:
        values = values[..., ::-1]
    if layout.endswith("CHW"):
        values = values.transpose(2, 0, 1)
    sizes = {"N": 1, "H": height, "W": width, "C": channels}
    return values.reshape([sizes[letter] for letter in layout]), placement


def layout_of(tensor: Tensor) -> str | None:
    """The order of the batch, height, width and channel axes, if the tensor can be one image."""
    for layout in "NHWC", "NCHW", "HWC", "CHW", "NHW", "HW":
        if len(layout) == len(tensor.shape) and tensor.dtype.kind not in "Obc":
            sizes = dict(zip(layout, tensor.shape, strict=True))
            sides = [tensors.allowed_shape(tensor)[layout.index(letter)] for letter in "HW"]
            is_one_picture = sizes.get("N", 1) == 1 and sizes.get("C", 1) in _MODES
            if is_one_picture and all(side not in (0, 1) for side in sides):
                return layout
    return None


def _channels(tensor: Tensor, layout: str) -> int:
    return tensor.shape[layout.index("C")] if "C" in layout else 1


def _takes_pixels(tensor: Tensor) -> bool:
    return tensor.dtype == np.uint8 or (
        tensor.dtype.kind in "iu" and not tensors.is_quantized(tensor)
    )


def _spans_the_pixels(tensor: Tensor) -> bool:
    """Calibration spreads black to white over all 256 steps of an 8-bit input.

    That holds whatever the real values were in training, so its pixels need no scaling.
    """
    return tensor.dtype == np.int8 or _takes_pixels(tensor)


def open_image(path: Path) -> Image.Image:
    try:
        # Pillow warns of very large images and of odd EXIF blocks, and then reads them correctly.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except Image.UnidentifiedImageError:
        raise InputError(
            f"Cannot tell what {path} is. Pass an image such as PNG or JPEG, "
            "sound such as WAV or FLAC, or a .npy or .npz file."
        ) from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}") from None
    if not image.mode.startswith(("I", "F")):
        return image
    # Pillow's own conversion would clip 16-bit grey at 255 instead of scaling it.
    levels = np.asarray(image)
    if image.mode == "F" or not 0 <= levels.min() <= levels.max() < 2**16:
        raise InputError(
            f"{path} has 32-bit pixels, so its white level is unknown. "
            "Save it with 8 or 16 bits, or pass the array as .npy."
        )
    return Image.fromarray(np.rint(levels / 257).astype(np.uint8))


def _encode(pixels: np.ndarray, tensor: Tensor, normalization: Normalization | None) -> np.ndarray:
    if normalization:
        return tensors.stored_values(normalization.apply(pixels), tensor)
    return (pixels ^ 0x80).view(np.int8) if tensor.dtype == np.int8 else pixels.astype(tensor.dtype)
