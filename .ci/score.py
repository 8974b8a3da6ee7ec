"""The scoreboard, with its imports done once. It forks for each case, which would repeat them."""

import importlib
import os
import runpy
import sys

SCOREBOARD = "../shared/scoreboard"
EVERY_SCORE = [
    "ai_edge_litert.interpreter",
    "lowlite.codegen.build",
    "lowlite.delegates.targets",
    "lowlite.api.fix",
    "lowlite.jit.tracing",
]
BY_ENGINE = {"onnx": ["onnxruntime", "lowlite.export.onnx"], "relax": ["lowlite.export.relax"]}

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
for name in EVERY_SCORE + [name for word in sys.argv for name in BY_ENGINE.get(word, [])]:
    importlib.import_module(name)
sys.path.insert(0, SCOREBOARD)
runpy.run_path(f"{SCOREBOARD}/__main__.py", run_name="__main__")
