"""Parts that are taught by their CAD files, with the station's recent pictures as unlabelled ones.

Run as a module, it reads one mesh: that may take a core and gigabytes, which the line cannot spare.
"""

import contextlib
import shutil
import subprocess
import sys
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from sip17_tfds.errors import DataError

FOLDER = "cad"

_SECONDS = 300


def check(path: Path) -> None:
    """Raises `DataError` unless a fit can use this file."""
    command = [sys.executable, "-P", "-X", "utf8", "-m", __name__, path.name]
    try:
        done = subprocess.run(
            command, cwd=path.parent, capture_output=True, encoding="utf-8", timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise DataError(f"{path.name} takes too long to read; export it more coarsely.") from None
    if done.returncode:
        raise DataError(done.stdout.strip() or f"{path.name} cannot be read; export it again.")


def listed(folder: Path) -> Iterator[tuple[str, Path]]:
    """Yields the class and the path of each stored file."""
    for path in sorted(folder.glob("[!.]*.*")):
        yield urllib.parse.unquote(path.stem), path


def staged(
    meshes: Mapping[str, Path],
    pictures: Iterable[tuple[str, bytes]],
    arguments: Sequence[str],
    folder: Path,
) -> list[str]:
    """Writes `cad` and `unlabelled` into a folder, and returns the flags that name them.

    Args:
        meshes: The files, by the name that each is to have without its ending.
        pictures: The name and the contents of recent pictures.
        arguments: The fit's so far. The files of its own `--cad` join, unless one is replaced.
        folder: Where to write.
    """
    from sip17_tfds.cad.meshes import files_in

    own = [flag.removeprefix("--cad=") for flag in arguments if flag.startswith("--cad=")]
    named = {path.stem: path for path in (files_in(own[-1]) if own else ())} | dict(meshes)
    (cad := folder / FOLDER).mkdir(parents=True)
    for name, path in {name.casefold(): (name, path) for name, path in named.items()}.values():
        with contextlib.suppress(FileNotFoundError):  # A person has just dropped it.
            shutil.copy2(path, cad / f"{name}{path.suffix}")
    (unlabelled := folder / "unlabelled").mkdir()
    for name, data in pictures:
        (unlabelled / name).write_bytes(data)
    return [f"--cad={cad}", *[f"--unlabelled={unlabelled}"] * any(unlabelled.iterdir())]


if __name__ == "__main__":
    from sip17_tfds.cad import read_mesh

    try:
        read_mesh(sys.argv[1])
    except DataError as error:
        print(error)
        sys.exit(1)
