import signal
import zlib

import numpy as np
import pytest
from hypothesis import settings

import lowlite.codegen.build
from lowlite.jit import loader
from lowlite.jit.cache import MemoryCache
from lowlite.lowering import Scope

pytest.register_assert_rewrite("commands", "support")

settings.register_profile("repeatable", deadline=None, derandomize=True, database=None)
settings.load_profile("repeatable")


@pytest.fixture
def rng(request):
    """Random numbers that differ between tests, but not between runs."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def keyboard():
    """Makes SIGINT raise KeyboardInterrupt, which it does not in a shell's background job."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOWLITE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of an empty cache's entries. The test runs in a folder of its own."""
    monkeypatch.setenv("LOWLITE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(loader, "IN_MEMORY", MemoryCache())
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
