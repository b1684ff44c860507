"""Finds the images in a folder or a zip, among whatever else people keep there."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from sip17_tfds.errors import DataError, some
from sip17_tfds.layouts import words
from sip17_tfds.layouts.archives import Archive
from sip17_tfds.layouts.walking import MAX_DEPTH, OnError, is_junk, is_skipped, walk
from sip17_tfds.pixels.formats import FORMAT_NAMES, ImageLike

MAX_FILES = 2_000_000
MAX_LABEL_BYTES = 2**28

PHONE_IMAGES = {"heic", "heif", "hif", "avif"}
_IMAGES = {"jpg", "jpeg", "jpe", "jfif", "png", "bmp", "tif", "tiff", "webp", "gif"}
_IMAGES |= {"pgm", "ppm", "pbm", "pnm", *PHONE_IMAGES}
_OTHER_PICTURES = {"jxl", "jp2", "tga", "exr", "psd", "svg"}
_OTHER_PICTURES |= {"raw", "dng", "cr2", "cr3", "nef", "arw", "orf", "rw2", "raf"}
# Only files known not to be pictures are passed over in silence.
_NOTES = {"txt", "md", "rst", "csv", "tsv", "json", "jsonl", "xml", "yaml", "yml", "toml", "ini"}
_NOTES |= {"log", "html", "pdf", "doc", "docx", "xls", "xlsx", "odt", "ods", "rtf", "db", "lnk"}
_NOTES |= {"url", "xmp", "aae", "py", "ipynb", "sh", "bat", "readme", "license", "notes"}
_NOTES |= {"names", "cache"}

_log = logging.getLogger(__name__)


def find_images(
    folder: str | os.PathLike[str],
    on_error: OnError | None = None,
    also: Callable[[str], bool] | None = None,
) -> Iterator[Path]:
    """Yields the images under a folder, sorted by name at each level.

    Links are followed, but to each folder only once. Hidden files, system files, notes and this
    product's own output are skipped, and any other file that is not in a format we read is named in
    a warning at the end. A folder is listed only when its turn comes.

    Args:
        folder: Where to look.
        on_error: Gets the path and the reason for each folder that cannot be listed, and for each
            picture in a format that we do not read. The search then goes on.
        also: Tells further files to yield, by their names.

    Raises:
        DataError: If a folder cannot be listed and there is no `on_error`.
    """
    unread: list[str] = []
    for name in walk(os.fspath(folder), on_error):
        if extension(name) in _IMAGES or (also and not name.endswith("/") and also(name)):
            yield Path(folder, name)
        elif on_error and extension(name) in _OTHER_PICTURES:
            on_error(Path(folder, name), f"not a {FORMAT_NAMES} image; save it as one")
        elif is_unread(name):
            unread.append(name)
    for line in _unread_lines(folder, unread):
        _log.warning(line)


@dataclasses.dataclass(frozen=True)
class Listing:
    """What a folder or a zip holds, as relative paths with `/` between their parts."""

    root: Path
    names: list[str]  # Files, and folders with a closing `/`, apart from hidden and system ones.
    encoding: str | None = None  # Of a zip's names.
    misencoded: frozenset[str] = frozenset()  # The names that are not in it, and so are garbled.

    @classmethod
    def of(cls, path: str | os.PathLike[str], encoding: str | None = None) -> "Listing":
        """Lists a folder or a zip, refusing one beyond the limits."""
        root = Path(path).expanduser().absolute()
        found: Iterable[str] = walk(str(root), alias=_links_into_split)
        misencoded: frozenset[str] = frozenset()
        with _archive(root, encoding) as archive:
            if archive:
                found = [n for n in sorted(archive.members) if n and not _has_junk(n)]
                misencoded = frozenset(archive.misencoded)
                if deep := [name for name in found if name.count("/") > MAX_DEPTH]:
                    raise DataError(f"{deep[0][:60]} in {root} goes over {MAX_DEPTH} folders deep.")
        if len(names := list(itertools.islice(found, MAX_FILES + 1))) > MAX_FILES:
            raise DataError(f"{root} holds over {MAX_FILES:,} files; name a smaller folder.")
        return cls(root, names, encoding, misencoded)

    @functools.cached_property
    def images(self) -> list[str]:
        """The files in a format that we read."""
        return sorted(name for name in self.names if extension(name) in _IMAGES)

    @functools.cached_property
    def folders(self) -> list[str]:
        """All folders, also those that a zip only implies."""
        parents = {name[: name.rfind("/") + 1] for name in self.names}
        return sorted({folder[:-1] for parent in parents for folder in ancestors(parent)})

    def unread(self) -> list[str]:
        """Returns lines on the files that may be pictures but are not in a format that we read."""
        return _unread_lines(self.root, [name for name in self.names if is_unread(name)])

    def stamps(self, names: Iterable[str]) -> dict[str, str]:
        """Returns for each of these files a change stamp, without reading it."""
        with _archive(self.root, self.encoding) as archive:
            if archive:
                members = ((name, archive.members[name]) for name in names)
                return {name: f"{member.file_size} {member.CRC}" for name, member in members}
        root = str(self.root)
        return {name: _stamp(f"{root}/{name}") for name in names}

    @contextlib.contextmanager
    def opened(self) -> Iterator[Callable[[str], ImageLike]]:
        """Yields a thread-safe function from a name to its image. A zip is never unpacked."""
        with _archive(self.root, self.encoding) as archive:
            yield archive.read if archive else lambda name: f"{self.root}/{name}"

    @contextlib.contextmanager
    def reader(self) -> Iterator[Callable[[str], bytes]]:
        """Yields a function from the name of a file of labels, or its full path, to its bytes."""
        with _archive(self.root, self.encoding) as archive:

            def read(name: str) -> bytes:
                member, path = archive and archive.members.get(name), self.root / name
                try:
                    if (member.file_size if member else path.stat().st_size) > MAX_LABEL_BYTES:
                        raise DataError(f"is over {MAX_LABEL_BYTES // 2**20} MiB; split it")
                    if archive and member:
                        return archive.read(name).getvalue()
                    if not path.is_file():
                        raise DataError("is not a file; check the path")
                    return path.read_bytes()
                except OSError as error:
                    raise DataError(f"{path}: {error.strerror}; check the path.") from None
                except DataError as error:
                    raise DataError(f"{path} {error}.") from None

            yield read


def is_photo(folder: Path, path: Path) -> bool:
    """Returns whether `find_images(folder, on_error)` yields or reports the file at `path`."""
    return is_picture(path.name) and not is_skipped(folder, path.relative_to(folder))


def is_picture(name: str) -> bool:
    """Returns whether a file's name is a picture's, in a format that we read or not."""
    return extension(name) in _IMAGES or extension(name) in _OTHER_PICTURES


def is_unread(name: str) -> bool:
    """Returns whether a file is neither an image that we read nor known to be a note."""
    kind = extension(name)
    return not (name.endswith("/") or kind in _IMAGES or kind in _NOTES)


def extension(name: str) -> str:
    """Returns the extension, a file's whole name if it has none, or "" for a folder."""
    return name.rpartition("/")[2].rpartition(".")[2].lower()


def stem(name: str) -> str:
    """Returns a file's name without its folders and its extension."""
    file = name.rpartition("/")[2]
    return file.rpartition(".")[0] or file


def ancestors(name: str) -> Iterator[str]:
    """Yields the folders above a file, each with its closing `/`."""
    return (name[: at + 1] for at, char in enumerate(name) if char == "/")


def _archive(root: Path, encoding: str | None) -> contextlib.AbstractContextManager[Archive | None]:
    is_zip = os.path.isfile(root)  # noqa: PTH113 (`Path` raises where it may not look.)
    return contextlib.closing(Archive(root, encoding)) if is_zip else contextlib.nullcontext()


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116 (Path objects would triple the time.)
    except OSError:
        return "missing"
    # A copy can keep a file's size and modification time, but not its ctime.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _links_into_split(link: str, target: str) -> bool:
    """Returns whether a link puts a folder into a split, as `train/Bolt` to `all/Bolt` does."""
    return bool(words.split_in(f"{link}/")) and not words.split_in(f"{target}/")


def _has_junk(name: str) -> bool:
    return any(map(is_junk, name.split("/")))


def _unread_lines(root: str | os.PathLike[str], names: list[str]) -> list[str]:
    kinds: dict[str, list[str]] = {}
    for name in names:
        kinds.setdefault(Path(name).suffix.lower() or "extensionless", []).append(name)
    return [
        f"Left out {len(files)} {kind} file(s) in {root}: {some(files)}. "
        f"To use them, save them as {FORMAT_NAMES}."
        for kind, files in kinds.items()
    ]
