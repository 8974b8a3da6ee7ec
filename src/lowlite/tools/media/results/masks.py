"""A segmenter's output: a class for each pixel, listed by area and drawn on the photo."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from lowlite.model import Graph, Tensor
from lowlite.tools import tensors
from lowlite.tools.media.inputs.framing import Placement
from lowlite.tools.media.inputs.images import layout_of
from lowlite.tools.media.results.drawing import draw_tag, tint
from lowlite.tools.media.results.labels import Labels
from lowlite.tools.media.results.summaries import final_operator
from lowlite.tools.reporting import Report

_MOST_DRAWN = 64  # classes


@dataclass
class Mask:
    classes: np.ndarray  # by row and column
    scores: np.ndarray | None  # by class, row and column, unless the model gives only the winners
    channels: int
    placement: Placement
    names: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls, array: np.ndarray, tensor: Tensor, graph: Graph, placement: Placement
    ) -> "Mask | None":
        """The output read as a mask, if the model takes an image and the shape allows it."""
        layout = next(filter(None, map(layout_of, graph.inputs)), None)
        if not layout or array.dtype.kind not in "fiu" or array.shape[:1] != (1,):
            return None
        is_numbers = array.dtype.kind != "f" and not tensors.is_quantized(tensor)
        if array.ndim == 4:
            planes = array[0] if layout.endswith("CHW") else np.moveaxis(array[0], -1, 0)
        elif array.ndim == 3 and is_numbers:
            planes = array
        else:
            return None
        if not planes.size or min(planes.shape[1:]) < 2:
            return None
        if is_numbers:
            return cls(planes[0], None, 1, placement) if len(planes) == 1 else None
        real = tensors.real_values(array, tensor)[0].astype(np.float32)
        scores = real if layout.endswith("CHW") else np.moveaxis(real, -1, 0)
        if len(scores) == 1:  # The foreground's alone: a probability, or else its logit.
            is_probability = 0 <= scores.min() <= scores.max() <= 1
            scores = np.concatenate([is_probability - scores, scores])
        return cls(scores.argmax(0), scores, len(planes), placement)

    @property
    def count(self) -> int:
        """Of classes, or the fewest that there can be."""
        return int(self.classes.max()) + 1 if self.scores is None else len(self.scores)

    def name_classes(self, lists: Iterable[Labels]) -> None:
        for labels in lists:
            count = max(self.count, len(labels.lines)) if self.scores is None else self.count
            if names := labels.names(count):
                self.names = names
            elif count == 2 and self.channels == 1 and (names := labels.names(1)):
                self.names = {0: "background", 1: names[0]}
            if names:
                return

    def shares(self) -> list[Report]:
        """The classes that occur, the largest first."""
        classes = self.placement.without_bars(self.classes)
        indices, areas = np.unique(classes, return_counts=True)
        found = sorted(zip(indices.tolist(), areas.tolist(), strict=True), key=lambda x: -x[1])
        return [
            {"index": index, "label": self.names.get(index), "share": area / classes.size}
            for index, area in found
        ]

    def draw(self, image: Image.Image) -> None:
        """Tint all but class 0, which is the background by convention, and add a key."""
        shares = self.shares()[:_MOST_DRAWN]
        highest = np.full(image.size[::-1], -np.inf, np.float32)
        winners = np.zeros(highest.shape, np.uint8)
        # Scores are enlarged before they compete, which gives smooth edges.
        for rank, share in enumerate(shares):
            index = share["index"]
            plane = self.classes == index if self.scores is None else self.scores[index]
            score = self.placement.enlarge(plane, image.size)
            winners[score > highest] = rank
            np.fmax(highest, score, out=highest)
        drawn = [(rank, share) for rank, share in enumerate(shares) if share["index"]]
        is_seen = self.placement.enlarge(np.ones((1, 1)), image.size) > 0  # not cropped away
        for rank, share in drawn:
            tint(image, (winners == rank) & is_seen, share["index"])
        top = 0.0
        for _, share in drawn:
            text = f"{share['label'] or share['index']} {share['share']:.1%}"
            top = draw_tag(image, text, share["index"], 0, top, above=False)


def is_mask(mask: Mask, tensor: Tensor, graph: Graph, is_wanted: bool) -> bool:
    """Pictures, depth maps and heat maps have a mask's shape too, so there must be some sign."""
    ending = final_operator(graph, tensor)
    return (
        bool(mask.names)
        or ending in ("SOFTMAX", "ARG_MAX")
        or (ending == "LOGISTIC" and mask.channels == 1)
        or (is_wanted and mask.channels != 3)
    )
