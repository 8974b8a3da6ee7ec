"""Text to token ids and back, with SentencePiece or Hugging Face's tokenizers."""

import os
import re
from collections.abc import Sequence

from lowlite.errors import InputError
from lowlite.tools.language.bundle import HUGGING_FACE, SENTENCEPIECE, Path, TokenizerFile, parsing


class _HuggingFace:
    def __init__(self, content: bytes) -> None:
        from tokenizers import Tokenizer

        self._library = Tokenizer.from_str(content.decode()).compile()
        self.start = self._encode("", add_special_tokens=True)
        self.ends = [n for n, token in self._library.added_tokens.items() if token.special]

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return self._library.encode(
            text, add_special_tokens=add_special_tokens, padding=None, truncation=None
        ).ids

    def encode(self, text: str) -> list[int]:
        return self._encode(text, add_special_tokens=False)

    def decode(self, ids: Sequence[int]) -> str:
        return self._library.decode(ids, skip_special_tokens=False)

    def spell(self, ids: Sequence[int]) -> str:
        return self.decode(ids)


class _SentencePiece:
    """The library reads a control token, such as `</s>`, as text. Templates mean the token."""

    def __init__(self, content: bytes) -> None:
        from sentencepiece import SentencePieceProcessor

        library = self._library = SentencePieceProcessor(model_proto=content)
        self._size = library.get_piece_size()
        controls = filter(library.is_control, range(self._size))
        self._controls = {library.id_to_piece(n): n for n in controls}
        longest_first = sorted(self._controls, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self.start, self.ends = ([n] * (n >= 0) for n in (library.bos_id(), library.eos_id()))

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for part in self._pattern.split(text):
            ids += [self._controls[part]] if part in self._controls else self._library.encode(part)
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        """A model may have more logits than its tokenizer has pieces."""
        return self._library.decode([n for n in ids if n < self._size])

    def spell(self, ids: Sequence[int]) -> str:
        """With control tokens written out."""
        names = {n: piece for piece, n in self._controls.items()}
        return "".join(names.get(n) or self.decode([n]) for n in ids)


# `start` and `ends` are the tokens that begin and end a text, where no bundle names any.
Tokenizer = _HuggingFace | _SentencePiece


def load_tokenizer(file: TokenizerFile) -> Tokenizer:
    with parsing(file.name, "tokenizer"):
        return (_HuggingFace if file.kind == HUGGING_FACE else _SentencePiece)(file.content)


def tokenizer_file(path: Path) -> TokenizerFile:
    """A `tokenizer.json` or a `tokenizer.model`."""
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(path):
        raise InputError(f"The tokenizer {path} is not a file.")
    try:
        with open(path, "rb") as file:
            content = file.read()
    except OSError as error:
        raise InputError(f"Cannot open {os.fspath(path)}: {error.strerror}.") from None
    is_json = content.lstrip().startswith(b"{")
    return TokenizerFile(os.fspath(path), HUGGING_FACE if is_json else SENTENCEPIECE, content)
