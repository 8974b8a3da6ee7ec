"""Giving a raw detector its post-processing for one job, as `lowlite nms attach` would."""

from dataclasses import dataclass, replace
from typing import Any

from lowlite.errors import Error
from lowlite.model import Model, Tensor
from lowlite.model.description import Description
from lowlite.rewrite.detection import heads
from lowlite.rewrite.detection.attaching import MOST_DETECTIONS, attach_as, request_for
from lowlite.rewrite.detection.postprocess import find_postprocess
from lowlite.tools.media.inputs.feeds import descriptions_of
from lowlite.tools.media.inputs.habits import Habits

_FEWEST_ROWS, _HIGHEST_THRESHOLD = 100, 0.25


@dataclass(frozen=True)
class Completed:
    model: Model  # the one to run
    descriptions: dict[Tensor, Description]
    habits: Habits
    # Its outputs that the user's file has too, each with its tensor there. Only these are reported.
    own_outputs: dict[Tensor, Tensor]
    obstacle: str = ""  # why it has no post-processing, if it may be a detector


def complete(model: Model, top: int | None, min_score: float | None) -> Completed:
    graph, obstacle = model.graphs[0], ""
    if heads.image_input(graph) and not find_postprocess(graph):
        try:
            return _attached(model, top, min_score)
        except Error as error:
            obstacle = str(error) * any(len(x.shape) == 3 for x in graph.outputs)
    own = {x: x for x in graph.outputs}
    return Completed(model, descriptions_of(model), Habits.of(model), own, obstacle)


def _attached(model: Model, top: int | None, min_score: float | None) -> Completed:
    settings: dict[str, Any] = {}
    if top and top > _FEWEST_ROWS:
        settings["max_detections"] = min(top, MOST_DETECTIONS)
    if min_score is not None and min_score < _HIGHEST_THRESHOLD:
        settings["score_threshold"] = max(min_score, 0)
    attached = attach_as(model, request_for(**settings))
    descriptions, graph = descriptions_of(attached.model), attached.model.graphs[0]
    habits = Habits.of(attached.model)
    if attached.head and not any(x.mean or x.std for x in descriptions_of(model).values()):
        # `attach` wrote what is usual for the head. That is a guess, and is to be shown as one.
        descriptions = {x: replace(y, mean=(), std=()) for x, y in descriptions.items()}
        habits = replace(habits, pixels=heads.HEADS[attached.head].pixels)
    graph.outputs += [x for x in attached.former_outputs if x not in graph.outputs]
    own = dict(zip(attached.former_outputs, model.graphs[0].outputs, strict=True))
    return Completed(attached.model, descriptions, habits, own)
