"""`lowlite.LanguageModel`."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Integral

import numpy as np

from lowlite.errors import InputError
from lowlite.jit.loader import CompiledFile
from lowlite.system.cpu import core_count
from lowlite.tools.language.bundle import Bundle, Path
from lowlite.tools.language.decoder import Decoder
from lowlite.tools.language.sampling import Sampler, require_number
from lowlite.tools.language.text import Message, Text, messages_of
from lowlite.tools.language.tokenizer import load_tokenizer, tokenizer_file
from lowlite.tools.notes import note


class LanguageModel:
    """A `.litertlm` bundle, or a `.tflite` file with `prefill` and `decode` signatures.

    It uses every core unless `threads` says otherwise. `tokenizer` names a `tokenizer.json` or a
    SentencePiece model, and `compiled` a file that `lowlite compile` wrote.

    A call computes only what follows the tokens that it shares with the call before.
    """

    def __init__(
        self,
        model: Path,
        threads: int | None = None,
        *,
        tokenizer: Path | None = None,
        compiled: CompiledFile = None,
    ) -> None:
        require_number("threads", threads, Integral, 1)
        bundle = self._bundle = Bundle(model)
        self._tokenizer = bundle.tokenizer() if tokenizer is None else tokenizer_file(tokenizer)
        self._decoder = Decoder(bundle, threads or core_count(), compiled)
        suppressed = bundle.metadata.suppress_tokens.ids
        self._suppressed = [n for n in suppressed if 0 <= n < self._decoder.vocabulary]
        bundle.note_unsupported()

    @property
    def context_length(self) -> int:
        """The most tokens that the model can read."""
        return self._decoder.context

    @cached_property
    def _text(self) -> Text:
        if not self._tokenizer:
            raise InputError(
                f"{self._bundle.path} has no tokenizer. Name a tokenizer.json or a SentencePiece "
                "model with --tokenizer, or as `tokenizer` in Python."
            )
        return Text(self._bundle, load_tokenizer(self._tokenizer))

    def generate(
        self,
        prompt: str | Sequence[Message],
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """The answer to a user's text, or to messages that have a "role" and a "content"."""
        ids = self._text.tokens(messages_of(prompt))
        sampler = Sampler(temperature, top_k, top_p, seed)
        return self._text.stream(self._start(ids, max_tokens, self._text.stop_ids, sampler))

    def generate_tokens(
        self,
        tokens: Iterable[int],
        max_tokens: int | None = None,
        stop: Iterable[int] | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[int]:
        """The ids that follow `tokens`, until one of `stop`. By default those are the bundle's."""
        if stop is None and self._tokenizer:
            stop = self._text.stop_ids
        elif stop is None:
            listed = (x.token_ids.ids for x in self._bundle.metadata.stop_tokens)
            stop = [ids[0] for ids in listed if len(ids) == 1]
        sampler = Sampler(temperature, top_k, top_p, seed)
        return self._start(_ids("tokens", tokens), max_tokens, _ids("stop", stop), sampler)

    def _start(
        self, tokens: list[int], max_tokens: int | None, stop: Collection[int], sampler: Sampler
    ) -> Iterator[int]:
        """Bad arguments fail the call itself, and not the first `next`."""
        require_number("max_tokens", max_tokens, Integral, 0)
        if not tokens:
            raise InputError("The prompt is empty. It needs at least one token.")
        if len(tokens) > self.context_length:
            raise InputError(
                f"The prompt has {len(tokens)} tokens, but the model's context holds "
                f"{self.context_length}. Shorten it, or export the model with a longer cache."
            )
        for token in min(tokens), max(tokens):
            require_number(
                "A token of this model", token, Integral, 0, self._decoder.vocabulary - 1
            )
        return self._generate(tokens, max_tokens, stop, sampler)

    def _generate(
        self, tokens: list[int], max_tokens: int | None, stop: Collection[int], sampler: Sampler
    ) -> Iterator[int]:
        end = None if max_tokens is None else len(tokens) + max_tokens
        while len(tokens) != end:
            if len(tokens) > self.context_length:
                note(f"The answer stops here: the context of {self.context_length} tokens is full.")
                return
            token = sampler.choose(self._decoder.logits(tokens), self._suppressed)
            if token in stop:
                return
            tokens.append(token)
            yield token


def _ids(name: str, values: Iterable[int]) -> list[int]:
    if np.iterable(values) and not isinstance(values, str | bytes):
        values = list(values)
        if all(isinstance(x, Integral) for x in values):
            return [int(x) for x in values]
    raise InputError(f"{name} must be a list of token ids.")
