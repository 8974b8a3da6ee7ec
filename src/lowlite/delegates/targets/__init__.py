"""The delegates that lowlite knows. Each one's rules are imported when it is first asked for."""

import importlib

from lowlite.delegates.rules import Target, either
from lowlite.errors import InputError

# The module and the variable that hold each target.
TARGETS = {
    "hexagon": ("hexagon", "hexagon"),
    "hexagon-2026": ("hexagon", "hexagon_2026"),
    "armnn": ("armnn", "armnn"),
    "ynnpack": ("ynnpack", "ynnpack"),
    "xnnpack": ("xnnpack", "xnnpack"),
    "gpu": ("gpu", "gpu"),
    "ethos-u55": ("ethos", "ethos_u55"),
    "ethos-u65": ("ethos", "ethos_u65"),
    "ethos-u85": ("ethos", "ethos_u85"),
    "tflite-micro": ("micro", "micro"),
}


def find_target(target: str | Target) -> Target:
    if isinstance(target, Target):
        return target
    if target not in TARGETS:
        raise InputError(f"There is no target {target!r}. Choose {either(TARGETS)}.")
    module, variable = TARGETS[target]
    found: Target = getattr(importlib.import_module(f"{__name__}.{module}"), variable)
    return found
