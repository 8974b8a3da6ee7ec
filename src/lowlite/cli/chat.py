"""`lowlite chat`."""

import io
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from lowlite.cli.terminal import tell
from lowlite.errors import InputError
from lowlite.tools.reporting import printable

INTERRUPTED = 130

Messages = list[dict[str, str]]
Generate = Callable[[Messages], Iterator[str]]


def chat(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A .litertlm bundle, or the .tflite file of one.")
    ],
    prompt: Annotated[
        str | None,
        Argument(metavar="[PROMPT]", help="Answer this and exit. Default: read one on each line."),
    ] = None,
    system: Annotated[str | None, Option(metavar="TEXT", help="The system prompt.")] = None,
    max_tokens: Annotated[
        int | None, Option(metavar="N", min=1, help="End each answer after N tokens.")
    ] = None,
    temperature: Annotated[
        float | None,
        Option(metavar="T", min=0, max=1000, help="Sample at this temperature. Default: greedy."),
    ] = None,
    top_k: Annotated[
        int | None, Option(metavar="K", min=1, help="Sample from the K likeliest tokens.")
    ] = None,
    top_p: Annotated[
        float | None,
        Option(metavar="P", min=0, max=1, help="Sample from the likeliest tokens that sum to P."),
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="Make sampling repeatable.")
    ] = None,
    tokenizer: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="A tokenizer.json or SentencePiece model. Default: the bundle's."
        ),
    ] = None,
    threads: Annotated[
        int | None,
        Option(
            metavar="N", min=1, max=1024, help="The number of threads. Default: one for each core."
        ),
    ] = None,
) -> None:
    """Chat with a language model.

    Ctrl-C ends an answer. Ctrl-D, or Ctrl-C at the prompt, ends the chat.

    Examples:
        lowlite chat model.litertlm
        lowlite chat model.litertlm "Why is the sky blue?" --temperature 0.7 --seed 1
    """
    from lowlite.tools.language.model import LanguageModel

    if prompt is None and sys.stdin is None:
        raise InputError("Standard input is closed. Give the PROMPT as an argument.")
    generate = partial(
        LanguageModel(model, threads, tokenizer=tokenizer).generate,
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
    )
    messages = [] if system is None else [{"role": "system", "content": system}]
    if prompt is not None:
        if not _answer(generate, messages, prompt):
            raise Exit(INTERRUPTED)
        return
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")  # one stray byte must not end the conversation
    is_terminal = sys.stdin.isatty()
    for line in filter(str.strip, _typed_lines() if is_terminal else sys.stdin):
        try:
            _answer(generate, messages, line.rstrip("\r\n"))
        except InputError as error:
            if not is_terminal:
                raise
            tell("error", str(error))


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401, which gives `input` editing, history and long lines
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            yield input("> " if sys.stdout.isatty() else "")
    print(file=sys.stderr)


def _answer(generate: Generate, messages: Messages, prompt: str) -> bool:
    """Print it and add both to the messages. Tells whether it came to its end."""
    question, answer, is_whole = {"role": "user", "content": prompt}, "", False
    with suppress(KeyboardInterrupt):
        for piece in generate([*messages, question]):
            answer += piece
            print(_harmless(piece), end="", flush=True)
        is_whole = True
    print(flush=True)
    if answer or is_whole:  # a model would imitate an empty answer
        messages += [question, {"role": "assistant", "content": answer}]
    return is_whole


def _harmless(text: str) -> str:
    """Prose needs more than `printable` allows: lines, wide spaces, and the joiners of emoji."""
    encoding = sys.stdout.encoding or "utf-8"
    kept = (
        char
        if char in "\n\t\u200c\u200d" or unicodedata.category(char) in ("Zs", "Cn")
        else printable(char)
        for char in text
    )
    return "".join(kept).encode(encoding, "backslashreplace").decode(encoding)
