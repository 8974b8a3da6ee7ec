"""`lowlite check`: what one target, or each of them, will do with a model."""

import runpy
from pathlib import Path
from typing import Any

from lowlite import delegates
from lowlite.delegates.compiled import compiled_target, has_foreign_code
from lowlite.delegates.page import render
from lowlite.delegates.targets import TARGETS
from lowlite.errors import InputError
from lowlite.model import load
from lowlite.model.vendors import refuse_compiled
from lowlite.tools.destinations import refuse_overwriting, save
from lowlite.tools.language.bundle import Bundle, is_bundle
from lowlite.tools.prospect import prospect
from lowlite.tools.reporting import Report


def chosen_target(name: str) -> delegates.Target:
    """One of lowlite's targets, or the one that a user's Python file calls `target`."""
    if not name.endswith(".py"):
        return delegates.find_target(name)
    try:
        found = runpy.run_path(name).get("target")
    except Exception as error:
        raise InputError(f"Cannot run {name}: {type(error).__name__}: {error}") from None
    if not isinstance(found, delegates.Target):
        raise InputError(f"{name} must set the variable `target` to a lowlite.Target.")
    return found


def check(
    path: Path, target: str | None, compiled: Path | None, page: Path | None, **limits: Any
) -> Report:
    """The report of one target or compiled file. With neither, every target's under "targets"."""
    bundle = Bundle(path) if is_bundle(path) else None
    model = bundle.decoder() if bundle else load(path)
    if compiled:
        targets = [compiled_target(model, compiled)]
    else:
        targets = [chosen_target(name) for name in (TARGETS if target is None else [target])]
    if any(has_foreign_code(model, each) for each in targets):
        refuse_compiled(model, str(path))
    reports = []
    for each in targets:
        # A comparison passes the backends to the targets that have any.
        own = limits if target or each.known_backends else limits | {"backends": None}
        found = delegates.check(model, each, **own)
        reports.append(
            {"target": each.name, "revision": each.revision, "verified": each.verified}
            | {"falls_back": each.falls_back, "fix": None}
            | vars(found)
            | {
                name: [vars(item) for item in getattr(found, name)]
                for name in ("partitions", "causes", "nodes")
            }
        )
    if target and not bundle:  # which `fix` does not take
        is_default = all(limit is None for limit in limits.values())
        reports[0]["fix"] = prospect(path, model, target, targets[0], found) if is_default else None
    if page:
        refuse_overwriting("--html", page, [path, Path(target or path), compiled])
        save(page, render(path.name, model, reports).encode())
    return reports[0] if target or compiled else {"targets": reports}


def passes(report: Report) -> bool:
    """Whether everything that runs is delegated, with no warning."""
    return all(cause["kind"] == "note" for cause in report["causes"])
