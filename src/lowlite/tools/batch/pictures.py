"""A run's results, drawn on its photo."""

from collections.abc import Sequence
from pathlib import Path

from lowlite.tools.batch.job import Outputs, Predictor
from lowlite.tools.errors import FlagError
from lowlite.tools.media.inputs.feeds import Feed, is_image
from lowlite.tools.media.results import detections, keypoints
from lowlite.tools.media.results.drawing import open_photo, save_picture


def draw(
    predictor: Predictor, paths: Sequence[Path], feed: Feed, outputs: Outputs, destination: Path
) -> None:
    image, placement = open_photo(next(filter(is_image, paths))), feed.placement
    masks = (predictor.mask(*output, placement, is_wanted=True) for output in outputs.items())
    if predictor.detector:
        detections.draw(image, predictor.detections(outputs, placement), placement)
    elif predictor.pose_output:
        for index, pose in enumerate(predictor.poses(outputs, placement)):
            keypoints.draw(image, pose["keypoints"], index)
    elif mask := next(filter(None, masks), None):
        mask.draw(image)
    else:
        raise FlagError(
            f"There are no boxes, no keypoints and no mask to draw in {destination}. "
            f"Save the outputs as .npz or .csv. {predictor.why_no_detections}"
        )
    save_picture(image, destination)
