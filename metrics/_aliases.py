"""Keeps importable the module paths that a release documented and that have since moved.

Importing it is enough. It lies in the lowest package, so that each of the others can.
"""

import importlib
import importlib.abc
import importlib.machinery
import pkgutil
import sys
import types

MOVED = {
    "baselines.runs.trained": "baselines.trained",
    "baselines.serving.export": "baselines.exporting.export",
    "baselines.training.backend": "baselines.backend",
    "baselines.training.binary": "baselines.binary",
    "baselines.training.method": "baselines.method",
    "baselines.training.options": "baselines.options.fields",
    "baselines.training.recipes": "baselines.options.recipes",
    "baselines.training.runner": "baselines.runs.runner",
    "baselines.training.runtime": "baselines.options.runtime",
    "sip17_tfds.files": "sip17_tfds.layouts.files",
    "sip17_tfds.images": "sip17_tfds.pixels.images",
    "sip17_tfds.shifts": "sip17_tfds.pixels.shifts",
}
# Modules that are gone, with the place of each of their names.
DISSOLVED = {
    "baselines.models.lenet": {"LeNets": "baselines.models.ensembles:Separate"},
    "baselines.serving": {"Classifier": "sip17_line:Classifier", "Decision": "sip17_line:Decision"},
}


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in MOVED and name not in DISSOLVED:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=name in DISSOLVED)

    def exec_module(self, module: types.ModuleType) -> None:
        name = module.__name__
        if name in MOVED:
            sys.modules[name] = importlib.import_module(MOVED[name])
        else:
            vars(module).update({k: pkgutil.resolve_name(v) for k, v in DISSOLVED[name].items()})


sys.meta_path.insert(0, _Aliases())
