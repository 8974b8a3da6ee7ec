"""From a model's outputs to classes, boxes, keypoints and masks, and drawings of them."""
