"""TensorFlow Lite for Microcontrollers, with its reference kernels.

It is a runtime and not a delegate: it has nothing to fall back on, so a model runs only if every
node is accepted.
"""

from lowlite.delegates.targets.micro.kernels import micro

__all__ = ["micro"]
