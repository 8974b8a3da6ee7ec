"""Marking a photo with classes, each in a colour of its own."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lowlite.tools.destinations import save
from lowlite.tools.media.inputs.images import open_image
from lowlite.tools.reporting import printable

PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_OPACITY = 140  # of 255


def open_photo(path: Path) -> Image.Image:
    return open_image(path).convert("RGB")


def save_picture(image: Image.Image, destination: Path) -> None:
    stream = io.BytesIO()
    image.save(stream, PICTURE_FORMATS[destination.suffix.lower()], quality=90)
    save(destination, stream.getvalue())


def colour(index: int) -> str:
    """Steps of the golden angle keep the hues of any few classes apart."""
    return f"hsl({index * 137.5 % 360:.0f}, 90%, 60%)"


def stroke(image: Image.Image) -> int:
    return max(1, round(max(image.size) / 400))


def tint(
    image: Image.Image, where: np.ndarray, index: int, corner: tuple[int, int] = (0, 0)
) -> None:
    image.paste(colour(index), corner, Image.fromarray(where * np.uint8(_OPACITY)))


def draw_tag(
    image: Image.Image, text: str, index: int, left: float, top: float, above: bool
) -> float:
    """Text on its class's colour, above the point if asked and there is room. Gives its bottom."""
    pen, margin, text = ImageDraw.Draw(image), stroke(image), printable(text)
    font = ImageFont.load_default(max(10, 7 * margin))
    width, height = (end + 2 * margin for end in font.getbbox(text)[2:])
    x, y = max(0, min(left, image.width - width)), top - height if above and top >= height else top
    pen.rectangle((x, y, x + width, y + height), fill=colour(index))
    pen.text((x + margin, y), text, fill="black", font=font)
    return y + height
