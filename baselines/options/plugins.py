"""Finds a method or an architecture by its name, or in the user's own file."""

import ast
import hashlib
import importlib.util
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from baselines.errors import Sip17Error, UsageError
from baselines.options import trust

_PACKAGE = Path(__file__).resolve().parents[1]


class Plugin:
    """A class that users may write their own of.

    One of theirs knows its `source_file`, and the `source_digests` of that file as it was run.
    """

    name: ClassVar[str]
    source_file: ClassVar[str | None]
    source_digests: ClassVar[dict[str, str]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        path = Path(file or __file__).resolve()
        cls.source_file = None if path.is_relative_to(_PACKAGE) else str(path)
        cls.source_digests = _digests(path) if cls.source_file else {}


def _digests(path: Path) -> dict[str, str]:
    """Returns hashes of a file's bytes, and of its code without comments, docstrings or layout."""
    try:
        text = path.read_bytes()
        tree = ast.parse(text)
    except (OSError, SyntaxError, ValueError):
        return {}
    for node in ast.walk(tree):
        documented = ast.Module | ast.ClassDef | ast.FunctionDef
        if isinstance(node, documented) and ast.get_docstring(node) is not None:
            del node.body[0]
    forms = {"digest": text, "code": ast.unparse(tree).encode()}
    return {name: hashlib.sha256(form).hexdigest()[:16] for name, form in forms.items()}


P = TypeVar("P", bound=Plugin)


def find(base: type[P], registry: Mapping[str, type[P]], wanted: Any) -> type[P]:
    """Returns the subclass of `base` that the user asks for.

    Args:
        base: `Method` or `Architecture`.
        registry: The built-in ones.
        wanted: A name, `FILE.py`, `FILE.py:NAME` where the file has several, or the class itself.

    Raises:
        UsageError: There is no such class, or its file cannot be run.
    """
    if isinstance(wanted, type) and issubclass(wanted, base):
        return wanted
    name = os.fspath(wanted) if isinstance(wanted, os.PathLike) else str(wanted)
    path, extension, rest = name.rpartition(".py")
    if not extension or rest[:1] not in ("", ":"):
        return _by_name(base, registry, name)
    found = _in_file(base, Path(path + extension).expanduser().resolve(), rest[1:])
    if registry.get(found.name, found) is not found:
        what = base.__name__.lower()
        raise UsageError(f"The {what} in {name} has a built-in one's name; give it another.")
    return found


def find_stored(
    base: type[P],
    registry: Mapping[str, type[P]],
    name: str,
    file: str | None,
    code: Sequence[Path],
) -> type[P]:
    """Returns the subclass that a stored run names. The run may be anyone's.

    Args:
        base: `Method` or `Architecture`.
        registry: The built-in ones.
        name: Only ever a name, whatever it looks like.
        file: Where the run says that it is defined. That file, or one of its name in the current
            folder, is run only if this user has trained with it.
        code: Files that the user names, which are run.
    """
    if not file:  # With one, a user's subclass may have kept a built-in name.
        return _by_name(base, registry, name)
    for path in code:
        if not _defined(Plugin, path, ""):
            _run(path)
        if _defined(base, path, name):
            return _in_file(base, path, name)
    places = [place.resolve() for place in (Path(file), Path(Path(file).name)) if place.is_file()]
    for place in places:
        if _defined(base, place, name) or trust.is_trusted(place):
            return _in_file(base, place, name)
    if imported := _imported(base, name):
        return imported
    what = f"The {base.__name__.lower()} {name!r}"
    if places:
        raise UsageError(
            f"{what} is Python code in {places[0]}, which you have not trained with; read it, and "
            f"to run it give --code={places[0]}, or `code` in Python."
        )
    raise UsageError(
        f"{what} was defined in {file}, which is gone; put that file back, or name its new place "
        "with --code, or `code` in Python."
    )


def _by_name(base: type[P], registry: Mapping[str, type[P]], name: str) -> type[P]:
    if found := registry.get(name) or _imported(base, name):
        return found
    raise UsageError(
        f"The {base.__name__.lower()} {name!r} is unknown; use {', '.join(registry)}, or the path "
        "of a .py file."
    )


def _imported(base: type[P], name: str) -> type[P] | None:
    own = [cls for cls in _subclasses(base) if cls.name == name and cls.source_file]
    return own[-1] if own else None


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


def _defined(base: type[P], path: Path, name: str) -> dict[str, type[P]]:
    """Returns the classes that have come from the file's present code."""
    code = _digests(path).get("code")
    here = [cls for cls in _subclasses(base) if cls.source_file == str(path)]
    here = [cls for cls in here if cls.source_digests.get("code") == code]
    return {cls.name: cls for cls in here if name in ("", cls.name, cls.__name__)}


def _in_file(base: type[P], path: Path, name: str) -> type[P]:
    if not _defined(base, path, name):
        _run(path)
    if len(found := _defined(base, path, name)) == 1:
        return found.popitem()[1]
    if found:
        raise UsageError(f"{path} has {', '.join(found)}; pick one, as in {path}:{min(found)}.")
    called = f"called {name!r}" if name else "with a `name`"
    raise UsageError(f"{path} has no finished subclass of {base.__name__} {called}; add one.")


def _run(path: Path) -> types.ModuleType:
    import cloudpickle

    if not path.is_file():
        raise UsageError(f"{path} does not exist; check the path.")
    name = f"sip17_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Not by its loader, whose cached bytecode can miss an edit within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Sip17Error:
        raise
    except Exception as error:
        lacking = error.name if isinstance(error, ImportError) else None
        if lacking and lacking.startswith(("baselines", "sip17_")):
            raise UsageError(
                f"{path} imports what this version lacks ({error}); CHANGELOG.md says under "
                "Upgrading what to write instead."
            ) from error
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
