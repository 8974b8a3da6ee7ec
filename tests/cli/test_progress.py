import io
import logging
import sys
import threading

import pytest

from lowlite.cli import progress

LOG = logging.getLogger("lowlite")
ERASE_LINE = "\x1b[2K"


class Screen(io.StringIO):
    is_terminal = True

    def isatty(self):
        return self.is_terminal


@pytest.fixture
def on_screen(monkeypatch):
    """Call this in the test, because pytest replaces standard error after the fixtures."""

    def call(patience, is_terminal=True):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(progress, "PATIENCE_SECONDS", patience)
        monkeypatch.setattr(sys, "stderr", screen := Screen())
        screen.is_terminal = is_terminal
        return screen

    return call


def wait_for_the_clock():
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join()


def test_a_long_compilation_shows_its_latest_message_until_it_is_done(on_screen):
    screen = on_screen(patience=0)
    with progress.compile_progress():
        LOG.info("Compiling kernel %d of %d", 12, 80)
        wait_for_the_clock()
        assert "Compiling kernel 12 of 80" in screen.getvalue()
        LOG.info("Compiling [bold]kernel\a 13")
        LOG.info("Compiled", extra={"is_done": True})
        assert "Compiling [bold]kernel\\x07 13" in screen.getvalue()
        assert screen.getvalue().endswith(ERASE_LINE)


def test_a_failed_compilation_is_erased_too(on_screen):
    screen = on_screen(patience=0)
    with pytest.raises(KeyError), progress.compile_progress():
        LOG.info("Compiling")
        wait_for_the_clock()
        raise KeyError
    assert screen.getvalue().endswith(ERASE_LINE)
    assert (LOG.handlers, LOG.level) == ([], logging.NOTSET)


def test_a_short_compilation_shows_nothing(on_screen):
    screen = on_screen(patience=3600)
    with progress.compile_progress():
        LOG.info("Compiling")
        LOG.info("Compiled", extra={"is_done": True})
        wait_for_the_clock()
    assert not screen.getvalue()


def test_a_pipe_gets_nothing(on_screen):
    screen = on_screen(patience=0, is_terminal=False)
    with progress.compile_progress():
        LOG.info("Compiling")
        wait_for_the_clock()
    assert not screen.getvalue()


def test_a_compilation_within_a_folder_leaves_the_count_of_files(on_screen):
    screen = on_screen(patience=0)
    with progress.compile_progress(), progress.FolderProgress(False).counting(1, 2) as finished:
        LOG.info("Compiling")
        wait_for_the_clock()
        LOG.info("Compiled", extra={"is_done": True})
        finished({})
    shown = screen.getvalue()
    assert shown.rindex("Compiling") < shown.rindex("2 of 2 files")
