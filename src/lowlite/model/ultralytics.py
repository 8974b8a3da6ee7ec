"""What Ultralytics' exporters attach to a model: a dictionary, as JSON or as a Python literal."""

import ast
import json
import warnings
from dataclasses import dataclass
from typing import Any

from lowlite.errors import ModelError
from lowlite.model.graph import Model

# In turn, those of current versions, of YOLOv8 until 2025, and of YOLOv5.
FILES = ("metadata.json", "temp_meta.txt", "meta.txt")
_MOST_BYTES = 2**21


@dataclass(frozen=True)
class Export:
    task: str | None  # detect, segment, pose, obb, classify and so on. YOLOv5 does not say.
    names: list[str]
    size: tuple[int, int] | None  # height and width
    keypoint_shape: tuple[int, int] | None  # how many, and the values of each
    is_end_to_end: bool  # Older versions leave this out, so False proves nothing.
    is_detr: bool


def read_export(model: Model) -> Export | None:
    """None unless an attached file has Ultralytics' fields, since others use those names too."""
    files = model.files
    for name in FILES:
        facts = _parse(files[name]) if name in list(files) else None
        if isinstance(facts, dict) and "names" in facts and facts.keys() & {"stride", "task"}:
            return _export(facts, name)
    return None


def _parse(content: bytes) -> Any:
    """Neither parser runs any code."""
    if len(content) > _MOST_BYTES:
        return None
    for parser in json.loads, ast.literal_eval:
        try:
            with warnings.catch_warnings(action="ignore"):  # of backslashes in Windows paths
                return parser(content.decode("utf-8-sig").strip())
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    return None


def _export(facts: dict[Any, Any], origin: str) -> Export:
    names, arguments, task = facts["names"], facts.get("args"), facts.get("task")
    if isinstance(names, dict):  # JSON turns the class numbers into text.
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(x, str | int) for x in names)):
        raise ModelError(
            f"The model's {origin} does not name each class from 0 on. Export the model again."
        )
    has_nms = isinstance(arguments, dict) and arguments.get("nms")
    is_detr_rows = facts.get("head") == "RTDETRDecoder"
    description = str(facts.get("description")).lower().replace("-", "")
    return Export(
        task if isinstance(task, str) else None,
        [" ".join(str(name).split()) or str(number) for number, name in enumerate(names)],
        _pair(facts.get("imgsz")),
        _pair(facts.get("kpt_shape")),
        is_end_to_end=bool(facts.get("end2end") or has_nms or is_detr_rows),
        is_detr=is_detr_rows or description.startswith("ultralytics rtdetr"),
    )


def _pair(value: Any) -> tuple[int, int] | None:
    match value:
        case [int(first), int(second)] if 0 < first <= 2**14 and 0 < second <= 2**14:
            return first, second
    return None
