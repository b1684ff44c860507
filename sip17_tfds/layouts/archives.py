"""Reads a zip in place, at a cost that its declared sizes bound."""

import io
import zipfile
from pathlib import Path, PureWindowsPath

from sip17_tfds.errors import DataError, some

MAX_ARCHIVE_BYTES = 100 * 2**30
MAX_MEMBER_BYTES = 2**30

_NAMES_ARE_UTF8 = 0x800
# `zipfile` puts no bound on what bzip2 and LZMA inflate to.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class Archive:
    """An open zip, with its `members` by name and those names that may be `misencoded`."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        """Opens a zip whose names, where it does not say otherwise, are in `encoding` or UTF-8."""
        try:
            self._file = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, OSError, UnicodeError, NotImplementedError) as error:
            raise DataError(
                f"{path} is not a readable zip ({error}); download it again, or name a folder."
            ) from None
        named = [(*_name(member, encoding), member) for member in self._file.infolist()]
        self.members = {name: member for name, _, member in named}
        self.misencoded = {name for name, is_decoded, _ in named if not is_decoded}
        try:
            if encoding and self.misencoded:
                raise DataError(
                    f"The names in {path} are not in --zip_encoding={encoding}; give the code "
                    "page of the computer that made it."
                )
            self._check(path)
        except DataError:
            self.close()
            raise

    def _check(self, path: Path) -> None:
        total = sum(member.file_size for member in self._file.infolist())
        if total > MAX_ARCHIVE_BYTES:
            raise DataError(
                f"{path} unpacks to {total / 2**30:,.0f} GiB, over the limit of "
                f"{MAX_ARCHIVE_BYTES // 2**30} GiB; unpack what you need and name that folder."
            )
        if any(member.compress_type not in _METHODS for member in self.members.values()):
            raise DataError(
                f"{path} is not compressed with Deflate, the usual method; unpack it and name "
                "that folder."
            )
        outside = [n for n in self.members if ".." in n.split("/") or PureWindowsPath(n).anchor]
        if outside:
            raise DataError(
                f"{path} has members that point outside it ({some(outside)}); zip the folder anew."
            )

    def close(self) -> None:
        """Closes the file."""
        self._file.close()

    def read(self, name: str) -> io.BytesIO:
        """Returns a member's bytes, or raises `DataError` with the reason. Threads may share."""
        member = self.members[name]
        if member.file_size > MAX_MEMBER_BYTES:
            raise DataError(f"unpacks to over {MAX_MEMBER_BYTES // 2**30} GiB; scale it down")
        try:
            with self._file.open(member) as file:
                # Asking for the declared size keeps a member that lies from filling memory.
                return io.BytesIO(file.read(member.file_size))
        except MemoryError:
            raise
        except Exception as error:  # It depends on which byte is wrong.
            raise DataError(f"cannot be unpacked ({error}); download the zip again") from error


def _name(member: zipfile.ZipInfo, encoding: str | None) -> tuple[str, bool]:
    """Returns a member's path, and whether it could be decoded. If not, it stays in cp437."""
    name, is_decoded = member.orig_filename, True
    if not member.flag_bits & _NAMES_ARE_UTF8:
        try:
            name = name.encode("cp437").decode(encoding or "utf-8")
        except UnicodeError:
            is_decoded = False
    return name.partition("\0")[0].replace("\\", "/").removeprefix("./"), is_decoded
