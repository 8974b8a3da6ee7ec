"""The tables that describe a library's models to its C code. `c/tables.h` explains each record."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lowlite import ir
from lowlite.export.c_text import quoted
from lowlite.ir.dimensions import Atom, Quotient, Symbol, symbols_in, terms_of
from lowlite.limits import MAX_RANK
from lowlite.runtime import artifact, team_layout
from lowlite.runtime.pool import ALIGNMENT
from lowlite.version import __version__

API_VERSION = "2.17.1"  # of TensorFlow Lite, for programs that check it
# TfLiteType counts these from 1.
TYPES = (
    "FLOAT32 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT16 FLOAT64 COMPLEX128 UINT64 "
    "RESOURCE VARIANT UINT32 UINT16 INT4 BFLOAT16 INT2 UINT4 FLOAT8_E4M3FN FLOAT8_E5M2"
)


class Port(NamedTuple):
    number: int
    name: str
    type: int
    element_bytes: int
    is_variable: bool
    signature: Sequence[int]
    scale_bits: Sequence[int]
    zero_points: Sequence[int]
    quantized_axis: int
    offset: int = 0


class Axis(NamedTuple):
    most: int
    place: int = -1


class Shape(NamedTuple):
    axes: Sequence[Axis]


class Binding(NamedTuple):
    is_data: bool
    offset: int


class Prediction(NamedTuple):
    """The sizes of a variant's inputs that vary, and those of its outputs."""

    given: tuple[Symbol, ...]
    reported: tuple[ir.Dimension, ...]


class Variant(NamedTuple):
    code: int
    bindings: Sequence[Binding]
    shapes: Sequence[Shape]
    failures: Sequence[str]
    given: int = 0
    reported: int = 0
    predict: Prediction | None = None


class Graph(NamedTuple):
    ports: Sequence[Port] = ()
    input_ports: int = 0
    inputs: Sequence[int] = ()
    outputs: Sequence[int] = ()
    variables: Sequence[int] = ()
    variants: Sequence[Variant] = ()


class Name(NamedTuple):
    name: str
    number: int


class Signature(NamedTuple):
    key: str
    graph: int
    inputs: Sequence[Name]
    outputs: Sequence[Name]


class State(NamedTuple):
    offset: int
    bytes: int
    initial: int
    is_zero: bool
    is_random: bool


class Model(NamedTuple):
    name: str
    fingerprint: int
    arena_bytes: int
    thread_bytes: int
    scratch: int
    uses_team: bool
    states: Sequence[State]
    graphs: Sequence[Graph]
    signatures: Sequence[Signature]
    main_signature: Signature


class Build(NamedTuple):
    needs: Sequence[str]
    share: int
    serve: int
    models: Sequence[Model]


def type_number(name: str) -> int:
    return TYPES.split().index(name) + 1


def counted(values: Sequence[int]) -> list[int]:
    """As a TfLiteIntArray lies in memory. No values make no array."""
    return [len(values), *values] if values else []


def fingerprint(content: bytes) -> int:
    """As `fingerprint_of` in `c/c_api.c`. It tells files apart, and is no defence against forgery.

    None is needed: a forged file would only select a model that the library already holds.
    """
    total, step = len(content), 2**20
    for start in range(0, len(content), step):
        piece = content[start : start + step]
        words = np.frombuffer(piece + bytes(-len(piece) % 8), "<u8")
        x = words + (np.arange(words.size, dtype=np.uint64) + start // 8) * 0x9E3779B97F4A7C15
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
        x = (x ^ x >> 27) * 0x94D049BB133111EB
        total += int((x ^ x >> 31).sum())
    return total % 2**64


def header(builds: Sequence[Build]) -> str:
    """The text of `models.h`."""
    graphs = [graph for build in builds for model in build.models for graph in model.graphs]
    variants = [variant for graph in graphs for variant in graph.variants]
    predictions = [*dict.fromkeys(x.predict for x in variants if x.predict)]
    constants = {
        "VERSION": f"{API_VERSION}+lowlite.{__version__}",
        "MODEL_NAMES": ", ".join(model.name for model in builds[0].models),
        "ALIGNMENT": ALIGNMENT,
        "MOST_AXES": MAX_RANK,
        "MOST_FIELDS": artifact.FIRST_BINDING + max(len(x.bindings) for x in variants),
        **{f"TABLE_{name}": value for name, value in _constants(artifact)},
        **{f"TEAM_{name}": value for name, value in _constants(team_layout)},
    }
    lines = [
        *(f"#define {name} {_initializer(value, [])}" for name, value in constants.items()),
        *(_function(number, prediction) for number, prediction in enumerate(predictions)),
        f"static const LIST(Build) BUILDS = {_initializer(builds, predictions)};",
    ]
    return "\n".join(lines) + "\n"


def _constants(module: object) -> Iterator[tuple[str, int]]:
    return ((name, value) for name, value in vars(module).items() if isinstance(value, int))


def _initializer(value: object, predictions: Sequence[Prediction]) -> str:
    match value:
        case str():
            return quoted(value)
        case int():
            return f"{value:d}{'u' * (value >= 2**63)}"
        case Prediction():
            return f"predict{predictions.index(value)}"
        case tuple() if hasattr(value, "_asdict"):
            fields = value._asdict().items()
            return f"{{{', '.join(f'.{k} = {_initializer(x, predictions)}' for k, x in fields)}}}"
        case [first, *_]:
            kind = "Text" if isinstance(first, str) else type(first).__name__
            items = ",\n".join(_initializer(x, predictions) for x in value)
            return f"{{{len(value)}, (const {kind}[]){{{items}}}}}"
    return "NULL" if value is None else "{0}"


def _function(number: int, prediction: Prediction) -> str:
    """A size that only a run reveals is 1 until then, as a converter declares it."""
    given = prediction.given

    def of_atom(atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return f"given[{given.index(atom)}]"
        name = "quotient" if isinstance(atom, Quotient) else "minimum"
        return f"{name}({', '.join(map(expression, atom.arguments))})"

    def expression(size: ir.Dimension) -> str:
        terms = terms_of(size).items()
        return " + ".join(" * ".join([f"{k}LL", *map(of_atom, atoms)]) for atoms, k in terms)

    sizes = (x if set(symbols_in(x)) <= set(given) else 1 for x in prediction.reported)
    body = "".join(f"    reported[{i}] = {expression(x)};\n" for i, x in enumerate(sizes))
    heading = f"static void predict{number}(const int32_t *given, int32_t *reported)"
    return f"{heading} {{\n    (void)given, (void)reported;\n{body}}}"
