"""A run's results, drawn on its photo."""

from collections.abc import Sequence
from pathlib import Path

from lowlite.cli.errors import FlagError
from lowlite.cli.inputs import Feed, is_image
from lowlite.cli.running import detections, keypoints
from lowlite.cli.running.drawing import open_photo, save_picture
from lowlite.cli.running.job import Outputs, Runner


def draw(
    runner: Runner, paths: Sequence[Path], feed: Feed, outputs: Outputs, destination: Path
) -> None:
    image, placement = open_photo(next(filter(is_image, paths))), feed.placement
    masks = (runner.mask(*output, placement, is_wanted=True) for output in outputs.items())
    if runner.detector:
        detections.draw(image, runner.detections(outputs, placement), placement)
    elif runner.pose_output:
        for index, pose in enumerate(runner.poses(outputs, placement)):
            keypoints.draw(image, pose["keypoints"], index)
    elif mask := next(filter(None, masks), None):
        mask.draw(image)
    else:
        raise FlagError(
            f"There are no boxes, no keypoints and no mask to draw in {destination}. "
            f"Save the outputs as .npz or .csv. {runner.why_no_detections}"
        )
    save_picture(image, destination)
