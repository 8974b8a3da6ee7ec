"""Working out how a YOLO's outputs are laid out.

The shape alone cannot tell: [1, 56, 8400] is 52 classes, or one class and 17 keypoints. So each
question is put to the user's flags, the model's metadata, the graph, and the number of boxes that
the strides imply. One that stays open is an error, which names the flag that answers it.
"""

import re
from dataclasses import dataclass, replace
from itertools import permutations, product

from lowlite.errors import InputError
from lowlite.model import Graph, Tensor
from lowlite.model.ultralytics import Export
from lowlite.rewrite.detection import heads
from lowlite.rewrite.detection.anchors import Cells
from lowlite.rewrite.detection.heads import Request
from lowlite.rewrite.detection.origins import Columns, Origins

TASKS = ("detect", "segment", "pose", "obb")
_STRIDES = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (4, 8, 16)  # commonest first
_CHOOSES_ROWS = ("TOPK_V2", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
_ROW = 6  # columns of a finished row: a box, a score and a class
_USUAL_PROTOTYPES = 32
# The widths of the published models that are not plain detectors, and what they hold.
_LOOKALIKES = {56: (1, "1 class and 17 keypoints"), 20: (15, "15 classes and an angle")}

# In the marks of `origins`.
_UNDECODED, _FROM_DISTANCES, CORNERS, DECODED_YOLOX = "cccc", "++--", "--++", "++??"
_OBJECTNESS = re.compile("....[ok]s")
_SCORES = re.compile("[so]*")


@dataclass(frozen=True)
class Table:
    tensor: Tensor  # [1, boxes, columns] or [1, columns, boxes]
    box_axis: int

    @property
    def count(self) -> int:
        return self.tensor.shape[self.box_axis]

    @property
    def width(self) -> int:
        return self.tensor.shape[3 - self.box_axis]


@dataclass(frozen=True)
class Prototypes:
    tensor: Tensor
    is_channels_first: bool

    @property
    def count(self) -> int:
        return self.tensor.shape[1 if self.is_channels_first else 3]


@dataclass(frozen=True)
class YoloLayout:
    """The tables' columns, side by side, are a box, objectness if any, scores, and the rest."""

    head: str
    tables: list[Table]
    columns: Columns
    classes: int
    scores: range  # their columns. In finished rows, those of the score and the class.
    prototypes: Prototypes | None = None
    keypoint_shape: tuple[int, int] | None = None
    has_angle: bool = False


def has_decoded_pair(graph: Graph) -> bool:
    """Whether boxes and scores are two outputs, as in SSD, but the graph decodes the boxes."""
    origins = Origins(graph)
    boxes = _pair(graph, origins)[:1]
    marks = [origins.columns(x.tensor, x.box_axis).marks for x in boxes]
    return marks in ([_FROM_DISTANCES], [CORNERS])


def find_layout(graph: Graph, request: Request, export: Export | None) -> YoloLayout:
    if export and export.task not in (None, *TASKS):
        raise InputError(
            f"The model's metadata says that its task is {export.task!r}, not detection."
        )
    return _Inquiry(graph, request, export).layout()


class _Inquiry:
    def __init__(self, graph: Graph, request: Request, export: Export | None) -> None:
        self.graph, self.request, self.export = graph, request, export
        self.origins = Origins(graph)
        self.prototypes = _prototypes(graph)
        image = heads.image_input(graph)
        self.cell_counts = [Cells(strides).count(image[1]) for strides in _STRIDES] if image else []

    def layout(self) -> YoloLayout:
        tables = _pair(self.graph, self.origins)
        if not tables:
            tensor = self._only_table()
            if self._is_finished(tensor):
                return self._finished(Table(tensor, self.request.box_axis or 1))
            tables = [Table(tensor, self._box_axis(tensor))]
        width = sum(table.width for table in tables)
        columns = sum((self.origins.columns(x.tensor, x.box_axis) for x in tables), Columns())
        if len(columns.marks) != width or not columns.is_telling:
            columns = Columns()
        self._check_metadata(tables, width)
        head = self._head(tables, columns)
        first = 4 + self._has_objectness(head, tables, width)
        classes, scored = self._classes(head, columns, first, width)
        layout = YoloLayout(head, tables, columns, classes, range(first, first + scored))
        return self._with_the_rest(layout, width - first - scored)

    def _only_table(self) -> Tensor:
        tables = [x for x in _tables(self.graph) if min(x.shape[1:]) > 4]
        if self.request.head == "end-to-end":  # which may have only a few rows
            tables = [x for x in _tables(self.graph) if max(x.shape[1:]) >= _ROW]
        largest = max(tables, key=lambda x: x.shape[1] * x.shape[2], default=None)
        if not (largest or self.request.head or self.export):
            raise self._unnamed()
        if not largest or any({*x.shape[1:]} & {*largest.shape[1:]} for x in {*tables} - {largest}):
            raise InputError(
                "A YOLO's head is one output of boxes and scores, or one of each, but the model "
                f"has {heads.listed(self.graph.outputs)}. Export it with its levels concatenated, "
                "for one image of a fixed size."
            )
        return largest

    def _per_cell(self, count: int) -> int | None:
        """How many boxes each cell of the grids predicts, if the count is that of usual strides."""
        return next((n for n in (1, 3) if count in [n * x for x in self.cell_counts]), None)

    def _stated_rest(self) -> int:
        """How many columns follow the scores, by the metadata or else by the prototypes."""
        match self.export:
            case Export(task="pose", keypoint_shape=(count, values)):
                return count * values
            case Export(task="obb"):
                return 1
            case Export(task="detect" | "pose"):
                return 0
        return self.prototypes.count if self.prototypes else 0

    def _stated_widths(self) -> tuple[int, ...]:
        """Those that a raw table may have, going by the number of classes."""
        classes = self.request.classes or (self.export and len(self.export.names))
        if not classes:
            return ()
        rest = self._stated_rest()
        return (
            (4 + classes + rest,) if self._is_yolov8() else (4 + classes + rest, 5 + classes + rest)
        )

    def _is_yolov8(self) -> bool:
        """Whether the metadata is of the package that exports no other raw layout."""
        return bool(self.export and self.export.task)

    def _is_finished(self, table: Tensor) -> bool:
        if self.request.head == "end-to-end":
            is_raw = self._is_yolov8() and table.shape[1] in self._stated_widths()
            if is_raw and self._per_cell(table.shape[2]):
                raise InputError(
                    f"Output {heads.listed([table])} is a raw head by the model's metadata, not "
                    "final detections. Leave --head out."
                )
            return True
        _, rows, width = table.shape
        chooses = any(operator.op in _CHOOSES_ROWS for operator in self.graph.operators)
        if not self.export:
            return chooses and width >= _ROW and not any(map(self._per_cell, (rows, width)))
        could_be_raw = bool({rows, width} & {*self._stated_widths()})
        is_said = self.export.is_end_to_end or (chooses and not self.export.is_detr)
        return width == _ROW + self._stated_rest() and (is_said or not could_be_raw)

    def _finished(self, table: Table) -> YoloLayout:
        shown = heads.listed([table.tensor])
        if self.request.head not in (None, "yolov8", "end-to-end"):
            raise InputError(f"Output {shown} holds final detections. Use --head end-to-end.")
        classes = self.request.classes or (self.export and len(self.export.names))
        if not classes:
            raise InputError(
                f"Output {shown} holds final detections (a box, a score and a class), which do not "
                "show how many classes there are. Give their number as --classes."
            )
        layout = YoloLayout("end-to-end", [table], Columns(), classes, range(4, _ROW))
        return self._with_the_rest(layout, table.width - _ROW)

    def _box_axis(self, tensor: Tensor) -> int:
        if self.request.box_axis:
            return self.request.box_axis
        tables = [Table(tensor, 1), Table(tensor, 2)]
        clues = [
            [x for x in tables if self.origins.columns(tensor, x.box_axis).is_telling],
            [x for x in tables if x.width in self._stated_widths()],
            *([x for x in tables if x.count in (n, 3 * n)] for n in self.cell_counts),
            tables[1:] * self._is_yolov8(),  # whose boxes always come last
        ]
        for clue in clues:
            tables = [x for x in tables if x in clue] or tables
        if len(tables) == 1:
            return tables[0].box_axis
        # With strides that are not the usual ones, there is only the user's word. It holds for
        # YOLOv8's own layout, unless that would make a list of finished rows into a few boxes.
        if self.request.head == "yolov8" and tables[1].count > tables[1].width:
            return 2
        if not self.request.head:
            raise self._unnamed()
        raise InputError(
            f"Cannot tell which axis of {heads.listed([tensor])} counts the boxes. Say so with "
            "--box-axis 1 or --box-axis 2. If each row is a final detection of corners, score "
            "and class, use --head end-to-end."
        )

    def _check_metadata(self, tables: list[Table], width: int) -> None:
        """Metadata that is for another head is an error, until --classes takes its place."""
        if not self.export:
            return
        named, given = len(self.export.names), self.request.classes
        fits = width - named - self._stated_rest() in ((4,) if self._is_yolov8() else (4, 5))
        if self.export.task == "pose" and not self.export.keypoint_shape:
            fits = width - named > 4
        if fits and given not in (None, named):
            raise InputError(
                f"The model's metadata names {named} classes, but --classes is {given}."
            )
        if not fits and not given:
            raise InputError(
                f"The model's metadata names {named} classes, which does not fit "
                f"{heads.listed([x.tensor for x in tables])}. Give their number as --classes."
            )
        if not fits:
            self.export = None

    def _head(self, tables: list[Table], columns: Columns) -> str:
        named, width = self.request.head, sum(table.width for table in tables)
        if self.export:
            has_objectness = width - len(self.export.names) - self._stated_rest() == 5
            stated = "yolov5" if has_objectness and not self._is_yolov8() else "yolov8"
            if named not in (None, stated):
                raise InputError(
                    f"The model's metadata shows a {stated} head, not {named}. Leave --head out."
                )
            return stated
        likely, reason = self._likely_heads(tables, columns)
        if not named:
            # Which way a table lies is too weak a clue to overrule --head, but can stand for it.
            if len(likely) > 1 and tables[0].box_axis == 2 and "yolov8" in likely:
                likely = ["yolov8"]
            if len(likely) != 1 or not columns.marks:
                raise self._unnamed()
            return likely[0]
        if named not in likely and not self.request.classes:
            raise InputError(
                f"This does not look like a {named} head, because {reason}. Use --head "
                f"{' or --head '.join(likely)}. If {named} is right, confirm it with --classes."
            )
        return named

    def _likely_heads(self, tables: list[Table], columns: Columns) -> tuple[list[str], str]:
        box, count = columns.marks[:4], tables[0].count
        per_cell = self._per_cell(count) if len(tables) == 1 else None
        if per_cell == 3:
            return ["yolov5"], f"its {count} boxes are three for each cell of the grids"
        if box == _UNDECODED and columns.marks[4] in "so":
            return ["yolox"], "its boxes are not decoded"
        if _OBJECTNESS.match(columns.marks):
            return ["yolov5"] + ["yolox"] * (box == DECODED_YOLOX), "it has a column of objectness"
        if box in (_FROM_DISTANCES, CORNERS):
            return ["yolov8"], "its boxes come from distances to their sides, with no objectness"
        if per_cell == 1:
            return ["yolov8", "yolox"], f"its {count} boxes are one for each cell of the grids"
        return ["yolov5", "yolov8", "yolox"], ""

    def _unnamed(self) -> InputError:
        return InputError(
            f"Cannot tell what kind of detector gives {heads.listed(self.graph.outputs)}. "
            f"To say so, name its head with --head: {', '.join(heads.HEADS)}."
        )

    def _has_objectness(self, head: str, tables: list[Table], width: int) -> bool:
        if len(tables) == 1 or self.export or not heads.HEADS[head].has_objectness:
            return heads.HEADS[head].has_objectness
        if not self.request.classes:
            raise InputError(
                f"Cannot tell whether the scores {heads.listed([tables[1].tensor])} begin with "
                f"objectness. If they do, use --classes {width - 5}, or else --classes {width - 4}."
            )
        return self.request.classes == width - 5

    def _classes(self, head: str, columns: Columns, first: int, width: int) -> tuple[int, int]:
        """How many classes there are, and how many columns of scores, with any background."""
        room = width - first
        shown = len(_SCORES.findall(columns.marks[first:])[0])
        if self.export:
            classes = len(self.export.names)
        elif given := self.request.classes:
            is_softmax = self.request.activation == "softmax"
            if given + 1 == (shown or room * is_softmax):
                return given, given + 1
            if given < shown:
                raise InputError(f"The head has {shown} class scores, but --classes is {given}.")
            classes = given
        else:
            classes = shown or self._unshown_classes(head, room)
        if not 0 < classes <= room:
            raise InputError(
                f"A {head} head with {width} columns has room for {max(room, 0)} classes, not "
                f"{max(classes, 1)}. Correct --head, --classes or --box-axis."
            )
        return classes, classes

    def _unshown_classes(self, head: str, room: int) -> int:
        if self.prototypes and self.prototypes.count < room:
            if self.prototypes.count == _USUAL_PROTOTYPES:
                return room - _USUAL_PROTOTYPES
            fewer = room - self.prototypes.count
            other = f"{fewer} classes and the weights of {self.prototypes.count} masks"
        elif head == "yolov8" and room + 4 in _LOOKALIKES:
            fewer, other = _LOOKALIKES[room + 4]
        else:
            return room
        raise InputError(
            f"The head may have {room} classes, or {other}. "
            f"Say which with --classes {room} or --classes {fewer}."
        )

    def _with_the_rest(self, layout: YoloLayout, rest: int) -> YoloLayout:
        """Say what the `rest` of the columns are."""
        task, wanted = self.export and self.export.task, self.request.keypoints
        if rest == 0 and not wanted:
            return layout
        if task in (None, "segment") and not wanted and self.prototypes:
            if rest == self.prototypes.count:
                return replace(layout, prototypes=self.prototypes)
        elif task in (None, "obb") and not wanted and rest == 1:
            return replace(layout, has_angle=True)
        elif task in (None, "pose") and rest > 1:
            if wanted == 0:
                return layout
            if shape := self._keypoint_shape(rest, layout.columns.marks[-rest:]):
                return replace(layout, keypoint_shape=shape)
        raise InputError(
            f"With {layout.classes} classes, {heads.listed([layout.tables[-1].tensor])} has {rest} "
            "further columns, which are not the masks, keypoints or angle of a YOLO. "
            "Correct --head, --classes or --keypoints."
        )

    def _keypoint_shape(self, rest: int, marks: str) -> tuple[int, int] | None:
        shapes = [(rest // values, values) for values in (2, 3) if rest % values == 0]
        if self.export and self.export.keypoint_shape:
            shapes = [x for x in shapes if x == self.export.keypoint_shape]
        if self.request.keypoints:
            shapes = [x for x in shapes if x[0] == self.request.keypoints]
        if len(shapes) < 2:
            return shapes[0] if shapes else None
        if marks:  # A third value is a score, from a sigmoid.
            return shapes[marks[2] in "so"]
        raise InputError(
            f"The head may have {rest // 2} keypoints of x and y, or {rest // 3} that also have a "
            "score. Give their number as --keypoints."
        )


def _tables(graph: Graph) -> list[Tensor]:
    return [x for x in graph.outputs if len(x.shape) == 3 and x.shape[0] == 1 and all(x.shape)]


def _pair(graph: Graph, origins: Origins) -> list[Table]:
    """Boxes and scores, if they are two outputs."""
    pairs = [
        [Table(boxes, axes[0]), Table(scores, axes[1])]
        for boxes, scores in permutations(_tables(graph), 2)
        for axes in product((1, 2), repeat=2)
    ]
    pairs = [[x, y] for x, y in pairs if x.width == 4 and x.count == y.count > 4]
    if len({boxes.count for boxes, _ in pairs}) != 1:
        return []

    def likelihood(pair: list[Table]) -> tuple[bool, ...]:
        boxes, scores = pair
        is_named = bool(re.search("score|class|conf|logit", scores.tensor.name.lower()))
        return origins.is_activated(scores.tensor), is_named, boxes.box_axis == scores.box_axis

    return max(pairs, key=likelihood)


def _prototypes(graph: Graph) -> Prototypes | None:
    """An output that is a smaller picture of the same shape as the input, in either layout."""
    if not (image := heads.image_input(graph)):
        return None
    height, width = image[1]
    found = []
    for x, is_first in product(graph.outputs, (False, True)):
        if len(x.shape) == 4 and x.shape[0] == 1 and all(x.shape):
            rows, columns = x.shape[2:] if is_first else x.shape[1:3]
            if rows * width == columns * height and height % rows == 0:
                found.append(Prototypes(x, is_first))
    usual = heads.is_channels_first(graph)
    return max(found, key=lambda x: x.is_channels_first == usual, default=None)
