"""Arm's Ethos-U NPUs, as the Vela compiler sees them."""

from lowlite.delegates.targets.ethos.u55 import ethos_u55
from lowlite.delegates.targets.ethos.u85 import ethos_u85

# Vela has one set of constraints for the U55 and the U65.
ethos_u65 = ethos_u55.derive("ethos-u65", title="Ethos-U65")

__all__ = ["ethos_u55", "ethos_u65", "ethos_u85"]
