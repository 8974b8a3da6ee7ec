"""Finding every operator that has no lowering, so that one error can name them all."""

from collections import defaultdict
from collections.abc import Iterable

from lowlite.errors import ModelError, UnsupportedError
from lowlite.lowering.operation import FLEX_PREFIX, LOWERINGS, OPTION_CHECKS, name_of, place_of
from lowlite.model import Model
from lowlite.model.annotated import is_annotated
from lowlite.model.calls import reachable
from lowlite.model.vendors import refuse_compiled

_MOST_PLACES_SHOWN = 20


def is_supported(model: Model, graph: int) -> bool:
    graphs = (model.graphs[number] for number in reachable(model, [graph], skips=is_annotated))
    return all(name_of(operator) in LOWERINGS for each in graphs for operator in each.operators)


def require_supported(model: Model, entries: Iterable[int]) -> None:
    """Look through the graphs `entries` and all that they call."""
    places: dict[str, list[str]] = defaultdict(list)
    for number in reachable(model, entries, skips=is_annotated):
        for index, operator in enumerate(model.graphs[number].operators):
            if name_of(operator) not in LOWERINGS:
                places[name_of(operator)].append(place_of(number, index))
            elif check := OPTION_CHECKS.get(name_of(operator)):
                try:
                    check(operator)
                except ModelError as error:
                    place = place_of(number, index)
                    raise ModelError(f"{place} ({name_of(operator)}): {error}") from None
    if not places:
        return
    refuse_compiled(model)
    lines = [f"  {_described(name)}: {_listed(nodes)}" for name, nodes in places.items()]
    if any(name.startswith(FLEX_PREFIX) for name in places):
        advice = "These Flex operators need TensorFlow: convert the model without SELECT_TF_OPS."
    else:
        advice = "Convert the model again without them, or run it in LiteRT."
    raise UnsupportedError("\n".join(["The model has unsupported operators.", *lines, advice]))


def _described(name: str) -> str:
    code = name.removeprefix("CUSTOM:")
    if code == name:
        return name
    return f"{'Flex' if name.startswith(FLEX_PREFIX) else 'custom'} operator {code!r}"


def _listed(places: list[str]) -> str:
    hidden = len(places) - _MOST_PLACES_SHOWN
    return ", ".join(places[:_MOST_PLACES_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")
