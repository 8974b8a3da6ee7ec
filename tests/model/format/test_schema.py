import json
import runpy
import subprocess
import sys
from pathlib import Path

from lowlite.model.format import schema


def test_the_table_of_facts_matches_the_installed_bindings():
    script = runpy.run_path(Path(__file__).parents[3] / "scripts/derive_schema.py")
    committed = json.loads(script["DESTINATION"].read_text())
    assert committed == script["derive"](), "Run scripts/derive_schema.py"


def test_every_enum_is_known_to_some_field():
    used = {field.enum for fields in schema.TABLES.values() for field in fields.values()}
    assert schema.ENUMS.keys() - used == {"BuiltinOperator"}


def test_every_option_table_belongs_to_an_operator():
    tables = {table for tables in schema.OPTION_FIELDS.values() for table in tables}
    assert set(schema.OPTION_TABLES.values()) == tables


def test_importing_leaves_the_slow_libraries_for_later():
    slow = {"ai_edge_litert", "flatbuffers", "ml_dtypes", "zipfile"}
    program = (
        "import sys, numpy; before = set(sys.modules); import lowlite.model; "
        f"assert not {slow} & (sys.modules.keys() - before)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
