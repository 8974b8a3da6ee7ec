"""The other engines that lowlite is compared with."""

from importlib.util import find_spec

from lowlite.errors import InputError


def require_litert() -> None:
    if not find_spec("ai_edge_litert"):
        raise InputError(
            "Comparing needs LiteRT, which is lowlite's `litert` extra. Install it with "
            "`pip install ai-edge-litert`, or with `pip install '.[litert]'` in lowlite's folder."
        )
