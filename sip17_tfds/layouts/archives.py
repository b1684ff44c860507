"""Reads a zip in place, at a cost that its declared sizes bound."""

import bz2
import copy
import io
import lzma
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from sip17_tfds.errors import DataError, some

MAX_ARCHIVE_BYTES = 100 * 2**30
MAX_MEMBER_BYTES = 2**30

_NAMES_ARE_UTF8 = 0x800
_LZMA_MEMORY = 2**28


class Archive:
    """An open zip, with its `members` by name and those names that may be `misencoded`."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        """Opens a zip whose names, where it does not say otherwise, are in `encoding` or UTF-8."""
        self.misencoded: set[str] = set()
        try:
            self._file = _open(path, encoding or "utf-8")
        except UnicodeError:
            if encoding:
                raise DataError(
                    f"The names in {path} are not in --zip_encoding={encoding}; give the code "
                    "page of the computer that made it."
                ) from None
            # As the zip standard has it. That serves unless a class is named so.
            self._file = _open(path, "cp437")
            legacy = (m for m in self._file.infolist() if not m.flag_bits & _NAMES_ARE_UTF8)
            self.misencoded = {_name(member) for member in legacy if not member.filename.isascii()}
        self.members = {_name(member): member for member in self._file.infolist()}
        try:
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
            if member.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
                return io.BytesIO(self._read_bounded(member))
            with self._file.open(member) as file:
                # Asking for the declared size keeps a member that lies from filling memory.
                return io.BytesIO(file.read(member.file_size))
        except MemoryError:
            raise
        except Exception as error:  # Each compression method has its own errors.
            raise DataError(f"cannot be unpacked ({error}); download the zip again") from error

    def _read_bounded(self, member: zipfile.ZipInfo) -> bytes:
        """For these two methods `zipfile` inflates all that it has read, whatever was asked for."""
        stored = copy.copy(member)
        stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
        del stored.CRC  # It is that of the unpacked bytes.
        with self._file.open(stored) as file:
            packed = file.read(2 * member.file_size + 1024)
        if member.compress_type == zipfile.ZIP_BZIP2:
            data = bz2.BZ2Decompressor().decompress(packed, member.file_size)
        else:  # Four bytes of header and five of properties, to which `.lzma` adds a size.
            alone = packed[4:9] + b"\xff" * 8 + packed[9:]
            decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE, _LZMA_MEMORY)
            data = decompressor.decompress(alone, member.file_size)
        if zlib.crc32(data) != member.CRC:
            raise zipfile.BadZipFile("it is not of the size and checksum that it declares")
        return data


def _open(path: Path, encoding: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path, metadata_encoding=encoding)
    except (zipfile.BadZipFile, OSError, UnicodeError, NotImplementedError) as error:
        if isinstance(error, UnicodeError) and encoding != "cp437":
            raise
        raise DataError(
            f"{path} is not a readable zip ({error}); download it again, or name a folder."
        ) from None


def _name(member: zipfile.ZipInfo) -> str:
    return member.filename.replace("\\", "/").removeprefix("./")
