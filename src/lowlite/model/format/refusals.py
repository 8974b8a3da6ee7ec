"""Why a file does not load. Only some of the reasons are damage."""

from lowlite.errors import ModelError


class LimitError(ModelError):
    """The model may be sound, but it passes one of `lowlite.limits`."""


class SchemaError(ModelError):
    """The model may be sound, but lowlite's schema does not say what it means."""


def located(problem: ModelError, graph: int, place: str) -> ModelError:
    return type(problem)(f"in {place}{f' of subgraph {graph}' if graph else ''}, {problem}")


def explained(problem: ModelError, name: str) -> ModelError:
    """The whole message for the file `name`, with what to do."""
    if isinstance(problem, LimitError):
        return ModelError(f"{name} is too large for lowlite: {problem}. Run it in LiteRT.")
    if isinstance(problem, SchemaError):
        return ModelError(
            f"{name} is in a format that this lowlite does not know: {problem}. "
            "Upgrade lowlite, or convert the model again."
        )
    return ModelError(
        f"{name} is damaged or cut short: {problem}. Download or convert the model again."
    )
