"""Walks a tree, visiting each folder once and skipping system files and this product's output."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from sip17_tfds.errors import DataError

MAX_DEPTH = 64

OnError = Callable[[Path, str], None]
# Whether to follow a link to a folder that the walk reaches anyway, given both relative paths.
Alias = Callable[[str, str], bool]

_SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}
_SYSTEM_FOLDERS |= {"system volume information", "#recycle", "#snapshot", "@recycle"}
_SYSTEM_FOLDERS |= {"@recently-snapshot"}
_MARKERS = (
    "config",
    "study",
    "search",
    "settings",
    "review",
    "fit",
    "station",
    "check",
    "boxes",
    "videos",
)
_MARKER_START = re.compile(rb'\{\s*"format_version": \d+\b')
# How many folders may wrap an output, as in `runs/sip17/Syn_R/use_case_2/`.
_MAX_WRAPPERS = 5
_JUNCTION = 0xA0000003  # `stat.IO_REPARSE_TAG_MOUNT_POINT`, which only Windows has.


def is_junk(name: str) -> bool:
    """Returns whether a file or folder is hidden, or belongs to an operating system or a NAS."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FOLDERS or name == "Icon\r"


def is_skipped(root: Path, name: Path) -> bool:
    """Returns whether `walk` skips a relative path, for its own name or a folder's above it."""
    return any(map(is_junk, name.parts)) or any(_is_output(root / up) for up in name.parents[:-1])


def walk(root: str, on_error: OnError | None = None, alias: Alias | None = None) -> Iterator[str]:
    """Yields the relative names of files, and of folders with a closing `/`, sorted at each level.

    A folder goes by its own name rather than by a link's, and no link leads back up.

    Raises:
        DataError: If a folder cannot be listed or lies too deep, and there is no `on_error`.
    """
    top = Path(os.path.realpath(root))
    linked: set[Path] = set()  # The folders that were reached through a link.

    def fail(folder: str, reason: str) -> None:
        if on_error is None:
            raise DataError(reason) from None
        on_error(Path(folder), reason)

    def is_reached_anyway(name: str, target: Path) -> bool:
        if not target.is_relative_to(top):
            return False
        own = target.relative_to(top)
        return not any(map(is_junk, own.parts)) and not (alias and alias(name, own.as_posix()))

    def visit(folder: str, prefix: str, above: tuple[Path, ...], by_link: bool) -> Iterator[str]:
        if len(above) > MAX_DEPTH + 1:
            start = Path(root, *prefix.split("/")[:3])
            return fail(folder, f"{start} goes over {MAX_DEPTH} folders deep; flatten it.")
        try:
            with os.scandir(folder) as found:
                entries = sorted((e.name, *_kind(e)) for e in found if not is_junk(e.name))
        except OSError as error:
            reason = f"Cannot list {folder} ({error.strerror}); name a folder that you can read."
            return fail(folder, reason)
        for name, is_folder, is_link in entries:
            if not is_folder:
                yield prefix + name
                continue
            path = Path(folder, name)
            target = Path(os.path.realpath(path)) if is_link else above[-1] / name
            if is_link and (
                any(visited.is_relative_to(target) for visited in above)
                or is_reached_anyway(prefix + name, target)
            ):
                continue
            if is_linked := is_link or by_link:
                if target in linked:
                    continue
                linked.add(target)
            if not _is_output(path):
                yield f"{prefix}{name}/"
                yield from visit(str(path), f"{prefix}{name}/", (*above, target), is_linked)

    return visit(root, "", (top,), False)


def _kind(entry: os.DirEntry[str]) -> tuple[bool, bool]:
    """Returns whether an entry is a folder, and whether it is a link or a Windows junction."""
    try:
        if not entry.is_dir():
            return False, False
        tag = getattr(entry.stat(follow_symlinks=False), "st_reparse_tag", 0)
        return True, entry.is_symlink() or tag == _JUNCTION
    except OSError:  # A link to itself.
        return False, False


def _is_output(folder: Path, wrappers: int = _MAX_WRAPPERS) -> bool:
    """Returns whether this product wrote a folder, or it holds nothing but such folders."""
    try:
        if (folder / ".sip17-report").exists() or _has_marker(folder):
            return True
        with os.scandir(folder) as entries:
            inner = (
                wrappers > 0
                and entry.is_dir(follow_symlinks=False)
                and _is_output(Path(entry), wrappers - 1)
                for entry in entries
                if not is_junk(entry.name)
            )
            return next(inner, False) and all(inner)
    except OSError:  # The walk says what is wrong with it.
        return False


def _has_marker(folder: Path) -> bool:
    """A marker is known by how it starts, since on Windows the lock goes with its process."""
    for marker in (folder / f"{name}.json" for name in _MARKERS):
        if marker.is_file():
            with contextlib.suppress(OSError), marker.open("rb") as file:
                if (folder / ".lock").exists() or _MARKER_START.match(file.read(64)):
                    return True
    return False
