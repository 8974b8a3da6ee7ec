"""Rendering a chat template, which is an untrusted program.

Jinja's sandbox keeps it from Python's objects, but not from looping or allocating. So it runs in a
process of its own, with limits. Run as a module, this is that process.
"""

import json
import subprocess
import sys
import time
from typing import Any, NoReturn

from lowlite.errors import ModelError, UnsupportedError
from lowlite.limits import MAX_TEMPLATE_BYTES, MAX_TEMPLATE_CHARACTERS, MAX_TEMPLATE_SECONDS


def render(name: str, template: str, variables: dict[str, Any]) -> str:
    """`name` is the file that the template is from."""
    if getattr(sys, "frozen", False):  # the executable is then the application itself
        raise UnsupportedError("A frozen application cannot render chat templates. Pass token ids.")
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps([template, variables]).encode(),
            capture_output=True,
            timeout=MAX_TEMPLATE_SECONDS,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except subprocess.TimeoutExpired:
        problem = f"it ran for more than {MAX_TEMPLATE_SECONDS} seconds"
    else:
        if not child.returncode:
            return child.stdout.decode()
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        problem = last_words or f"it stopped with status {child.returncode}"
    raise ModelError(f"The chat template of {name} failed: {problem.rstrip('.')}.")


def _rendered(template: str, variables: dict[str, Any], most: int) -> str:
    """With the settings and functions that Hugging Face gives a template."""
    from jinja2.ext import Extension, loopcontrols
    from jinja2.nodes import Node
    from jinja2.parser import Parser
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Generation(Extension):
        """A block that marks the assistant's words for training. It writes just its body."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Parser) -> list[Node]:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    def to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, Generation]
    )
    environment.globals.update(raise_exception=refuse, strftime_now=time.strftime)
    environment.filters["tojson"] = to_json
    text = ""
    for piece in environment.from_string(template).generate(variables):
        if len(text := text + piece) > most:
            refuse(f"it wrote more than {most:,} characters")
    return text


def _serve() -> None:
    import faulthandler

    from lowlite.system.processes import limit_memory

    faulthandler.dump_traceback_later(2 * MAX_TEMPLATE_SECONDS, exit=True)  # if the parent is gone
    limit_memory(MAX_TEMPLATE_BYTES)
    try:
        template, variables = json.loads(request := sys.stdin.buffer.read())
        text = _rendered(template, variables, len(request) + MAX_TEMPLATE_CHARACTERS)
        sys.stdout.buffer.write(text.encode())
    except MemoryError:
        sys.exit(f"it needed more than {MAX_TEMPLATE_BYTES >> 20} MiB")
    except Exception as error:
        sys.exit(" ".join(str(error)[:300].split()) or type(error).__name__)


if __name__ == "__main__":
    _serve()
