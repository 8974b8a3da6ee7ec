"""Putting a model's text into C."""

import re


def quoted(text: str) -> str:
    """A string literal that is safe in a comment too: no trigraph, and no comment's end."""
    escaped = re.sub(
        rb'[^ -~]|["\\?*]', lambda match: b"\\%03o" % ord(match[0]), text.encode(errors="replace")
    )
    return f'"{escaped.decode()}"'
