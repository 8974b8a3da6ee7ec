"""`lowlite exec`."""

from typing import Annotated

from typer import Argument


def execute(
    command: Annotated[
        list[str],
        Argument(metavar="COMMAND...", help="The program, and its arguments."),
    ],
) -> None:
    """Run an unchanged Python program on lowlite.

    In the program and its child processes, tflite_runtime, ai_edge_litert.interpreter and
    tf.lite.Interpreter are lowlite's, whether or not those packages are installed.

    Examples:
        lowlite exec python app.py --camera 0
        lowlite exec basic-pitch notes/ song.wav
    """
    from lowlite.tools.exec.launching import launch

    launch(command)
