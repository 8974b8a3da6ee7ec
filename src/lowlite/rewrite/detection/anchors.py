"""Generating anchors. Each is a row of y, x, height and width, as fractions of the image."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import groupby
from typing import Any

import numpy as np

from lowlite.errors import InputError

Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Grids:
    """SSD's anchors: a layer for each stride, with sizes rising evenly from layer to layer."""

    strides: Sequence[float] = (16, 32, 64, 128, 256, 512)
    min_scale: float = 0.2
    max_scale: float = 0.95
    aspect_ratios: Sequence[float] = (1.0, 2.0, 0.5, 3.0, 0.3333)
    interpolated_scale_aspect_ratio: float = 1.0  # of one more anchor, between two layers' sizes
    reduce_boxes_in_lowest_layer: bool = False
    fixed_anchor_size: bool = False
    anchor_offset_x: float = 0.5
    anchor_offset_y: float = 0.5

    def count(self, size: Size) -> int:
        shapes = (len(self._scales_and_ratios(layer)) for layer in range(len(self.strides)))
        return sum(n * _count(size, [x]) for n, x in zip(shapes, self.strides, strict=True))

    def anchors(self, size: Size) -> np.ndarray:
        offsets, grids = (self.anchor_offset_y, self.anchor_offset_x), []
        # Neighbouring layers of one stride share a grid, and their anchors interleave cell by cell.
        for stride, layers in groupby(range(len(self.strides)), self.strides.__getitem__):
            shapes = _shapes(pair for layer in layers for pair in self._scales_and_ratios(layer))
            cells = _cells(size, stride)
            centres = (_positions(cells) + offsets) / cells
            grids.append(
                _place(centres, np.ones_like(shapes) if self.fixed_anchor_size else shapes)
            )
        return np.concatenate(grids)

    def _scales_and_ratios(self, layer: int) -> list[tuple[float, float]]:
        scales = [*np.linspace(self.min_scale, self.max_scale, len(self.strides)), 1.0]
        scale = scales[layer] if len(self.strides) > 1 else (self.min_scale + self.max_scale) / 2
        if layer == 0 and self.reduce_boxes_in_lowest_layer:
            return [(0.1, 1.0), (scale, 2.0), (scale, 0.5)]
        pairs = [(scale, ratio) for ratio in self.aspect_ratios]
        if ratio := self.interpolated_scale_aspect_ratio:
            pairs.append((math.sqrt(scale * scales[layer + 1]), ratio))
        return pairs


@dataclass(frozen=True)
class Pyramid:
    """RetinaNet's anchors: level L has a stride of 2**L pixels, and sizes in proportion to it."""

    min_level: int = 3
    max_level: int = 7
    anchor_scale: float = 4.0
    aspect_ratios: Sequence[float] = (1.0, 2.0, 0.5)
    scales_per_octave: int = 2

    @property
    def strides(self) -> list[int]:
        return [2**level for level in range(self.min_level, self.max_level + 1)]

    def count(self, size: Size) -> int:
        return _count(size, self.strides) * len(self.aspect_ratios) * self.scales_per_octave

    def anchors(self, size: Size) -> np.ndarray:
        scales = self.anchor_scale * 2 ** np.linspace(0, 1, self.scales_per_octave, endpoint=False)
        shapes = _shapes((scale, ratio) for ratio in self.aspect_ratios for scale in scales)
        grids = [np.zeros((0, 4))]
        for stride in self.strides:
            # TensorFlow centres anchors in their cells only along a side that the stride divides.
            centres = _positions(_cells(size, stride)) + [0 if n % stride else 0.5 for n in size]
            grids.append(_place(centres, shapes) * stride / np.tile(size, 2))
        return np.concatenate(grids)


@dataclass(frozen=True)
class EfficientDet(Pyramid):
    """A pyramid whose cells divide the image evenly, and whose shapes go scale by scale."""

    anchor_scale: float = (
        0.0  # As published: 3 for Lite0 to Lite2, which are under 512 pixels, or 4.
    )
    scales_per_octave: int = 3

    def anchors(self, size: Size) -> np.ndarray:
        octave = 2 ** np.linspace(0, 1, self.scales_per_octave, endpoint=False)
        scales = (self.anchor_scale or (3 if max(size) < 512 else 4)) * octave
        shapes = _shapes((scale, ratio) for scale in scales for ratio in self.aspect_ratios)
        grids = [np.zeros((0, 4))]
        for cells in (_cells(size, stride) for stride in self.strides):
            grids.append(_place(_positions(cells) + 0.5, shapes) / np.tile(cells, 2))
        return np.concatenate(grids)


@dataclass(frozen=True)
class Cells:
    """YOLOX's anchors: one for each cell, at its top left corner and of its size."""

    strides: Sequence[int]

    def count(self, size: Size) -> int:
        return _count(size, self.strides)

    def anchors(self, size: Size) -> np.ndarray:
        grids = [
            _place(_positions(_cells(size, stride)), np.ones((1, 2))) * stride
            for stride in self.strides
        ]
        return np.concatenate(grids) / np.tile(size, 2)


Layout = Grids | Pyramid | Cells


def layout_from(settings: Mapping[str, Any], origin: str, pyramid: type[Pyramid]) -> Layout:
    """The layout that has these settings, with defaults for the rest."""
    kinds: list[type[Grids | Pyramid]] = [Grids, pyramid]
    defaults = {kind: {field.name: field.default for field in fields(kind)} for kind in kinds}
    kind = max(kinds, key=lambda kind: len(defaults[kind].keys() & settings.keys()))
    for name, value in settings.items():
        if name not in defaults[kind]:
            known = " or else ".join(", ".join(names) for names in defaults.values())
            raise InputError(f"{name!r} does not belong in {origin}. The settings are {known}.")
        if wanted := _unmet(name, value, defaults[kind][name]):
            raise InputError(f"In {origin}, {name} must be {wanted}, not {value!r}.")
    return kind(**settings)


def _unmet(name: str, value: Any, default: Any) -> str | None:
    """What a setting should be, if it is not that. Its default shows the type."""

    def is_within(number: Any, least: float) -> bool:
        return isinstance(number, int | float) and least <= number < math.inf

    if isinstance(default, bool):
        return None if isinstance(value, bool) else "true or false"
    if isinstance(default, int):
        return None if isinstance(value, int) and 1 <= value <= 16 else "a whole number, 1 to 16"
    if isinstance(default, float):
        return None if is_within(value, 0) else "a number that is not negative"
    least = 1 if name == "strides" else 0.001
    fits = isinstance(value, list | tuple) and value and all(is_within(x, least) for x in value)
    return None if fits else f"a list of numbers from {least} up"


def _cells(size: Size, stride: float) -> np.ndarray:
    return np.ceil(np.divide(size, stride)).astype(int)


def _count(size: Size, strides: Iterable[float]) -> int:
    return sum(math.prod(_cells(size, stride).tolist()) for stride in strides)


def _positions(cells: np.ndarray) -> np.ndarray:
    """The row and column of each cell, row by row."""
    return np.indices(tuple(cells)).reshape(2, -1).T


def _shapes(scales_and_ratios: Iterable[tuple[float, float]]) -> np.ndarray:
    """Heights and widths. A ratio is width over height, and leaves the area at scale squared."""
    return np.array([(s / math.sqrt(r), s * math.sqrt(r)) for s, r in scales_and_ratios])


def _place(centres: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Every shape at every centre."""
    return np.hstack([centres.repeat(len(shapes), 0), np.tile(shapes, (len(centres), 1))])
