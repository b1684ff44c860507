"""Reads CAD files into millimetres. Each file is one part, and its name is the class."""

import dataclasses
import functools
import hashlib
import io
import itertools
import logging
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sip17_tfds.cad import extra, resting
from sip17_tfds.catalog import part_name, printable
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import is_picture, is_unread

SUFFIXES = (".stl", ".obj", ".ply", ".3mf", ".step", ".stp")
MAX_BYTES = 200 * 2**20
MAX_TRIANGLES = 2_000_000
MAX_STEP_SECONDS = 120
MIN_MM, MAX_MM = 0.3, 5000  # Of a part's longest side.

_STATE_UNITS = (".3mf", ".step", ".stp")
_MILLIMETRES = {"micron": 1e-3, "millimeter": 1, "centimeter": 10, "inch": 25.4, "foot": 304.8}
_MILLIMETRES |= {"meter": 1000}
_FINE_TRIANGLES = 50_000  # Beyond these, detail that no render shows is dropped.
_CELLS, _HULL_CELLS = 160, 48
_TESSELLATE = """
import pathlib, sys, cascadio
glb = cascadio.load(sys.stdin.buffer.read(), "step", 0.01, 0.3, tol_relative=True)
pathlib.Path(sys.argv[1]).write_bytes(glb)
"""

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Mesh:
    """A part.

    Attributes:
        name: Its class.
        path: Its file.
        triangles: float32 `[T, 3, 3]` in millimetres, about the centre of mass.
        normals: float32 `[T, 3]`, to either side.
        triangle_count: How many the file has, which may be more than T.
    """

    name: str
    path: Path
    triangles: np.ndarray
    normals: np.ndarray
    triangle_count: int

    @property
    def states_unit(self) -> bool:
        """Whether its format does. The others are taken as millimetres."""
        return self.path.suffix.lower() in _STATE_UNITS

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the shape."""
        return hashlib.sha256(self.triangles.tobytes()).hexdigest()[:16]

    @functools.cached_property
    def size(self) -> tuple[float, ...]:
        """The sides of its box along the file's axes, in millimetres, the longest first."""
        return tuple(sorted(np.ptp(self.triangles, axis=(0, 1)).tolist(), reverse=True))

    @functools.cached_property
    def corners(self) -> np.ndarray:
        """The corners of its convex hull, `[N, 3]`."""
        points = self.triangles.reshape(-1, 3)
        if len(points) > _FINE_TRIANGLES:
            points = points[_stand_ins(points, _HULL_CELLS, np.ptp(points, axis=0))]
        points = np.unique(points.view("V12")).view(np.float32).reshape(-1, 3)
        return points[np.unique(resting.convex_hull(points).vertices % len(points))]

    @functools.cached_property
    def poses(self) -> resting.Poses:
        """The ways in which it comes to rest."""
        return resting.poses(self.corners)


def files_in(folder: str | os.PathLike[str]) -> list[Path]:
    """Returns the CAD files in a folder and below it, or the one file that is named."""
    root = Path(folder).expanduser()
    if not root.exists():
        raise DataError(f"{_shown(root)} does not exist; name a folder of CAD files.")
    below = (path for path in root.rglob("*") if path.is_file())
    seen = (p for p in below if not any(name[0] == "." for name in p.relative_to(root).parts))
    found = [root] if root.is_file() else sorted(seen)
    paths = [path for path in found if path.suffix.lower() in SUFFIXES]
    if not paths:
        raise DataError(
            f"{_shown(root)} holds no CAD file; add one for each part, named after its class and "
            f"ending in {', '.join(SUFFIXES)}."
        )
    parts = {path.stem.casefold() for path in paths}
    others = [p.name for p in found if p.stem.casefold() not in parts and p.suffix != ".mtl"]
    if unread := [printable(name) for name in others if is_unread(name) and not is_picture(name)]:
        _log.warning(
            f"Left out {some(unread)} in {_shown(root)}, so such a part would be unknown; export "
            "it as STEP, 3MF, STL, OBJ or PLY."
        )
    return paths


def read_folder(folder: str | os.PathLike[str]) -> list[Mesh]:
    """Returns a folder's parts, sorted by name.

    Raises:
        DataError: Naming the first file that cannot be used.
    """
    by_name: dict[str, Path] = {}
    for path in files_in(folder):
        if (other := by_name.setdefault(part_name(path.stem).casefold(), path)) != path:
            raise DataError(f"{_shown(other)} and {_shown(path)} name the same class; keep one.")
    meshes = sorted(map(read_mesh, by_name.values()), key=lambda mesh: mesh.name)
    check_units(meshes)
    return meshes


def read_mesh(path: str | os.PathLike[str], name: str | None = None) -> Mesh:
    """Returns a file's part, whose class is `name` or else the file's stem.

    Raises:
        DataError: If the file is empty, damaged or too large, or no part has its size.
    """
    path = Path(path)
    suffix, name = path.suffix.lower(), part_name(name or path.stem)
    if suffix not in SUFFIXES:
        raise DataError(f"{_shown(path)} is no CAD file; use one of {', '.join(SUFFIXES)}.")
    needed = {".3mf": ("lxml", "networkx"), ".step": ("cascadio",), ".stp": ("cascadio",)}
    for package in ("trimesh", *needed.get(suffix, ())):
        extra.module(package)
    try:
        with np.errstate(all="ignore"):
            return _mesh(name, path, _triangles(_contents(path), suffix))
    except DataError as error:
        raise DataError(f"{_shown(path)} {error}.") from None
    except OSError as error:
        raise DataError(f"{_shown(path)} cannot be read ({error.strerror}); check it.") from error


def check_units(meshes: Sequence[Mesh]) -> None:
    """Refuses files that state no unit, and are far smaller than as many parts or more."""
    ranked = sorted(meshes, key=lambda mesh: mesh.size[0])
    for count, (small, large) in enumerate(itertools.pairwise(ranked), 1):
        side, gap = small.size[0], large.size[0] / small.size[0]
        odd = [mesh for mesh in ranked[:count] if not mesh.states_unit]
        fits_as_inches = 25.4 * side < 3 * ranked[-1].size[0]
        if odd and fits_as_inches and 2 * count <= len(ranked) and gap > (3 if side < 2.5 else 15):
            unit = "metres" if gap > 160 else "inches"
            raise DataError(
                f"{some(printable(mesh.path.name) for mesh in odd)} would be at most {side:.3g} mm "
                f"long, beside parts of {large.size[0]:.3g} mm and more, so the unit may be "
                f"{unit}; export in millimetres, or as 3MF or STEP, which state their unit."
            )


def _shown(path: Path) -> str:
    return " ".join(printable(str(path)).splitlines())


def _contents(path: Path) -> bytes:
    size = path.stat().st_size
    if size <= MAX_BYTES and zipfile.is_zipfile(path) and path.suffix.lower() == ".3mf":
        try:
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
        except zipfile.BadZipFile:
            raise DataError("is a damaged 3MF file; export it again") from None
    if size > MAX_BYTES:
        raise DataError(
            f"holds {size / 2**20:,.0f} MiB, over the limit of {MAX_BYTES // 2**20} MiB; "
            "export it more coarsely"
        )
    if not size:
        raise DataError("is empty; export it again")
    return path.read_bytes()


def _triangles(contents: bytes, suffix: str) -> np.ndarray:
    """Returns all of a file's triangles `[T, 3, 3]`, in millimetres if it states a unit."""
    kind, unit = suffix[1:], 1.0
    if kind == "stl" and contents[83:84] == b"\0":  # Text never has this byte.
        contents = _exact_stl(contents)
    try:
        if kind in ("step", "stp"):
            contents, kind, unit = _tessellated(contents), "glb", 1000
        # From memory, so that no file that this one names is opened.
        scene = extra.module("trimesh").load_scene(
            io.BytesIO(contents), kind, process=False, skip_materials=True
        )
        placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
        bodies = [(scene.geometry[name], matrix) for matrix, name in placed]
        bodies = [(body, matrix) for body, matrix in bodies if len(getattr(body, "faces", ()))]
        _check_count(sum(len(body.faces) for body, _ in bodies))
        if kind == "3mf":
            unit = _MILLIMETRES[bodies[0][0].units.removesuffix("s")]
        pieces = [
            (unit * (body.vertices @ matrix[:3, :3].T + matrix[:3, 3])).astype("f4")[body.faces]
            for body, matrix in bodies
        ]
    except (DataError, MemoryError):
        raise
    except Exception as error:  # The parsers raise whatever the wrong byte leads to.
        raise DataError(
            f"is damaged, or is no {suffix[1:].upper()} file; export it again"
        ) from error
    return np.concatenate(pieces)


def _exact_stl(contents: bytes) -> bytes:
    """Returns a binary STL whose count fits its length, or trimesh would take it for text."""
    stated = int.from_bytes(contents[80:84], "little")
    held, spare = divmod(len(contents) - 84, 50)
    if stated > held:
        raise DataError(f"breaks off after {held:,} of {stated:,} triangles; export it again")
    count = stated if stated and spare else held  # Some writers pad, and some leave the count 0.
    _check_count(count)
    return contents[:80] + count.to_bytes(4, "little") + contents[84 : 84 + 50 * count]


def _tessellated(step: bytes) -> bytes:
    """Returns a GLB file, from another process: OpenCASCADE prints, and may hang or crash."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "part.glb")
        command = [sys.executable, "-P", "-c", _TESSELLATE, str(result)]
        try:
            subprocess.run(
                command, input=step, capture_output=True, timeout=MAX_STEP_SECONDS, check=True
            )
        except subprocess.TimeoutExpired:
            raise DataError(
                f"takes over {MAX_STEP_SECONDS} s to turn into triangles; export it as STL or 3MF"
            ) from None
        return result.read_bytes()


def _check_count(count: int) -> None:
    if not count:
        raise DataError("holds no triangles, so it is empty or damaged; export it again")
    if count > MAX_TRIANGLES:
        raise DataError(
            f"has {count:,} triangles, over the limit of {MAX_TRIANGLES:,}; export it more coarsely"
        )


def _mesh(name: str, path: Path, triangles: np.ndarray) -> Mesh:
    if not np.isfinite(triangles).all():
        raise DataError("has corners that are not numbers, so it is damaged; export it again")
    points = triangles.reshape(-1, 3)
    longest = max(float(np.ptp(points[:, axis])) for axis in range(3))
    if longest and not MIN_MM <= longest <= MAX_MM:
        guess = "; if its unit is metres," if longest < MIN_MM else ";"
        raise DataError(
            f"would be {longest:.3g} mm long, outside {MIN_MM} to {MAX_MM:,} mm{guess} "
            "export it in millimetres"
        )
    kept, coarse = np.arange(len(triangles)), triangles
    if len(triangles) > _FINE_TRIANGLES and longest:
        a, b, c = (merged := _stand_ins(points, _CELLS, longest).reshape(-1, 3)).T
        kept = np.flatnonzero((a != b) & (b != c) & (c != a))
        coarse = points[merged[kept]]
    # Those from before the merging, which shade smoothly.
    normals = np.cross(*np.diff(triangles[kept], axis=1).transpose(1, 0, 2))
    lengths = np.linalg.norm(normals, axis=1)
    if not (has_area := lengths > 0).any():
        raise DataError("has no surface; export it again")
    coarse, normals = coarse[has_area], normals[has_area] / lengths[has_area, None]
    centred = (coarse - resting.centre_of_mass(coarse)).astype(np.float32)
    return Mesh(name, path, centred, normals, len(triangles))


def _stand_ins(points: np.ndarray, cells: int, span: float | np.ndarray) -> np.ndarray:
    """Returns for each point the last one in its cell, of a grid with `cells` along `span`."""
    keys = np.zeros(len(points), np.int32)
    for column, length in zip(points.T, np.broadcast_to(span, 3), strict=True):
        steps = (column - column.min()) * np.float32((cells - 1) / max(length, 1e-9))
        keys = keys * cells + np.rint(steps).astype(np.int32)
    last = np.zeros(cells**3, np.int32)
    last[keys] = np.arange(len(points))
    return last[keys]
