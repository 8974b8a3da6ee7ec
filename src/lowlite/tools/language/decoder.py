"""From a sequence of tokens to the next one's logits, computing only what the KV cache lacks."""

import math
import threading

import numpy as np

from lowlite.jit.loader import CompiledFile, loader_for
from lowlite.jit.session import Session
from lowlite.tools.language.bundle import DECODER, EMBEDDERS, Bundle
from lowlite.tools.language.signatures import Embedder, Signature, explaining_misfits, require

# A prefill of n tokens takes about as long as decoding n / 3, whether or not they are padding.
_MOST_PADDED = 3


class Decoder:
    def __init__(self, bundle: Bundle, threads: int, compiled: CompiledFile) -> None:
        def session(kind: str) -> Session:
            return Session(loader_for(bundle.source(kind), False, threads, compiled))

        self._session, self._window = session(DECODER), bundle.sliding_window
        with explaining_misfits(bundle.path):
            found = {x.key: x for x in self._session.outline.signatures}
            require("decode" in found, "it has no signature named 'decode'")
            decode = self._decode = Signature(self._session, found["decode"])
            prefills = [
                Signature(self._session, found[x]) for x in found if x.startswith("prefill")
            ]
            self._embedders = {
                role: Embedder(session(kind))
                for role, kind in EMBEDDERS.items()
                if decode.width(role)
            }
            self._require_agreement([decode, *prefills])
        self._prefills = sorted(prefills, key=lambda signature: signature.size)
        self._lock = threading.Lock()
        self._held: list[int] = []  # the tokens that the cache stands for
        self._run(decode, [0], 0)  # which compiles it, and creates the cache
        self._held = []

        cache = self._session.state.arrays.values()
        sizes, stated = {n for array in cache for n in array.shape}, bundle.metadata.max_num_tokens
        with explaining_misfits(bundle.path):
            require(any(sizes), "it has no KV cache that 'decode' takes and returns under one name")
        room = decode.width("mask") or (stated if stated in sizes else max(sizes))
        self.context = min(room, stated) if stated > 0 else room
        self.vocabulary = decode.logits().size
        # A ring buffer or a recurrent state cannot forget a token, so it must see no padding.
        # One that happens to have an axis of the context's length has fewer axes than the keys.
        rank = max(array.ndim for array in cache)
        self._recurrent = [x for x in cache if room not in x.shape or x.ndim < rank]
        self._can_rewind = not self._recurrent and decode.width("local_mask") in (0, room)

    def _require_agreement(self, signatures: list[Signature]) -> None:
        decode = self._decode
        require(decode.size == 1, "'decode' takes more than one token")
        has_logits = "logits" in decode.outputs and math.prod(decode.outputs["logits"].shape) > 0
        require(has_logits, "'decode' has no output named 'logits'")
        has_window = self._window > 0 or not decode.width("local_mask")
        require(has_window, "it has a local mask, but no bundle that gives the sliding window")
        widths = {role: embedder.width for role, embedder in self._embedders.items()}
        for x in signatures:
            require(
                x.inputs.keys() <= decode.inputs.keys(), f"{x.key!r} has inputs that 'decode' lacks"
            )
            for role in x.inputs.keys() & widths.keys():
                require(
                    x.width(role) == widths[role],
                    f"the {role} of {x.key!r} do not fit the embedder",
                )

    def logits(self, tokens: list[int]) -> np.ndarray:
        """Callers may take turns, since each names its whole sequence."""
        with self._lock:
            done, last = self._reusable(tokens[:-1]), len(tokens) - 1
            if not done:
                self._held = []  # first, in case of an interrupt
                for array in self._recurrent:
                    array.fill(0)
            while done <= last:
                signature = self._prefill_for(done, last - done) or self._decode
                end = done + 1 if signature is self._decode else min(done + signature.size, last)
                self._run(signature, tokens[:end], done)
                done = end
            return self._decode.logits().astype(np.float32)

    def _reusable(self, tokens: list[int]) -> int:
        """How many of them the cache has."""
        held = self._held
        if tokens[: len(held)] == held:
            return len(held)
        differing = (i for i, (a, b) in enumerate(zip(tokens, held, strict=False)) if a != b)
        return next(differing, len(tokens)) if self._can_rewind else 0

    def _prefill_for(self, start: int, count: int) -> Signature | None:
        """The largest that `count` tokens fill; or else the smallest, if it repays its padding."""
        fitting = [x for x in self._prefills if start + x.size <= self.context]
        if filled := [x for x in fitting if x.size <= count]:
            return filled[-1]
        if fitting and self._can_rewind and fitting[0].size <= _MOST_PADDED * count:
            return fitting[0]
        return None

    def _run(self, signature: Signature, tokens: list[int], start: int) -> None:
        # This stays true wherever an interrupt falls.
        self._held = tokens[:start] if start and self._can_rewind else []
        ring = self._decode.width("local_mask")
        signature.run(tokens[start:], start, self._embedders, self._window, ring)
        self._held = tokens
