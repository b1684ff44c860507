"""Finds a method or an architecture by its name, or in the user's own file."""

import hashlib
import importlib.util
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from baselines.errors import Sip17Error, UsageError

_PACKAGE = Path(__file__).resolve().parents[1]


class Plugin:
    """A class that users may write their own of. One of theirs knows its `source_file`."""

    name: ClassVar[str]
    source_file: ClassVar[str | None]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        path = Path(file or __file__).resolve()
        cls.source_file = None if path.is_relative_to(_PACKAGE) else str(path)

    @classmethod
    def source_digest(cls) -> str | None:
        """Returns a hash of `source_file` as it is now."""
        if not (cls.source_file and Path(cls.source_file).is_file()):
            return None
        return hashlib.sha256(Path(cls.source_file).read_bytes()).hexdigest()[:16]


P = TypeVar("P", bound=Plugin)


def find(
    base: type[P], registry: Mapping[str, type[P]], wanted: Any, file: str | None = None
) -> type[P]:
    """Returns a subclass of `base`.

    Args:
        base: `Method` or `Architecture`.
        registry: The built-in ones.
        wanted: A name, `FILE.py`, `FILE.py:NAME` where the file has several, or the class itself.
        file: Where a stored run says that the name is defined.

    Raises:
        UsageError: There is no such class, or its file cannot be run.
    """
    what = base.__name__.lower()
    if isinstance(wanted, type) and issubclass(wanted, base):
        return wanted
    name = os.fspath(wanted) if isinstance(wanted, os.PathLike) else str(wanted)
    if name in registry and not file:  # A user's subclass may have kept a built-in name.
        return registry[name]
    path, extension, rest = name.rpartition(".py")
    if extension and rest[:1] in ("", ":"):
        found = _in_file(base, Path(path + extension).expanduser().resolve(), rest[1:])
        if registry.get(found.name, found) is not found:
            raise UsageError(f"The {what} in {name} has a built-in one's name; give it another.")
        return found
    for place in (Path(file), Path(Path(file).name)) if file else ():
        if place.is_file():
            return _in_file(base, place.resolve(), name)
    if defined := [cls for cls in _subclasses(base) if cls.name == name and cls.source_file]:
        return defined[-1]
    if file:
        raise UsageError(
            f"The {what} {name!r} was defined in {file}, which is gone; put that file back or in "
            "this folder, or import it in Python before you load the run."
        )
    raise UsageError(
        f"The {what} {name!r} is unknown; use {', '.join(registry)}, or the path of a .py file."
    )


def functions(wanted: Iterable[str]) -> dict[str, Callable[..., Any]]:
    """Returns the function that each `FILE.py:NAME` names, or raises `UsageError`."""
    found = {}
    for text in wanted:
        path, _, name = text.rpartition(":")
        if not path.endswith(".py"):
            raise UsageError(f"{text!r} names no function; write FILE.py:FUNCTION.")
        function = getattr(_run(Path(path).expanduser().resolve()), name, None)
        if not callable(function):
            raise UsageError(f"{path} has no function {name!r}; check its name.")
        found[name] = function
    return found


def _in_file(base: type[P], path: Path, name: str) -> type[P]:
    def defined() -> dict[str, type[P]]:
        here = [cls for cls in _subclasses(base) if cls.source_file == str(path)]
        return {cls.name: cls for cls in here if name in ("", cls.name, cls.__name__)}

    if not defined():
        _run(path)
    if len(found := defined()) == 1:
        return found.popitem()[1]
    if found:
        raise UsageError(f"{path} has {', '.join(found)}; pick one, as in {path}:{min(found)}.")
    called = f"called {name!r}" if name else "with a `name`"
    raise UsageError(f"{path} has no finished subclass of {base.__name__} {called}; add one.")


def _run(path: Path) -> types.ModuleType:
    import cloudpickle

    if not path.is_file():
        raise UsageError(f"{path} does not exist; check the path.")
    # The file may import TensorFlow itself, and edward2's layers fail under Keras 3.
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    name = f"sip17_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Sip17Error:
        raise
    except Exception as error:
        raise UsageError(
            f"{path} fails with {type(error).__name__}: {error}; run it with Python to see where. "
            "Modules that it imports must be installed, or on PYTHONPATH."
        ) from error
    cloudpickle.register_pickle_by_value(module)  # A study's workers cannot import it by name.
    return module


def _subclasses(base: type[P]) -> Iterator[type[P]]:
    for cls in base.__subclasses__():
        if hasattr(cls, "name") and not inspect.isabstract(cls):
            yield cls
        yield from _subclasses(cls)
