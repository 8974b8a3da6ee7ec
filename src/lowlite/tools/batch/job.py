"""A model with the flags that say how to feed and read it, and its runs on files."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import lowlite
from lowlite.api.compile import Function, has_state
from lowlite.errors import InputError
from lowlite.jit.source import FileContent
from lowlite.model import Tensor, content_of, read
from lowlite.rewrite.detection.yolo_layout import TASKS
from lowlite.tools import tensors
from lowlite.tools.batch.completing import complete
from lowlite.tools.errors import FlagError
from lowlite.tools.media.inputs.feeds import Feed, Preparation, read_inputs
from lowlite.tools.media.inputs.framing import Placement
from lowlite.tools.media.inputs.habits import pose_output
from lowlite.tools.media.results import keypoints
from lowlite.tools.media.results.calibration import Calibration
from lowlite.tools.media.results.detections import Detection, Detector
from lowlite.tools.media.results.labels import Labels, attached_labels, require_locale
from lowlite.tools.media.results.masks import Mask, is_mask
from lowlite.tools.media.results.summaries import best, is_probabilities, is_vector, summary
from lowlite.tools.notes import note
from lowlite.tools.reporting import Report

_DEFAULT_TOP = 5

Outputs = dict[Tensor, np.ndarray]


def read_model_file(path: Path) -> bytes:
    """Marked as a file's content, so that its code is cached on disk."""
    return FileContent(content_of(path))


@dataclass(frozen=True)
class Job:
    """All that decides a file's result. It holds no code, so it suits a machine of any kind."""

    content: bytes
    labels: Labels | None
    top: int | None
    min_score: float | None
    preparation: Preparation
    exact: bool
    locale: str | None = None

    @cached_property
    def fingerprint(self) -> str:
        """Stored `.partial` files hold it, so this text must stay as it is.

        A new flag goes at the end, and adds nothing when it is not given.
        """
        lines, preparation = self.labels and self.labels.lines, self.preparation
        pixels = preparation.normalization
        scaling = pixels and f"Normalization(mean={pixels.mean}, std={pixels.std})"
        flags = (
            f"(({lines}, {self.top}, {self.min_score}, "
            f"Preparation(normalization={scaling}, rate={preparation.rate})), {self.exact})"
            f"{self.locale or ''}{preparation.resize or ''}"
        )
        digest = hashlib.sha256(self.content)
        digest.update(flags.encode())
        return digest.hexdigest()


class Predictor:
    def __init__(self, job: Job, threads: int, name: str = "The model") -> None:
        self.job, self.threads = job, threads
        model = read(job.content, name)
        completed = complete(model, job.top, job.min_score)
        self.model, self.descriptions = completed.model, completed.descriptions
        self.own_outputs, self.graph = completed.own_outputs, self.model.graphs[0]
        self.is_completed = self.model is not model  # with a detector's post-processing
        self._content = FileContent(self.model.to_bytes()) if self.is_completed else job.content
        self.habits = completed.habits
        self.detector, self.pose_output = Detector.of(self.graph), pose_output(self.graph)
        self.why_no_detections = (
            "The model gives no detections. If it is a detector, add NMS with lowlite nms attach. "
            f"{completed.obstacle}"
        ).strip()
        if job.min_score is not None and not (self.detector or self.pose_output):
            raise InputError(f"--min-score applies to detectors. {self.why_no_detections}")
        export = self.habits.export
        if export and export.task in (None, *TASKS) and not self.detector:
            note(self.why_no_detections)
        described = {tensor: self.descriptions.get(tensor) for tensor in self.graph.outputs}
        if job.locale:
            require_locale(self.descriptions.values(), job.locale)
        lists = {x: attached_labels(self.model, x, job.locale) for x in set(described.values())}
        if export and not job.locale:  # Its metadata passes the whole dictionary off as labels.
            lists = {x: [Labels("The model's names", export.names, is_literal=True)] for x in lists}
        self._calibrations = {x: Calibration.of(self.model, y) for x, y in described.items()}
        self._label_lists = {
            tensor: [job.labels] if job.labels else lists[description]
            for tensor, description in described.items()
        }
        self._function: Function | None = None

    def compiled(self) -> Function:
        """The model in its first state, so that no file's result depends on the file before."""
        if self._function is None or has_state(self._function):
            self._function = lowlite.compile(self._content, self.threads, self.job.exact)
        return self._function

    def read(self, paths: Sequence[Path]) -> list[Feed]:
        return read_inputs(self.model, paths, self.job.preparation, self.descriptions, self.habits)

    def run(self, feeds: Sequence[Feed]) -> list[Outputs]:
        """State carries over from one window of sound to the next."""
        function, count = self.compiled(), len(self.graph.outputs)
        results = (function(*feed.arrays) for feed in feeds)
        runs = [
            dict(zip(self.graph.outputs, [result] if count == 1 else result, strict=True))
            for result in results
        ]
        if self.job.labels:
            first = {x: array[0] for x, array in _frames(feeds, runs[0]).items()}
            self._check_labels(self.job.labels, runs[0] | first)
        return runs

    def report(self, feeds: Sequence[Feed], runs: list[Outputs], embeddings: bool) -> Report:
        """With `embeddings`, a vector that is not ranked is listed whatever its length."""
        reports = [self._describe(outputs, feeds[0].placement, embeddings) for outputs in runs]
        guesses = {"guesses": list(feeds[0].guesses)} if feeds[0].guesses else {}
        if len(runs) == 1:
            frames = _frames(feeds, runs[0])
            for tensor, entry in zip(runs[0], reports[0]["outputs"], strict=False):
                if tensor in frames:
                    entry |= self._ranked_over_time(tensor, frames[tensor])
            return reports[0] | guesses
        lengths = [feed.end - feed.start for feed in feeds]
        entries = [
            summary(tensor, array) | self._ranked_over_time(tensor, array, lengths)
            for tensor, array in stacked(runs).items()
        ]
        windows = [
            {"start": feed.start, "end": feed.end, **report}
            for feed, report in zip(feeds, reports, strict=True)
        ]
        return {"outputs": entries, "windows": windows} | guesses

    def mask(
        self, tensor: Tensor, array: np.ndarray, placement: Placement, is_wanted: bool = False
    ) -> Mask | None:
        if not (mask := Mask.of(array, tensor, self.graph, placement)):
            return None
        mask.name_classes(self._label_lists[tensor])
        return mask if is_mask(mask, tensor, self.graph, is_wanted) else None

    def detections(self, outputs: Outputs, placement: Placement) -> list[Detection]:
        assert self.detector
        lists = (labels for lists in self._label_lists.values() for labels in lists)
        names = next(filter(None, map(self.detector.names, lists)), {})
        calibration = self._calibrations.get(self.detector.results[2])
        found = self.detector.detections(outputs, names, self.job.min_score, calibration, placement)
        return found[: self.job.top]

    def poses(self, outputs: Outputs, placement: Placement) -> list[Report]:
        assert self.pose_output
        values = tensors.real_values(outputs[self.pose_output], self.pose_output)
        return keypoints.poses(values, placement, self.job.min_score)[: self.job.top]

    def _describe(self, outputs: Outputs, placement: Placement, embeddings: bool) -> Report:
        if self.detector or self.pose_output:
            entries = [summary(own, outputs[x]) for x, own in self.own_outputs.items()]
            if self.pose_output:
                return {"outputs": entries, "poses": self.poses(outputs, placement)}
            found = self.detections(outputs, placement)
            return {"outputs": entries, "detections": [x.facts for x in found]}
        entries = []
        for tensor, array in outputs.items():
            is_ranked = self._is_ranked(tensor, array)
            is_listed = embeddings and is_vector(array) and not is_ranked
            entries.append(entry := summary(tensor, array, is_listed))
            if is_ranked:
                entry["top"] = self._best(tensor, self._scores(tensor, array))
            elif mask := self.mask(tensor, array, placement):
                entry["mask"] = mask.shares()[: self.job.top]
        return {"outputs": entries}

    def _ranked_over_time(
        self, tensor: Tensor, rows: np.ndarray, lengths: Sequence[float] | None = None
    ) -> Report:
        """The best classes by their mean score, if each row is a list of scores."""
        if not self._is_ranked(tensor, rows[0]):
            return {}
        scores = [self._scores(tensor, row) for row in rows]
        return {"top": self._best(tensor, np.average(scores, 0, lengths))}

    def _names(self, tensor: Tensor, classes: int) -> dict[int, str]:
        return next(filter(None, (x.names(classes) for x in self._label_lists[tensor])), {})

    def _is_ranked(self, tensor: Tensor, array: np.ndarray) -> bool:
        return is_vector(array) and bool(
            self.job.top
            or self._calibrations[tensor]
            or self._names(tensor, array.size)
            or (array.size > 1 and is_probabilities(self.graph, tensor))
        )

    def _scores(self, tensor: Tensor, array: np.ndarray) -> np.ndarray:
        scores = tensors.real_values(array, tensor).ravel()
        if calibration := self._calibrations[tensor]:
            return calibration.apply(scores, np.arange(scores.size), scores.size)
        return scores

    def _best(self, tensor: Tensor, scores: np.ndarray) -> list[Report]:
        return best(scores.ravel(), self._names(tensor, scores.size), self.job.top or _DEFAULT_TOP)

    def _check_labels(self, labels: Labels, outputs: Outputs) -> None:
        """A model that scores classes must match the user's labels. Others have no use for them."""
        if self.detector:
            if not self.detector.names(labels):
                raise FlagError(labels.mismatch(self.detector.classes))
            return
        expected = []
        for tensor, array in outputs.items():
            if is_vector(array):
                if labels.names(array.size):
                    return
                if len(outputs) == 1 or (array.size > 1 and is_probabilities(self.graph, tensor)):
                    expected.append(array.size)
            elif mask := self.mask(tensor, array, Placement(), is_wanted=len(outputs) == 1):
                if mask.names:
                    return
                expected.append(mask.count)
        if expected:
            raise FlagError(labels.mismatch(expected[0]))
        note(f"{labels.origin} is not used, because no output has a score for each label.")


def _frames(feeds: Sequence[Feed], outputs: Outputs) -> Outputs:
    """The outputs with a row for each frame, if the model took a whole sound as YAMNet does."""
    if len(feeds) > 1 or not feeds[0].is_sound:
        return {}
    return {x: array for x, array in outputs.items() if array.ndim == 2 and min(array.shape) > 1}


def stacked(runs: Sequence[Outputs]) -> Outputs:
    """The outputs of several windows along a new first axis, or those of the only one."""
    if len(runs) == 1:
        return runs[0]
    for tensor in runs[0]:
        if len({outputs[tensor].shape for outputs in runs}) > 1:
            raise InputError(
                f"Output {tensor.name!r} changes its shape from one window of sound to the next. "
                "Cut the sound to the length of the model's input."
            )
    return {tensor: np.stack([outputs[tensor] for outputs in runs]) for tensor in runs[0]}
