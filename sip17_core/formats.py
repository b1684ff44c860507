"""The one reader of stored files. It applies migrations in order, and checks types and ranges.

A format is a type, with `msgspec.Meta` for ranges. It has one migration for each version that is
past, so a change of format is one more function:

    NOTES = Format(Notes, migrations=[lambda old: old | {"author": "unknown"}])  # Version 2.
    notes = NOTES.read_json(path)
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from sip17_core import files
from sip17_core.errors import InputError

T = TypeVar("T")

Count = Annotated[int, msgspec.Meta(ge=0)]
Finite = Annotated[float, msgspec.Meta(ge=-1e308, le=1e308)]
Migration = Callable[[dict[str, Any]], dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Format(Generic[T]):
    """What one kind of file holds.

    Attributes:
        schema: A dataclass, `TypedDict` or `dict`. A `ValueError` from its `__post_init__` refuses
            the file too.
        migrations: The first turns the contents of version 1 into those of version 2, and so on.
    """

    schema: type[T]
    migrations: Sequence[Migration] = ()

    @property
    def version(self) -> int:
        """The `format_version` that this release writes."""
        return len(self.migrations) + 1

    def read_json(self, path: files.StrPath) -> T:
        """Reads a JSON file, or raises `InputError` if it is missing, damaged or too new."""
        return self._checked(path, files.read_json(path))

    def read_npz(self, path: files.StrPath) -> T:
        """Reads an `.npz` file, or raises `InputError` if it is missing, damaged or too new."""
        arrays: dict[str, Any] = files.read_npz(path)
        if "format_version" in arrays:
            arrays["format_version"] = arrays["format_version"].tolist()
        return self._checked(path, arrays)

    def write_json(self, path: files.StrPath, value: Any) -> None:
        """Writes a dataclass or a mapping atomically, with the version."""
        contents = dataclasses.asdict(value) if dataclasses.is_dataclass(value) else value  # type: ignore[arg-type]
        files.write_json(path, {"format_version": self.version, **contents})

    def write_npz(self, path: files.StrPath, compress: bool = True, /, **arrays: Any) -> None:
        """Writes arrays atomically, with the version."""
        files.write_npz(path, {"format_version": self.version, **arrays}, compress)

    def _checked(self, path: files.StrPath, contents: dict[str, Any]) -> T:
        found = contents.pop("format_version", 1)
        if type(found) is not int or found < 1:
            raise files.damaged(path, f"format_version is {found!r:.40}")
        if found > self.version:
            raise InputError(
                f"{path} has format_version {found}, newer than the {self.version} that this "
                "release reads; upgrade sip17-ensembles."
            )
        try:
            for migrate in self.migrations[found - 1 :]:
                contents = migrate(contents)
        except KeyError as error:
            raise files.damaged(path, f"{error} is missing") from error
        except (TypeError, AttributeError) as error:
            raise files.damaged(path, f"it is not of version {found}: {error}") from error
        return validated(path, contents, self.schema)


def validated(path: files.StrPath, contents: Any, schema: type[T]) -> T:
    """Returns `contents` as a `schema`, or raises the error that names the file and the field."""
    try:
        return msgspec.convert(contents, schema)
    except msgspec.ValidationError as error:
        reason = str(error).replace("`$.", "`").replace("`", "'").replace(" - at ", " in ")
        raise files.damaged(path, reason[:1].lower() + reason[1:200]) from error
