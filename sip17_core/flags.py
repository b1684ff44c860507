"""Turns dataclasses into absl flags, and a function into a command.

    @dataclasses.dataclass(frozen=True)
    class Options:
        output_dir: str = option(dataclasses.MISSING, "Where to write.")

    def main(given: flags.Given) -> None:
        options = given.build(Options)

    def command() -> None:
        flags.run(main, __doc__, Options)

Flags are defined when a command starts, in a registry of its own, so any number of commands can be
imported together.
"""

import dataclasses
import difflib
import io
import logging
import os
import sys
import typing
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import webencodings
from absl import flags

from sip17_core.errors import Sip17Error, UsageError, one_line
from sip17_core.options import kinds

T = TypeVar("T")

_PARSERS: dict[Any, Callable[[], Any]] = {
    int: flags.IntegerParser,
    float: flags.FloatParser,
    str: flags.ArgumentParser,
}
_NEEDS = {int: "a whole number", float: "a number", bool: "true or false"}
_HELP = {"-h", "--help", "--helpshort", "--helpfull"}


@dataclasses.dataclass(frozen=True)
class Given:
    """What the user typed: the flags that were set, and the other arguments."""

    values: dict[str, Any]
    paths: list[str]

    def of(self, cls: type) -> dict[str, Any]:
        """Returns the flags that were set and are fields of the dataclass `cls`."""
        names = {field.name for field in dataclasses.fields(cls)}
        return {name: value for name, value in self.values.items() if name in names}

    def build(self, cls: type[T]) -> T:
        """Returns the dataclass `cls` with those flags, and its defaults for the rest."""
        return cls(**self.of(cls))


def run(
    main: Callable[[Given], int | None],
    usage: str | None,
    *classes: type,
    exclude: Collection[str] = (),
    takes_paths: bool = False,
) -> NoReturn:
    """Parses the command line, calls `main`, and exits with what it returns.

    A mistake that the user can put right ends as one line on standard error and status 1.

    Args:
        main: The command's work.
        usage: The text above the flags in `--help`.
        *classes: Dataclasses whose fields become flags.
        exclude: Fields that do not.
        takes_paths: Whether arguments other than flags are allowed.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack the letters of a class.
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("Warning: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    try:
        if _HELP & set(sys.argv[1:]):
            print(usage, _help(classes, exclude), sep="\n")
            status = None
        else:
            given = parse(sys.argv[1:], classes, exclude)
            if given.paths and not takes_paths:
                stray = _echo(given.paths[0])
                raise UsageError(f"'{stray}' is not a flag; write flags as --name=value.")
            status = main(given)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except (Sip17Error, OSError, MemoryError) as error:
        print(f"Error: {one_line(error)}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to go on.", file=sys.stderr)
        status = 130
    sys.exit(status or 0)


def parse(
    arguments: Sequence[str], classes: Sequence[type], exclude: Collection[str] = ()
) -> Given:
    """Returns what `arguments` set among the fields of `classes`, or raises `UsageError`."""
    fields = [item for cls in classes for item in _fields(cls, exclude)]
    registry = _registry(fields)
    try:
        paths = registry(["", *_with_flag_files(arguments)])[1:]
    except flags.UnrecognizedFlagError as error:
        near = difflib.get_close_matches(error.flagname, list(registry), n=1)
        fix = f"did you mean --{near[0]}?" if near else "--help lists them."
        name = _echo(error.flagname)
        raise UsageError(f"--{name} is not a flag of this command; {fix}") from error
    except flags.Error as error:
        typed = str(error).removeprefix("flag ").rsplit(": ", 1)[0].split(": ")[0]
        needs = [_NEEDS.get(kind) for field, kind in fields if typed.startswith(f"--{field.name}=")]
        if needs and needs[0]:
            raise UsageError(f"{_echo(typed)} is not valid; give {needs[0]}.") from error
        raise UsageError(f"{_echo(str(error))}; write flags as --name=value.") from error
    values = {}
    for field, kind in fields:
        if registry[field.name].present:
            values[field.name] = _converted(field.name, registry[field.name].value, kind)
        elif field.default is dataclasses.MISSING:
            raise UsageError(f"--{field.name} is required. {field.metadata.get('help', '')}")
    return Given(values, paths)


def _echo(typed: str) -> str:
    """Returns typed text for an error, without the rest of an address: it may hold a password."""
    start, is_address, _ = typed.partition("://")
    return f"{start}://..." if is_address else typed


def _fields(cls: type, exclude: Collection[str]) -> list[tuple[dataclasses.Field[Any], Any]]:
    kind_of = kinds(cls)
    return [(f, kind_of[f.name]) for f in dataclasses.fields(cls) if f.name not in exclude]


def _registry(fields: list[tuple[dataclasses.Field[Any], Any]]) -> flags.FlagValues:
    registry = flags.FlagValues()
    for field, kind in fields:
        default = None if field.default is dataclasses.MISSING else field.default
        text = field.metadata.get("help", "")
        if choices := field.metadata.get("choices"):
            text = f"<{'|'.join(choices)}>: {text}"
        if kind is bool:
            flags.DEFINE_boolean(field.name, default, text, registry)
        elif typing.get_origin(kind) is list:  # A flag that may be repeated.
            flags.DEFINE_multi_string(field.name, default, text, registry)
        elif typing.get_origin(kind) is tuple:
            items = [str(item) for item in default] if default else None
            flags.DEFINE_list(field.name, items, text, registry)
        else:
            flags.DEFINE(_PARSERS[kind](), field.name, default, text, registry)
    return registry


def _help(classes: Sequence[type], exclude: Collection[str]) -> str:
    registries = [_registry(_fields(cls, exclude)) for cls in classes]
    # absl heads each registry's help with the defining module and ends it with its own flags.
    groups = [
        r.get_help(include_special_flags=False).strip().partition("\n")[2] for r in registries
    ]
    groups.append("  --flagfile: A file with more flags, one on each line.")
    return "flags:\n" + "\n\n".join(groups)


def _converted(name: str, value: Any, kind: Any) -> Any:
    if typing.get_origin(kind) is list:
        return [_converted(name, text, str) for text in value]
    if typing.get_origin(kind) is not tuple:
        # Shells leave the tilde of `--output_dir=~/run` alone.
        is_path = kind is str and value.startswith("~/")
        return str(Path(value).expanduser()) if is_path else value
    item = typing.get_args(kind)[0]
    try:
        return tuple(item(text) for text in value)
    except ValueError as error:
        raise UsageError(
            f"--{name}={_echo(','.join(value))} is not valid; "
            f"give {_NEEDS[item]} between the commas."
        ) from error


def _with_flag_files(arguments: Sequence[str], reading: tuple[Path, ...] = ()) -> Iterator[str]:
    """Puts each flag file's lines in its place. absl would misread one that Windows saved."""
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = Path(value if equals else next(remaining, "")).expanduser()
        if path.resolve() in reading:
            raise UsageError(f"--flagfile={path} includes itself; remove that line.")
        try:
            text = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0]
        except UnicodeError as error:
            raise UsageError(f"--flagfile={path} is not Unicode; save it as UTF-8.") from error
        lines = [line.strip() for line in text.splitlines()]
        lines = [line for line in lines if line and not line.startswith(("#", "//"))]
        if stray := [_echo(line) for line in lines if not line.startswith("-")]:
            raise UsageError(f"--flagfile={path} has the line {stray[0]!r}; write --name=value.")
        yield from _with_flag_files(lines, (*reading, path.resolve()))
