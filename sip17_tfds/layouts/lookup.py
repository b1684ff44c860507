"""A file of labels, and the photos that its cells name."""

import codecs
import collections
import difflib
import functools
import posixpath
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import webencodings

from sip17_tfds.errors import DataError, some
from sip17_tfds.files import stem
from sip17_tfds.layouts import words
from sip17_tfds.source import Source


class Labels(NamedTuple):
    """A file of labels: its path among the photos or in full, its bytes, and how to read it."""

    name: str
    data: bytes
    source: Source

    def text(self) -> str:
        """Returns the contents. A byte-order mark wins over `--labels_encoding`."""
        codec = codecs.lookup(self.source.labels_encoding or "utf-8")
        try:
            return webencodings.decode(self.data, webencodings.Encoding("", codec), "strict")[0]
        except UnicodeError:
            raise DataError(
                f"{self.name} is not in {codec.name}; save it as UTF-8, or give its code page, "
                "such as --labels_encoding=cp1252."
            ) from None

    @property
    def split(self) -> str:
        """The split that the file's own name mentions, or ""."""
        return words.split_and_rest(stem(self.name))[0]


class Lookup:
    """Finds a photo by the end of its path, however another computer or a spreadsheet wrote it."""

    def __init__(self, photos: Sequence[str]) -> None:
        self.photos = photos

    @functools.cached_property
    def _by_end(self) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for name in self.photos:
            *folders, file = _plain(name).split("/")
            short = stem(file)
            # A spreadsheet drops the zeros of `007`.
            for end in {file, short, f"/{short.lstrip('0')}" if short.isdecimal() else file}:
                found[end].append(name)
                for folder in () if end.startswith("/") else reversed(folders):
                    end = f"{folder}/{end}"
                    found[end].append(name)
        return dict(found)

    @functools.cached_property
    def _folders(self) -> set[str]:
        paths = {name.rpartition("/")[0] for name in self.photos}
        return {folder for path in paths for folder in _plain(path).split("/")}

    def candidates(self, cell: str) -> list[str]:
        """Returns the photos that a cell may name."""
        steps = [step for step in _plain(cell).split("/") if step not in ("", ".", "..")][-70:]
        for start in range(len(steps)):
            if found := self._by_end.get("/".join(steps[start:])):
                return found
            # What is left of `bolt/1.jpg` would be some other folder's photo.
            if steps[start] in self._folders and start == len(steps) - 2:
                return []
        return self._by_end.get(f"/{cell.lstrip('0')}", []) if cell.isdecimal() else []

    def nearest(self, cell: str) -> str:
        """Returns the photo whose name is most like a cell's, to show how the two differ."""
        names = {name.rpartition("/")[2]: name for name in self.photos[:2000]}
        file = cell.replace("\\", "/").rpartition("/")[2][-200:]
        return names[difflib.get_close_matches(file, names, 1, 0)[0]] if names else ""

    def missing(self, labels: Labels, names: Sequence[str]) -> list[str]:
        """Returns a line on the missing photos, which are an error without `--skip_damaged`."""
        problem = f"{len(names)} image(s) that {labels.name} names are missing ({some(names, 3)})"
        if names and not labels.source.skip_damaged:
            raise DataError(
                f"{problem}, and the nearest name here is {self.nearest(names[0])!r}; correct the "
                "names, add the images, or pass --skip_damaged."
            )
        return [f"{problem}, and are left out."] if names else []

    def one(self, cell: str, labels: Labels, split: str = "", part: str = "") -> str | None:
        """Returns the photo that a cell names, going by where the labels lie if several fit."""
        found = self.candidates(cell)
        if len(found) > 1:
            written, home = cell.replace("\\", "/"), labels.name[: labels.name.rfind("/") + 1]
            exact = posixpath.normpath(home + written)
            for fits in (
                lambda name: words.split_in(name) == split,
                lambda name: exact in (name, name.rpartition(".")[0]),
                lambda name: name.startswith(home),
                lambda name: part in name.split("/")[:-1],
                lambda name: name.endswith(written),
            ):
                found = [name for name in found if fits(name)] or found
        if len(found) > 1:
            raise DataError(
                f"{cell!r} in {labels.name} may be {some(found, 3)}; "
                "write the folder and the extension too."
            )
        return found[0] if found else None


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/").casefold()
