"""Whether the results that an earlier release stored for a job are still the right ones.

A resumed run must not mix two ways of reading one model, such as stretched photos and letterboxed
ones. So a change to what `run` does by default gives the jobs that it affects a new revision.
"""

from lowlite.model import Tensor, pictures
from lowlite.model.description import Description
from lowlite.tools.batch.job import Predictor
from lowlite.tools.media.inputs.habits import Habits
from lowlite.tools.media.inputs.images import Normalization, layout_of
from lowlite.tools.media.results.labels import by_preference


def revision_of(predictor: Predictor) -> int:
    """1 for a model that is fed and read as lowlite 0.1.0 did, and otherwise 2."""
    is_changed = (
        predictor.is_completed
        or predictor.habits != Habits(pictures.Framing())
        or any(map(_says_more, predictor.descriptions.values()))
        or any(_has_other_pixels(predictor, x) for x in predictor.graph.inputs)
    )
    return 2 if is_changed else 1


def _says_more(description: Description) -> bool:
    """0.1.0 ignored score calibration and channels, and took the first list of labels."""
    files = description.label_files
    is_reordered = by_preference(files, None)[:1] != list(files[:1])
    return bool(description.calibration) or description.channels > 1 or is_reordered


def _has_other_pixels(predictor: Predictor, image: Tensor) -> bool:
    """Without flags or metadata, 0.1.0 gave either the pixels themselves or -1 to 1."""
    if predictor.job.preparation.normalization or not layout_of(image):
        return False
    described = predictor.descriptions.get(image, Description())
    if described.mean and image.type != "UINT8":
        return False
    guess, _ = Normalization.without_metadata(predictor.graph, image, predictor.habits)
    return guess not in (None, Normalization(pictures.SIGNED.mean, pictures.SIGNED.std))
