"""What a model says, or shows, of the pictures that it was trained on."""

from dataclasses import dataclass

from lowlite.errors import ModelError
from lowlite.model import Graph, Model, Tensor, metadata, pictures
from lowlite.model.pictures import Framing, PixelRange
from lowlite.model.ultralytics import Export, read_export
from lowlite.tools.notes import note

# MoveNet's outputs: 17 keypoints of y, x and score, for one person, or for six with a box each.
_ONE_POSE, _SIX_POSES = (1, 1, 17, 3), (1, 6, 56)


@dataclass(frozen=True)
class Habits:
    framing: Framing
    pixels: PixelRange = pictures.SIGNED  # unless its metadata or its quantization says otherwise
    export: Export | None = None

    @classmethod
    def of(cls, model: Model) -> "Habits":
        try:
            export = read_export(model)
        except ModelError as error:
            note(f"{error} It is not used.")
            export = None
        try:
            framing = pictures.read_framing(metadata.read(model))
        except ModelError:  # which is noted where the descriptions are read
            framing = None
        if export:
            return cls(framing or pictures.ultralytics_framing(export), pictures.UNIT, export)
        usual = Framing("letterbox") if pose_output(model.graphs[0]) else Framing()
        return cls(framing or usual)


def pose_output(graph: Graph) -> Tensor | None:
    """That of MoveNet, which has no metadata to say so."""
    match graph.inputs, graph.outputs:
        case [Tensor(shape=[1, _, _, 3])], [output] if output.shape in (_ONE_POSE, _SIX_POSES):
            return output
    return None
