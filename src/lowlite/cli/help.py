"""The layout of `--help`."""

from typing import Any

from typer.core import TyperCommand, TyperGroup


class _WithExamples:
    """Moves the examples in a command's docstring to the end, and keeps each on one line."""

    def __init__(self, *arguments: Any, help: str, **options: Any) -> None:
        text, _, examples = help.partition("\n\nExamples:\n")
        self._examples = [line.strip() for line in examples.splitlines()]
        options["help"] = text
        super().__init__(*arguments, **options)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {line}\n" for line in self._examples))


class Group(_WithExamples, TyperGroup):
    pass


class Command(_WithExamples, TyperCommand):
    """Shows names and sentences, without Typer's braces, Python types and ranges."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = super().collect_usage_pieces(ctx)
        return [piece.replace("...}...", "...").strip("{}") for piece in pieces]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        parameters: list[Any] = self.get_params(ctx)
        for x in parameters:
            if x.param_type_name == "argument":
                sections["Arguments"].append((x.metavar, x.help or ""))
            else:
                flags, _ = x.get_help_record(ctx)
                sections["Options"].append((flags, x.help + " Required." * x.required))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)
