"""`lowlite diff`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from lowlite.cli.options import Exact, Json, Mean, ModelFile, Rate, Std
from lowlite.cli.terminal import (
    show_json,
    show_line,
    show_table,
)
from lowlite.tools.reporting import Report, counted

_NAME_WIDTH = 40


def diff(
    model: ModelFile,
    other: Annotated[
        Path | None,
        Argument(metavar="OTHER", help="Another version of the model, such as the quantized one."),
    ] = None,
    inputs: Annotated[
        list[Path] | None,
        Option(
            "--input", "-i", metavar="FILE", help="A file for each input. Default: random values."
        ),
    ] = None,
    delegate: Annotated[
        str | None,
        Option(metavar="LIB", help="Compare LiteRT with and without this delegate library."),
    ] = None,
    delegate_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Pass this option to the delegate.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(metavar="T", help="The relative error that a layer may add.")
    ] = None,
    mean: Mean = None,
    std: Std = None,
    rate: Rate = None,
    exact: Exact = False,
    json: Json = False,
) -> None:
    """Find the first layer where two engines, or two models, differ.

    With one model and no delegate, compare lowlite with LiteRT. Exit with 1 if they differ.

    Examples:
        lowlite diff model.tflite
        lowlite diff float.tflite quantized.tflite --input photo.jpg
    """
    from lowlite.tools.diff import verdict
    from lowlite.tools.diff.runtimes import DelegateLibrary
    from lowlite.tools.media.inputs.feeds import Preparation

    report = verdict.diff(
        model,
        other,
        files=inputs or [],
        preparation=Preparation.from_flags(mean, std, rate),
        delegate=DelegateLibrary.from_flags(delegate, delegate_option or []),
        tolerance=tolerance,
        exact=exact,
    )
    (show_json if json else show)(report)
    if report["first"]:
        raise Exit(1)


def show(report: Report) -> None:
    reference, other = report["sides"]
    show_line(f"{other} against {reference}", "bold")
    numbers = ["Added", "Inherited", "Total", "Largest added"]
    rows = [
        (
            "*" * x["parts"],
            x["node"],
            x["op"],
            *(_share(x[name]) for name in ("added", "inherited", "total")),
            _amount(x["largest"]),
            x["tensor"] if len(x["tensor"]) <= _NAME_WIDTH else f"...{x['tensor'][-_NAME_WIDTH:]}",
        )
        for x in report["layers"]
    ]
    show_table(["", "Node", "Operator", *numbers, "Tensor"], rows, right=["Node", *numbers])
    ends = [(x["name"], _share(x["total"]), _amount(x["largest"])) for x in report["outputs"]]
    show_table(["Output", "Total", "Largest"], ends, right=["Total", "Largest"])
    show_line()
    if unmatched := report["unmatched"]:
        kinds = ", ".join(dict.fromkeys(layer["op"] for layer in unmatched))
        show_line(
            f"Without a match: {counted(len(unmatched), 'layer')} ({kinds}). "
            "The error of such a layer is counted in the next one."
        )
    _show_verdict(report)


def _show_verdict(report: Report) -> None:
    first, errors = report["first"], [x["total"] for x in report["outputs"]]
    worst = _share(None if None in errors else max(errors, default=0))
    is_marked = any(x["parts"] for x in report["layers"])
    if first:
        place = "node {node} ({op}), which writes {tensor!r}".format_map(first)
        show_line(f"They first differ at {place}.", "bold")
    elif is_marked:
        show_line(
            "They agree: the marked layers differ only when made outputs of the model.", "bold"
        )
    else:
        show_line("They agree: no layer adds more than its tolerance.", "bold")
    show_line(f"When the models run unmodified, the largest error of an output is {worst}.")
    if is_fused := first and first["only_when_fused"]:
        show_line("This layer is correct alone. It differs when it runs with those before it.")
    if is_fused or (is_marked and not first):
        for name in report["changed_by_tapping"]:
            show_line(f"Reading each layer changes {name}'s outputs. Suspect its operator fusion.")


def _share(error: float | None) -> str:
    if not error:
        return _amount(error)
    return f"{error:.2%}" if 1e-4 <= error < 100 else f"{error:.0e}"


def _amount(error: float | None) -> str:
    return "not finite" if error is None else f"{error:.3g}"
