"""The delegate that users hold, and what it keeps for each interpreter that it is given to."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Collection
from ctypes import addressof, c_void_p, cast
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from lowlite.errors import UnsupportedError
from lowlite.jit.loader import Loader
from lowlite.jit.source import Source
from lowlite.litert import abi, host
from lowlite.litert.claims import Claim
from lowlite.litert.partition import Partition, trampoline
from lowlite.model import Graph, ModelSource
from lowlite.model.calls import entry_graphs

if TYPE_CHECKING:
    from lowlite.delegates import Target, report


def delegate(
    target: str | Target | None = None, *, model: ModelSource | None = None, exact: bool = False
) -> object:
    """A delegate for the `experimental_delegates` of LiteRT's own `Interpreter`.

    It runs as generated code all that lowlite can compile, and LiteRT keeps the rest. With a
    `target`, it takes only the partitions that `lowlite.check` reports for that target. With a
    `model`, it serves only that one, and need not find it among the interpreter's arguments.
    """
    if target is not None:
        from lowlite.delegates.targets import find_target

        target = find_target(target)
    if model is None:
        return _Delegate(target, exact)
    return _DelegateForModel(model, target, exact)


class _Delegate:
    """It holds nothing of any model, so it can serve many interpreters."""

    def __init__(self, target: Target | None, exact: bool) -> None:
        self._target, self._exact = target, exact

    def _get_native_delegate_pointer(self) -> int:
        """All that LiteRT asks of a delegate's object."""
        native, source, resolver = host.calling_host()
        exact = self._exact or resolver == "BUILTIN_REF"
        attachment = _Attachment(Source(source), exact, self._target, is_named=False)
        # This owns the attachment until the C++ interpreter is gone, which may be after exit hooks.
        weakref.finalize(native, attachment.release).atexit = False
        return addressof(attachment.delegate)


class _DelegateForModel:
    """Like any of LiteRT's delegates, it must live as long as the interpreters that use it."""

    def __init__(self, model: ModelSource, target: Target | None, exact: bool) -> None:
        self._model, self._target, self._exact = model, target, exact
        self._attachments: list[_Attachment] = []

    def _get_native_delegate_pointer(self) -> int:
        host.require_known("ai_edge_litert")
        attachment = _Attachment(Source(self._model), self._exact, self._target, is_named=True)
        self._attachments.append(attachment)
        return addressof(attachment.delegate)


class _Attachment:
    """LiteRT may undo its delegates on a resize and apply them again, so all this is reused."""

    def __init__(self, source: Source, exact: bool, target: Target | None, is_named: bool) -> None:
        self._source, self._exact, self._target = source, exact, target
        self._is_named = is_named  # by the user, who may have named another model
        self._model = source.parsed()
        self._loader: Loader | None = None
        self._unseen = list(range(len(self._model.graphs)))
        self._numbers: dict[int, int] = {}  # of graphs, by the address of their context
        self._claims: dict[tuple[int, ...], Claim] = {}  # by graph and the nodes offered
        self._applied: dict[int, Claim] = {}  # by the address of their context
        self._partitions: dict[tuple[Claim, tuple[int, ...]], Partition] = {}
        self._prepare = abi.PrepareNode(host.guarded(self._prepare_node))
        # Threads that miss the cache together each load a copy, and the cache keeps only one.
        self._trampoline = trampoline()
        # With no `init` or `free`, destroying an interpreter calls no Python, even at exit.
        self._kernel = abi.Registration(
            prepare=cast(self._prepare, c_void_p),
            invoke=self._trampoline.entry,
            custom_name=b"lowlite",
            version=1,
        )
        self.delegate = abi.Delegate(
            prepare=abi.Prepare(host.guarded(self._take_nodes)), flags=abi.ALLOW_DYNAMIC_TENSORS
        )

    def release(self) -> None:
        """The callbacks refer back to this object, so its memory would wait for the collector."""
        vars(self).clear()

    def _take_nodes(self, context: abi.Context, delegate: int) -> None:
        number = self._graph_of(context)
        offered = sorted(host.open_nodes(context).keys() & self._wanted(number))
        if not offered:
            return
        if (key := (number, *offered)) not in self._claims:
            threads = max(context.recommended_threads, 1)
            self._loader = self._loader or Loader(self._source, self._exact, threads)
            claim = Claim(self._loader, self._model, number)
            claim.take(offered, partial(host.preview, context), is_choosy=self._target is None)
            self._warn_of([claim.refused[index] for index in offered if index in claim.refused])
            self._claims[key] = claim
        claim = self._applied[addressof(context)] = self._claims[key]
        host.replace_nodes(context, claim.nodes, self._kernel, delegate)

    def _graph_of(self, context: abi.Context) -> int:
        """LiteRT offers the graphs in order, but may pass some over."""
        graphs = self._model.graphs
        while addressof(context) not in self._numbers:
            if not self._unseen:
                raise UnsupportedError(
                    "LiteRT's structures do not agree with the model's file. Either it is another "
                    "model, or this build of LiteRT has an unknown delegate interface."
                )
            if self._holds(context, graphs[number := self._unseen.pop(0)]):
                self._numbers[addressof(context)] = number
        return self._numbers[addressof(context)]

    def _holds(self, context: abi.Context, graph: Graph) -> bool:
        if not host.holds(context, graph):
            return False
        return not self._is_named or host.has_weights_of(context, graph)

    def _wanted(self, number: int) -> Collection[int]:
        """By default a called graph goes with its caller, since only that knows its shapes."""
        model = self._model
        if self._target:
            return [i for each in self._planned if each.subgraph == number for i in each.nodes]
        return range(len(model.graphs[number].operators)) if number in entry_graphs(model) else ()

    @cached_property
    def _planned(self) -> tuple[report.Partition, ...]:
        from lowlite.delegates import check

        assert self._target
        return check(self._model, self._target).partitions

    def _warn_of(self, reasons: list[str]) -> None:
        if self._target and reasons:
            heading = f"{self._target.name} would take these nodes, but LiteRT runs them here:"
            warnings.warn("\n  ".join([heading, *reasons]), stacklevel=1)

    def _prepare_node(self, context: abi.Context, node: Any) -> None:
        subset = abi.DelegateParams.from_address(node.contents.builtin_data)
        claim, nodes = self._applied[addressof(context)], (*abi.integers(subset.nodes),)
        if (claim, nodes) not in self._partitions:
            self._partitions[claim, nodes] = Partition(claim, nodes, abi.integers(subset.outputs))
        partition = self._partitions[claim, nodes]
        partition.prepare(context)
        node.contents.user_data = addressof(partition.call)
