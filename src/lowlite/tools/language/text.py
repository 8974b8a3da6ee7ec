"""A bundle's conventions for text: how a conversation becomes tokens, and where an answer ends."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lowlite.errors import InputError
from lowlite.tools.language.bundle import Bundle, parsing
from lowlite.tools.language.template import render
from lowlite.tools.language.tokenizer import Tokenizer

Message = Mapping[str, str]

# Each role, and its name in a bundle's prompt affixes.
_ROLES = {"system": "system", "user": "user", "assistant": "model", "model": "model"}


def messages_of(prompt: str | Sequence[Message]) -> list[dict[str, str]]:
    given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(given, Sequence) or not given or not all(map(_is_message, given)):
        raise InputError(
            'A prompt is text, or a list of messages such as {"role": "user", "content": "Hi"}. '
            "The roles are system, user and assistant."
        )
    # Bytes that the terminal could not decode arrive as lone surrogates, which no tokenizer takes.
    return [
        {"role": x["role"], "content": x["content"].encode(errors="replace").decode()}
        for x in given
    ]


def _is_message(x: object) -> bool:
    return (
        isinstance(x, Mapping) and x.get("role") in [*_ROLES] and isinstance(x.get("content"), str)
    )


class Text:
    def __init__(self, bundle: Bundle, tokenizer: Tokenizer) -> None:
        self._path, self._metadata, self._tokenizer = bundle.path, bundle.metadata, tokenizer
        has_metadata = bundle.span("metadata") is not None
        with parsing(bundle.path, "start and stop tokens"):
            stops = [self._ids(token) for token in self._metadata.stop_tokens]
            self._start = self._ids(self._metadata.start_token) if has_metadata else tokenizer.start
            self.stop_ids = [ids[0] for ids in stops if len(ids) == 1] if stops else tokenizer.ends
            texts = {tokenizer.spell(ids) for ids in stops} - {""}
            self._names = {
                "bos_token": tokenizer.spell(self._start),
                "eos_token": tokenizer.spell(self.stop_ids[:1]),
            }
        # Exporters list "." + stop too, for a token that merges the two. That "." is the answer's.
        self._stop_texts = [x for x in texts if x[1:] not in texts]

    def _ids(self, token: Any) -> list[int]:
        """A stop text is often a turn's whole suffix, but the answer is over before its newline."""
        text = token.token_str.strip() or token.token_str
        return [*token.token_ids.ids] or self._tokenizer.encode(text)

    def tokens(self, messages: Sequence[Message]) -> list[int]:
        """Up to where the answer begins. A template may or may not write the start token itself."""
        if template := self._metadata.jinja_prompt_template:
            variables = {"messages": messages, "add_generation_prompt": True, **self._names}
            text = render(self._path, template, variables)
        else:
            affixes = self._metadata.prompt_templates
            turns = ((getattr(affixes, _ROLES[x["role"]]), x["content"]) for x in messages)
            text = (
                "".join(x.prefix + content + x.suffix for x, content in turns)
                + affixes.model.prefix
            )
        with parsing(self._path, "tokenizer"):
            ids = self._tokenizer.encode(text)
        return ids if ids[: len(self._start)] == self._start else self._start + ids

    def stream(self, tokens: Iterable[int]) -> Iterator[str]:
        """Holds back an unfinished character, and whatever may turn out to begin a stop text."""
        ids, text, shown = [], "", 0
        for token in tokens:
            ids.append(token)
            with parsing(self._path, "tokenizer"):
                text = self._tokenizer.decode(ids)
            if found := [at for x in self._stop_texts if (at := text.find(x, shown)) >= 0]:
                text = text[: min(found)]
                break
            end = len(text.rstrip("\N{REPLACEMENT CHARACTER}"))
            end = next((i for i in range(shown, end) if self._may_stop(text[i:end])), end)
            if end > shown:
                yield text[shown:end]
                shown = end
        if text[shown:]:
            yield text[shown:]

    def _may_stop(self, tail: str) -> bool:
        return any(stop.startswith(tail) for stop in self._stop_texts)
