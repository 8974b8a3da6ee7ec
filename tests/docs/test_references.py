"""The manual's links lead somewhere, and it names all that is public."""

import posixpath
import re

import pytest
from docs.pages import BLOCK, PAGES, PROJECT
from typer.main import get_command

import lowlite
from lowlite.cli.application import application

MANUAL = "\n".join(PAGES.values())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", PAGES[page]), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        path = posixpath.normpath(posixpath.join(posixpath.dirname(page), path)) if path else page
        return not (PROJECT / path).exists() or (anchor and anchor not in anchors(path))

    links = re.findall(r"\]\((?!https://)(.*?)\)", BLOCK.sub("", PAGES[page]))
    assert not list(filter(is_broken, links))


def test_every_flag_and_public_name_is_documented():
    def flags(command):
        yield from (option.opts for option in command.params if option.opts[0].startswith("-"))
        for inner in getattr(command, "commands", {}).values():
            yield from flags(inner)

    spellings = [*flags(get_command(application)), *([f"lowlite.{x}"] for x in lowlite.__all__)]
    assert not [names for names in spellings if not any(name in MANUAL for name in names)]
