"""Finds the images in a folder or a zip, among whatever else people keep there."""

import contextlib
import dataclasses
import functools
import io
import logging
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath

from sip17_tfds.errors import DataError, some
from sip17_tfds.images import FORMAT_NAMES, ImageLike

MAX_FILES = 2_000_000
MAX_ARCHIVE_BYTES = 100 * 2**30
MAX_MEMBER_BYTES = 2**30

_IMAGES = {"jpg", "jpeg", "jpe", "jfif", "png", "bmp", "tif", "tiff", "webp", "gif"}
_IMAGES |= {"pgm", "ppm", "pbm", "pnm"}
_OTHER_PICTURES = {"heic", "heif", "avif", "jxl", "jp2", "tga", "exr", "psd", "svg"}
_OTHER_PICTURES |= {"raw", "dng", "cr2", "cr3", "nef", "arw", "orf", "rw2", "raf"}
# Beside a `.lock`, these mark a run, a study, a search, an export or a review folder.
_OUTPUT_MARKERS = ("config.json", "study.json", "search.json", "settings.json", "review.json")
# Only files known not to be pictures are passed over in silence.
_NOTES = {"txt", "md", "rst", "csv", "tsv", "json", "jsonl", "xml", "yaml", "yml", "toml", "ini"}
_NOTES |= {"log", "html", "pdf", "doc", "docx", "xls", "xlsx", "odt", "ods", "rtf", "db", "lnk"}
_NOTES |= {"url", "xmp", "aae", "py", "ipynb", "sh", "bat", "readme", "license", "notes"}
_SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}
_SYSTEM_FOLDERS |= {"system volume information"}

OnError = Callable[[Path, str], None]

_log = logging.getLogger(__name__)


def find_images(folder: str | os.PathLike[str], on_error: OnError | None = None) -> Iterator[Path]:
    """Yields the images under a folder, sorted by name at each level.

    Links are followed, except those that lead back up. Hidden files, system files, notes and this
    product's own output are skipped, and any other file that is not in a format we read is named in
    a warning. Only the names in the folders being walked are held in memory.

    Args:
        folder: Where to look.
        on_error: Gets the path and the reason for each folder that cannot be listed, and for each
            picture in a format that we do not read. The search then goes on.

    Raises:
        DataError: If a folder cannot be listed and there is no `on_error`.
    """
    unread = []
    for name in _walk(os.fspath(folder), on_error):
        if _extension(name) in _IMAGES:
            yield Path(folder, name)
        elif on_error and _extension(name) in _OTHER_PICTURES:
            on_error(Path(folder, name), f"not a {FORMAT_NAMES} image; save it as one")
        elif _is_unread(name):
            unread.append(name)
            if len(unread) == 1000:
                _warn_unread(folder, unread)
                unread.clear()
    _warn_unread(folder, unread)


@dataclasses.dataclass(frozen=True)
class Listing:
    """What a folder or a zip holds, as paths relative to it with `/` between their parts.

    Attributes:
        root: The folder or zip.
        names: Every file, and every folder with a closing `/`, apart from hidden and system ones.
    """

    root: Path
    names: list[str]

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "Listing":
        """Lists a folder or a zip, refusing one beyond the limits."""
        root = Path(path).expanduser().absolute()
        names = []
        for name in _members(root) if os.path.isfile(root) else _walk(str(root)):  # noqa: PTH113
            names.append(name)
            if len(names) > MAX_FILES:
                raise DataError(f"{root} holds over {MAX_FILES:,} files; name a smaller folder.")
        return cls(root, names)

    @functools.cached_property
    def images(self) -> list[str]:
        """The files in a format that we read."""
        return sorted(name for name in self.names if _extension(name) in _IMAGES)

    @functools.cached_property
    def folders(self) -> list[str]:
        """All folders, also those that a zip only implies."""
        found = set()
        for folder in {name.rpartition("/")[0] for name in self.names}:
            while folder:
                found.add(folder)
                folder = folder.rpartition("/")[0]
        return sorted(found)

    def warn_unread(self) -> None:
        """Names the files that may be pictures but are not in a format that we read."""
        _warn_unread(self.root, [name for name in self.names if _is_unread(name)])

    def stamps(self, names: list[str]) -> Iterator[str]:
        """Yields text that changes when any of these files does, without reading them."""
        root = str(self.root)
        for path in [root] if self.root.is_file() else (f"{root}/{name}" for name in names):
            try:
                status = os.stat(path)  # noqa: PTH116 (Path objects would triple the time.)
            except OSError:
                yield "missing"
            else:  # A copy can keep a file's size and modification time, but not its ctime.
                yield f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    @contextlib.contextmanager
    def opened(self) -> Iterator[Callable[[str], ImageLike]]:
        """Yields a thread-safe function from a name to its image. A zip is never unpacked."""
        if not self.root.is_file():
            yield lambda name: f"{self.root}/{name}"
            return
        with zipfile.ZipFile(self.root) as archive:
            members = {_member_name(member): member for member in archive.infolist()}
            yield lambda name: _read_member(archive, members[name])


def _extension(name: str) -> str:
    """Returns the extension, a file's whole name if it has none, or "" for a folder."""
    return name.rpartition("/")[2].rpartition(".")[2].lower()


def _is_unread(name: str) -> bool:
    extension = _extension(name)
    return not (name.endswith("/") or extension in _IMAGES or extension in _NOTES)


def _is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FOLDERS or name == "Icon\r"


def _warn_unread(root: str | os.PathLike[str], names: list[str]) -> None:
    kinds: dict[str, list[str]] = {}
    for name in names:
        kinds.setdefault(Path(name).suffix.lower() or "extensionless", []).append(name)
    for kind, files in kinds.items():
        _log.warning(
            f"Left out {len(files)} {kind} file(s) in {root}: {some(files)}. "
            f"To use them, save them as {FORMAT_NAMES}."
        )


def _walk(
    folder: str, on_error: OnError | None = None, prefix: str = "", above: tuple[Path, ...] = ()
) -> Iterator[str]:
    """Yields the relative names of files, and of folders with a closing `/`."""
    try:
        with os.scandir(folder) as entries:
            names = sorted((e.name, _is_folder(e)) for e in entries if not _is_junk(e.name))
    except OSError as error:
        reason = f"Cannot list {folder} ({error.strerror}); name a folder that you can read."
        if on_error is None:
            raise DataError(reason) from None
        on_error(Path(folder), reason)
        return
    above = (*above, Path(folder).resolve())
    for name, is_folder in names:
        if not is_folder:
            yield prefix + name
            continue
        path = Path(folder, name)
        target = path.resolve()
        if not any(visited.is_relative_to(target) for visited in above) and not _is_output(path):
            yield f"{prefix}{name}/"
            yield from _walk(str(path), on_error, f"{prefix}{name}/", above)


def _is_output(folder: Path) -> bool:
    """Returns whether this product wrote a folder, or it holds nothing but such folders."""
    try:
        if (folder / ".sip17-report").exists():
            return True
        if (folder / ".lock").exists() and any((folder / m).exists() for m in _OUTPUT_MARKERS):
            return True
        with os.scandir(folder) as entries:
            inner = (
                entry.is_dir(follow_symlinks=False) and _is_output(Path(entry))
                for entry in entries
                if not _is_junk(entry.name)
            )
            return next(inner, False) and all(inner)
    except OSError:  # The walk says what is wrong with it.
        return False


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & 0x800:  # macOS and Info-ZIP write UTF-8 without saying so.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./")


def _members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, OSError, UnicodeError, NotImplementedError) as error:
        raise DataError(
            f"{path} is not a readable zip ({error}); download it again, or name a folder."
        ) from None
    total = sum(member.file_size for member in members)
    if total > MAX_ARCHIVE_BYTES:
        raise DataError(
            f"{path} unpacks to {total / 2**30:,.0f} GiB, over the limit of "
            f"{MAX_ARCHIVE_BYTES // 2**30} GiB; unpack what you need and name that folder."
        )
    names = sorted({_member_name(member) for member in members})
    outside = [n for n in names if ".." in n.split("/") or PureWindowsPath(n).anchor]
    if outside:
        raise DataError(
            f"{path} has members that point outside it ({some(outside)}); zip the folder anew."
        )
    return [name for name in names if name and not any(map(_is_junk, name.split("/")))]


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> io.BytesIO:
    if member.file_size > MAX_MEMBER_BYTES:
        raise DataError(f"unpacks to over {MAX_MEMBER_BYTES // 2**30} GiB; scale it down")
    try:
        with archive.open(member) as file:
            # Asking for the declared size keeps a member that lies about it from filling memory.
            return io.BytesIO(file.read(member.file_size))
    except MemoryError:
        raise
    except Exception as error:  # Each compression method has its own errors.
        raise DataError(f"cannot be unpacked ({error}); download the zip again") from error
