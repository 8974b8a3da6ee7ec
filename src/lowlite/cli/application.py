"""The list of commands."""

from typing import Annotated

from typer import Exit, Option, Typer

from lowlite.cli.bench import bench
from lowlite.cli.chat import chat
from lowlite.cli.check import check
from lowlite.cli.compile import compile
from lowlite.cli.diff import diff
from lowlite.cli.exec import execute
from lowlite.cli.export import export
from lowlite.cli.fix import fix
from lowlite.cli.help import Command, Group
from lowlite.cli.inspect import inspect
from lowlite.cli.nms import attach, fuse, nms, strip
from lowlite.cli.run import run
from lowlite.version import __version__


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"lowlite {__version__}")
        raise Exit


def lowlite(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Compile TensorFlow Lite (LiteRT) models to native code, and fit them to delegates.

    Examples:
        lowlite run yolo11n.tflite photo.jpg -o drawn.png
        lowlite check --help
    """


application = Typer(
    cls=Group,
    callback=lowlite,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in run, chat, bench, inspect, check, fix, diff, export, compile:
    application.command(cls=Command)(command)
# Everything from the program's name onwards is the program's.
application.command("exec", cls=Command, context_settings={"allow_interspersed_args": False})(
    execute
)

_nms = Typer(cls=Group, callback=nms, no_args_is_help=True)
for action in fuse, attach, strip:
    _nms.command(cls=Command)(action)
application.add_typer(_nms, name="nms")
