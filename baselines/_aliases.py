"""Keeps importable the module paths that a release documented and that have since moved."""

import importlib
import importlib.abc
import importlib.machinery
import sys
import types

MOVED = {
    "baselines.serving": "sip17_line",
    "baselines.serving.export": "baselines.exporting.export",
    "baselines.trained": "baselines.runs.trained",
    "baselines.training.binary": "baselines.binary",
    "baselines.training.method": "baselines.method",
    "baselines.training.options": "baselines.options.fields",
    "baselines.training.recipes": "baselines.options.recipes",
    "baselines.training.runner": "baselines.runs.runner",
    "baselines.training.runtime": "baselines.options.runtime",
}


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in MOVED:
            return None
        is_package = any(other.startswith(f"{name}.") for other in MOVED)
        return importlib.machinery.ModuleSpec(name, self, is_package=is_package)

    def exec_module(self, module: types.ModuleType) -> None:
        target = importlib.import_module(MOVED[module.__name__])
        if hasattr(module, "__path__"):  # It keeps its name, under which its modules are found.
            vars(module).update({name: getattr(target, name) for name in target.__all__})
        else:
            sys.modules[module.__name__] = target


def install() -> None:
    """Lets `import` find the old paths."""
    sys.meta_path.insert(0, _Aliases())
