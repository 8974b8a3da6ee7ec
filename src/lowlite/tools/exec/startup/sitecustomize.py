"""Python imports this as it starts, in every process under `lowlite exec`.

It adds one finder, and then gives way to the `sitecustomize` that it hides. It loads nothing else
until the program asks for one of TFLite's packages.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGES = ("tflite_runtime", "ai_edge_litert", "tensorflow")
_ALIAS = "_lowlite_exec"  # for the folder above, as a package that needs no `lowlite`


class LowliteFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name.partition(".")[0] not in _PACKAGES:
            return None
        from importlib import import_module, machinery, util

        spec = machinery.ModuleSpec(_ALIAS, None)
        spec.submodule_search_locations = [os.path.dirname(_HERE)]
        sys.modules.setdefault(_ALIAS, util.module_from_spec(spec))
        return import_module(".modules", _ALIAS).find_spec(self, name, path)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, LowliteFinder())  # type: ignore[arg-type]
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    del sys.modules[__name__]
    __import__(__name__)  # If there is no other, `site` expects just this ImportError.
