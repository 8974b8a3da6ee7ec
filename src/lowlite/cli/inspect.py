"""`lowlite inspect`."""

from typing import Annotated

from typer import Option

from lowlite.cli.options import Json, ModelOrBundle
from lowlite.cli.terminal import (
    show_json,
    show_line,
    show_table,
    size,
)
from lowlite.tools.reporting import Report, counted, format_type, printable


def inspect(
    model: ModelOrBundle,
    ir: Annotated[bool, Option("--ir", help="Show the primitive program.")] = False,
    after: Annotated[
        str | None,
        Option(metavar="PASS", help="Show the program after a compiler pass, or its `schedule`."),
    ] = None,
    json: Json = False,
) -> None:
    """Show a model's inputs, outputs, operators and metadata.

    Examples:
        lowlite inspect model.tflite
    """
    from lowlite.tools import inspect as tool

    (show_json if json else show)(tool.inspect(model, ir=ir, after=after))


def show(report: Report) -> None:
    if "ir" in report:
        for line in report["ir"].split("\n"):
            print(printable(line))
        return
    if "bundle" in report:
        _show_bundle(report["bundle"])
    operators = report["operators"]
    show_line(
        f"{size(report['bytes'])}, {counted(sum(x['count'] for x in operators), 'node')} in "
        f"{counted(report['subgraphs'], 'subgraph')}. {report['description']}".rstrip()
    )
    for title, entries in ("Input", report["inputs"]), ("Output", report["outputs"]):
        show_table([title, "Type", "Quantization"], map(_tensor_row, entries))
    show_table(
        ["Operator", "Nodes", "Supported"],
        [(x["name"], x["count"], "yes" if x["supported"] else "NO") for x in operators],
        right=["Nodes"],
    )
    show_table(
        ["Constants", "Quantization", "Count", "Size"],
        [
            (
                x["type"] + " sparse" * x["sparse"],
                x["quantization"] or "none",
                x["count"],
                size(x["bytes"]),
            )
            for x in report["constants"]
        ],
        right=["Count", "Size"],
    )
    show_table(
        ["Signature", "Role", "Name", "Type"],
        [
            (signature["name"], role, *_tensor_row(entry)[:2])
            for signature in report["signatures"]
            for role in ("input", "output")
            for entry in signature[f"{role}s"]
        ],
    )
    for title, entries in ("Metadata", report["metadata"]), ("Attached file", report["files"]):
        show_table([title, "Size"], [(x["name"], size(x["bytes"])) for x in entries], ["Size"])
    if compiled := report["compiled"]:
        show_line()
        show_line(
            f"The file was compiled for {compiled['device']} by {compiled['compiler']}.", "bold"
        )
        show_line(f"To run, check or export the model, use {compiled['use']}.")
    elif missing := [x["name"] for x in operators if not x["supported"]]:
        show_line()
        show_line(f"lowlite does not support {', '.join(missing)}.", "bold")


def _show_bundle(bundle: Report) -> None:
    context, template = bundle["max_tokens"] or "not stated", bundle["template"] or "none"
    show_line(f"A language model's bundle. Context length: {context}. Chat template: {template}.")
    rows = [
        (x["kind"], size(x["bytes"]), "yes" if x["supported"] else "NO") for x in bundle["sections"]
    ]
    show_table(["Section", "Size", "Supported"], rows, right=["Size"])
    show_line()
    show_line("The rest describes its prefill_decode model.")


def _tensor_row(entry: Report) -> tuple[str, str, str]:
    match entry["quantization"]:
        case {"scales": [scale], "zero_points": [zero_point]}:
            quantization = f"scale {scale:.6g}, zero point {zero_point}"
        case {"scales": scales, "axis": axis}:
            quantization = f"{len(scales)} scales along axis {axis}"
        case _:
            quantization = "none"
    type = format_type(entry["type"], entry["shape_signature"])
    return entry["name"], type, quantization
