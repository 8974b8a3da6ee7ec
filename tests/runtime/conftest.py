import pytest

import lowlite.codegen.build
from lowlite.lowering import Scope
from lowlite.runtime import library
from lowlite.runtime.cache import MemoryCache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of an empty cache's entries. The test runs in a folder of its own."""
    monkeypatch.setenv("LOWLITE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(library, "IN_MEMORY", MemoryCache())
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache" / "compiled"


def _calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def counted(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls


@pytest.fixture
def builds(cache, monkeypatch):
    """An entry for each program that is compiled."""
    return _calls(monkeypatch, lowlite.codegen.build, "build")


@pytest.fixture
def traces(cache, monkeypatch):
    """An entry for each time that a model is lowered."""
    return _calls(monkeypatch, Scope, "program")
