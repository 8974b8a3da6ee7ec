"""Filling the inputs of a decoder's signatures, which go by the names that LiteRT-LM knows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from lowlite.errors import UnsupportedError
from lowlite.jit.outline import Port, SignatureOutline
from lowlite.jit.session import Runner, Session
from lowlite.tools.language.bundle import EMBEDDERS
from lowlite.tools.reporting import format_type

_ROLES = {
    **dict.fromkeys(["tokens", "token_ids"], "tokens"),
    **dict.fromkeys(["input_pos", "positions"], "positions"),
    **dict.fromkeys(["mask", "attn_mask", "mask_global"], "mask"),
    **dict.fromkeys(["local_mask", "mask_local", "attn_mask_local"], "local_mask"),
    **{name: name for name in (*EMBEDDERS, "param_tensor")},
}


class _MisfitError(Exception):
    """Why the model is not a decoder that lowlite can drive."""


def require(holds: object, reason: str) -> None:
    if not holds:
        raise _MisfitError(reason)


@contextmanager
def explaining_misfits(path: str) -> Iterator[None]:
    try:
        yield
    except _MisfitError as error:
        raise UnsupportedError(
            f"{path} is not a language model that lowlite can run: {error}. "
            "Export it with litert-torch, with fixed shapes and a batch of one."
        ) from None


def compiled(session: Session, runner: Runner) -> Runner:
    """The parsed model is as large as the weights, so it goes once it has been compiled."""
    if not runner.is_allocated:
        runner.allocate()
        session.source.release()
    return runner


class Embedder:
    """Looks up one token at a time, with the smallest of its model's graphs."""

    def __init__(self, session: Session) -> None:
        self._session, graphs = session, session.outline.entries
        is_lookup = all(len(x.inputs) == len(x.outputs) == 1 for x in graphs.values())
        require(is_lookup, "its embedder does not have one input and one output")
        ids = {number: x.ports[x.inputs[0]] for number, x in graphs.items()}
        graph = min(ids, key=lambda number: math.prod(ids[number].shape))
        self._runner = compiled(session, session.runner(graph))
        self._ids, self._rows = ids[graph], self._runner.port(graphs[graph].outputs[0])
        self.width = math.prod(self._rows.shape) // max(1, math.prod(self._ids.shape))

    def __call__(self, token: int) -> np.ndarray:
        self._runner.array(self._ids)[...] = token
        self._runner.run()
        return self._runner.array(self._rows).reshape(-1)[: self.width]


class Signature:
    """`decode`, or a `prefill`. It takes `size` tokens, and is compiled when it first runs."""

    def __init__(self, session: Session, outline: SignatureOutline) -> None:
        self._session, self._runner, self.key = session, session.runner(outline.graph), outline.key
        for name in outline.inputs:
            require(name in _ROLES, f"{self.key!r} has the unknown input {name!r}")
        self.inputs = {_ROLES[name]: self._runner.port(x) for name, x in outline.inputs.items()}
        self.outputs = {name: self._runner.port(x) for name, x in outline.outputs.items()}
        require("positions" in self.inputs, f"{self.key!r} takes no positions")
        require(self.inputs.keys() & {"tokens", "embeddings"}, f"{self.key!r} takes no tokens")
        self.size = math.prod(self.inputs["positions"].shape)
        for role, port in self.inputs.items():
            shape = port.shape_signature or port.shape
            fits = self.size and min(shape, default=1) > 0 and self._fits(role, port)
            require(fits, f"{self.key!r} takes its {role} as {format_type(port.held_as, shape)}")

    def _fits(self, role: str, port: Port) -> bool:
        """Whether it is for one sequence, of `size` tokens."""
        count = math.prod(port.shape)
        if role.endswith("mask"):
            return port.dtype.kind in "bf" and count == self.size * (port.shape or (0,))[-1]
        if role == "param_tensor":
            return count >= 3
        return count == self.size if role == "tokens" else count % self.size == 0

    def width(self, role: str) -> int:
        """Its elements for each token, or 0 if there is no such input."""
        return math.prod(self.inputs[role].shape) // self.size if role in self.inputs else 0

    def run(
        self,
        tokens: Sequence[int],
        start: int,
        embedders: Mapping[str, Embedder],
        window: int,
        ring: int,
    ) -> None:
        """Tokens fewer than `size` are padded. That writes cache positions which are not in use."""
        runner, end = compiled(self._session, self._runner), start + len(tokens)
        positions = np.arange(start, start + self.size, dtype=np.int32)
        # A row of padding sees just the first key: attention then skips the rest, and stays finite.
        queries = np.where(positions < end, positions, 0)[:, None]
        for role, port in self.inputs.items():
            flat = runner.array(port).reshape(-1)
            if role == "tokens":
                flat[:] = [*tokens, *[0] * (self.size - len(tokens))]
            elif role == "positions":
                flat[:] = positions
            elif role == "param_tensor":
                flat[:3] = start, end, end
            elif role == "mask":
                _fill_mask(flat, np.arange(port.shape[-1], dtype=np.int32) <= queries)
            elif role == "local_mask":
                keys = _held_positions(port.shape[-1], ring, positions)
                _fill_mask(flat, (keys >= 0) & (keys <= queries) & (keys > queries - window))
            else:
                for row, token in zip(flat.reshape(self.size, -1), tokens, strict=False):
                    row[:] = embedders[role](token)
        runner.run()

    def logits(self) -> np.ndarray:
        return self._runner.array(self.outputs["logits"]).reshape(-1)


def _held_positions(columns: int, ring: int, positions: np.ndarray) -> np.ndarray:
    """The position of each key of a local layer, whose cache holds position p at p % ring.

    A mask that is wider than the ring is for the ring as it was before, and then for the new keys.
    """
    is_before = columns == ring + len(positions)
    last = positions[0] - 1 if is_before else positions[-1]
    held = last - (last - np.arange(ring if is_before else columns)) % ring
    return np.concatenate([held, positions]) if is_before else held


def _fill_mask(flat: np.ndarray, is_visible: np.ndarray) -> None:
    if flat.dtype.kind == "b":
        flat[:] = is_visible.reshape(-1)
    else:
        flat.fill(0.7 * np.finfo(flat.dtype).min)  # as LiteRT-LM does, with room to add a score
        flat[is_visible.reshape(-1)] = 0
