"""Making a photo fit a model's input, and finding the way back from there to the photo."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from lowlite.model.pictures import Framing


@dataclass(frozen=True)
class Placement:
    """Where the photo lies, in fractions of the input. A cropped one reaches outside."""

    left: float = 0.0
    top: float = 0.0
    width: float = 1.0
    height: float = 1.0

    def on_photo(self, points: np.ndarray) -> np.ndarray:
        """Pairs of x and y, from fractions of the input to fractions of the photo."""
        return (points - [self.left, self.top]) / [self.width, self.height]

    def enlarge(
        self, plane: np.ndarray, size: tuple[int, int], part: tuple[float, ...] = (0, 0, 1, 1)
    ) -> np.ndarray:
        """A map of the input, resampled over the photo or the part within those two corners."""
        corners = np.reshape(part, (2, 2)) * [self.width, self.height] + [self.left, self.top]
        extent = tuple((corners * plane.shape[::-1]).ravel().tolist())
        small = Image.fromarray(plane.astype(np.float32))
        return np.asarray(
            small.transform(size, Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR)
        )

    def without_bars(self, plane: np.ndarray) -> np.ndarray:
        """The cells of a map of the input that show the photo."""
        rows, columns = plane.shape
        top, left = (max(round(x), 0) for x in (self.top * rows, self.left * columns))
        height, width = (max(round(x), 1) for x in (self.height * rows, self.width * columns))
        return plane[min(top, rows - 1) :, min(left, columns - 1) :][:height, :width]


def frame(
    photo: Image.Image, size: tuple[int, int], framing: Framing
) -> tuple[Image.Image, Placement]:
    """The photo at that width and height, and where in the result it lies."""
    bilinear = Image.Resampling.BILINEAR
    if framing.resize == "stretch":
        return photo.resize(size, bilinear), Placement()
    ratios = np.divide(size, photo.size)
    ratio = ratios.min() if framing.resize == "letterbox" else ratios.max()
    width, height = (max(round(side * ratio), 1) for side in photo.size)
    left, top = ((size[0] - width) // 2, (size[1] - height) // 2) if framing.centred else (0, 0)
    placement = Placement(left / size[0], top / size[1], width / size[0], height / size[1])
    if framing.resize == "crop":
        corners = placement.on_photo(np.array([[0, 0], [1, 1]])).clip(0, 1) * photo.size
        return photo.resize(size, bilinear, tuple(corners.ravel().tolist())), placement
    grey = framing.fill
    framed = Image.new("RGB", size, (grey, grey, grey)).convert(photo.mode)
    framed.paste(photo.resize((width, height), bilinear), (left, top))
    return framed, placement
