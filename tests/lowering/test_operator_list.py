import runpy
from pathlib import Path

from lowlite.lowering.operation import LOWERINGS
from lowlite.model.format import schema

SCRIPT = runpy.run_path(Path(__file__).parents[2] / "scripts/list_operators.py")


def test_the_page_is_current():
    assert SCRIPT["DESTINATION"].read_text() == SCRIPT["render"](), "Run scripts/list_operators.py"


def test_the_page_names_every_operator():
    page = SCRIPT["render"]()
    names = {name.removeprefix("CUSTOM:") for name in (*schema.OPERATORS, *LOWERINGS)} - {"CUSTOM"}
    assert not [name for name in names if f"`{name}`" not in page]


def test_every_lowering_is_for_a_builtin_or_a_custom_operator():
    assert all(name in schema.OPERATORS or name.startswith("CUSTOM:") for name in LOWERINGS)
