"""Which file, or which array in a file, goes to which of a model's inputs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from lowlite.errors import InputError, ModelError
from lowlite.model import Model, Tensor
from lowlite.model.description import Description, read_descriptions
from lowlite.tools import tensors
from lowlite.tools.errors import FlagError
from lowlite.tools.media.inputs.arrays import ARRAY_SUFFIXES, fit_array, read_arrays
from lowlite.tools.media.inputs.framing import Placement
from lowlite.tools.media.inputs.habits import Habits
from lowlite.tools.media.inputs.images import Normalization, read_image
from lowlite.tools.notes import note
from lowlite.tools.reporting import counted

# libsndfile's formats. It tells them apart by their content.
_SOUND_SUFFIXES = (
    ".8svx .aif .aifc .aiff .au .avr .bwf .caf .flac .htk .iff .ircam .mat4 .mat5 .mp1 .mp2 .mp3 "
    ".mpc2k .nist .oga .ogg .opus .paf .pvf .rf64 .sd2 .sds .sf .snd .sph .svx .voc .w64 .wav "
    ".wave .wavex .wve .xi"
)
OTHER_SUFFIXES = (*ARRAY_SUFFIXES, *_SOUND_SUFFIXES.split())  # than those of images
_DEFAULT_RATE, _HIGHEST_RATE = 16_000, 768_000


@dataclass(frozen=True)
class Preparation:
    """The flags that take the place of what a model's metadata says."""

    normalization: Normalization | None
    rate: int | None
    resize: str | None = None

    @classmethod
    def from_flags(
        cls, mean: str | None, std: str | None, rate: int | None, resize: str | None = None
    ) -> "Preparation":
        return cls(Normalization.from_flags(mean, std), rate, resize)


@dataclass(frozen=True)
class Feed:
    """An array for each input, and for sound, the seconds that they cover."""

    sources: list[np.ndarray | Callable[[], np.ndarray]]  # Sound is decoded when its turn comes.
    start: float = 0.0
    end: float = 0.0
    placement: Placement = field(default_factory=Placement)  # of the first photo
    # At what the model does not say, each with the flag that corrects it.
    guesses: Sequence[str] = ()

    @property
    def is_sound(self) -> bool:
        return self.end > 0

    @property
    def arrays(self) -> list[np.ndarray]:
        return [source() if callable(source) else source for source in self.sources]


def is_image(path: Path) -> bool:
    return path.suffix.lower() not in OTHER_SUFFIXES


def descriptions_of(model: Model) -> dict[Tensor, Description]:
    """A model runs without its metadata, so damage there is worth only a note."""
    try:
        return read_descriptions(model)
    except ModelError:
        note("The model's TFLITE_METADATA is damaged, and is not used.")
        return {}


def read_inputs(
    model: Model,
    paths: Sequence[Path],
    preparation: Preparation,
    descriptions: dict[Tensor, Description],
    habits: Habits | None = None,
) -> list[Feed]:
    """One feed, or one for each window of a long sound."""
    inputs = model.graphs[0].inputs
    if preparation.normalization and not any(map(is_image, paths)):
        raise InputError(f"--mean and --std need an image, but none was given{_among(paths)}.")
    if preparation.resize and not any(map(is_image, paths)):
        raise InputError(f"--resize needs an image, but none was given{_among(paths)}.")
    habits = habits or Habits.of(model)
    framing = replace(habits.framing, resize=preparation.resize or habits.framing.resize)
    values, files = _assign(model, paths)
    placements, guesses = [], []
    sounds = {}
    ends = np.zeros(1)
    for tensor, path in files.items():
        described = descriptions.get(tensor, Description())
        if is_image(path):
            normalization = preparation.normalization or Normalization.from_metadata(
                described, tensor
            )
            if not normalization:
                graph = model.graphs[0]
                normalization, guess = Normalization.without_metadata(graph, tensor, habits)
                guesses += [guess] if guess else []
            size = habits.export.size if habits.export else None
            values[tensor], placement = read_image(path, tensor, normalization, framing, size)
            placements.append(placement)
            continue
        from lowlite.tools.media.inputs.audio import Sound  # which loads a shared library

        rate = preparation.rate or described.sample_rate or _DEFAULT_RATE
        if rate > _HIGHEST_RATE:
            raise FlagError(f"The model's metadata asks for {rate} Hz. Correct it with --rate.")
        sounds[tensor] = Sound(path, tensor, rate, described.channels or 1)
        ends = sounds[tensor].ends
        if not (preparation.rate or described.sample_rate):
            guesses.append(f"The model is assumed to expect {rate} Hz. If not, set --rate.")
    for guess in (guesses := list(dict.fromkeys(guesses))):
        note(guess)
    if len({len(sound.ends) for sound in sounds.values()}) > 1:
        raise InputError(f"The sounds{_among(paths)} must have the same length.")
    return [
        Feed(
            [partial(sounds[x].window, window) if x in sounds else values[x] for x in inputs],
            start,
            end,
            placements[0] if placements else Placement(),
            guesses,
        )
        for window, (start, end) in enumerate(pairwise([0.0, *ends.tolist()]))
    ]


def _among(paths: Sequence[Path]) -> str:
    return f" ({', '.join(map(str, paths))})" if paths else ""


def _assign(
    model: Model, paths: Sequence[Path]
) -> tuple[dict[Tensor, np.ndarray], dict[Tensor, Path]]:
    """Arrays, and files still to decode. Named arrays go first, and the rest in order."""
    inputs = model.graphs[0].inputs
    files: dict[Tensor, Path] = {}
    values: dict[Tensor, np.ndarray] = {}
    unnamed: list[tuple[Path, np.ndarray | None]] = []
    for path in paths:
        if not path.is_file():
            problem = "it is not a file" if path.exists() else "there is no such file"
            raise InputError(f"Cannot open {path}: {problem}.")
        if path.suffix.lower() not in ARRAY_SUFFIXES:
            unnamed.append((path, None))
            continue
        for name, array in read_arrays(path).items():
            if re.fullmatch(r"arr_\d+", name):
                unnamed.append((path, array))
            elif (tensor := _input_named(model, name, path)) in values:
                raise InputError(f"{path} gives input {tensor.name!r} a second time.")
            else:
                values[tensor] = fit_array(array, tensor, f"{name!r} in {path}")

    waiting = [tensor for tensor in inputs if tensor not in values]
    if len(unnamed) > len(waiting):
        raise InputError(
            f"The model has {counted(len(inputs), 'input')} but was given "
            f"{len(values) + len(unnamed)}. Pass one file for each input. "
            "To run on many files, pass their folder to lowlite run."
        )
    for tensor, (path, given) in zip(waiting, unnamed, strict=False):
        if given is not None:
            values[tensor] = fit_array(given, tensor, str(path))
        else:
            files[tensor] = path
    for tensor in waiting[len(unnamed) :]:
        note(f"Input {tensor.name!r} has no file, so it is all zeros.")
        values[tensor] = _zeros(tensor)
    return values, files


def _input_named(model: Model, name: str, path: Path) -> Tensor:
    """By the tensor's own name, or by the one that a signature gives it."""
    inputs = model.graphs[0].inputs
    known = {tensor.name: tensor for tensor in inputs}
    for signature in model.signatures:
        known |= {alias: tensor for alias, tensor in signature.inputs.items() if tensor in inputs}
    if name not in known:
        raise InputError(
            f"{path} has an array {name!r}, but the model's input names are "
            f"{', '.join(map(repr, known))}. Use those, or save the arrays in order without names."
        )
    return known[name]


def _zeros(tensor: Tensor) -> np.ndarray:
    if tensor.type == "STRING":
        return np.zeros(tensor.shape, np.bytes_)
    return tensors.stored_values(np.zeros(tensor.shape, np.float32), tensor)
