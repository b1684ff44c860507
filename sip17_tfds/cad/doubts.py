"""Names the CAD files that are unlikely to show their part, as one in another unit is."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sip17_tfds.cad.matching import Match
from sip17_tfds.cad.meshes import Mesh
from sip17_tfds.catalog import printable
from sip17_tfds.errors import some

_GAP = 3  # Between the lengths of two parts that are next in size.
_LEAST_PHOTOS = 3
_LEAST_SHARE = 0.25  # A mesh is in doubt if it explains less than this share of its photos.


def of_meshes(meshes: Sequence[Mesh], shown: Iterable[Mesh] = ()) -> Iterator[str]:
    """Yields what the files themselves put in doubt. Photos vouch for the size of those `shown`."""
    ranked, vouched = sorted(meshes, key=lambda mesh: mesh.size[0]), set(shown)
    for count, (small, large) in enumerate(itertools.pairwise(ranked), 1):
        fewer, nearest = (
            (ranked[:count], large) if 2 * count <= len(ranked) else (ranked[count:], small)
        )
        odd = [mesh for mesh in fewer if not (mesh.states_unit or mesh in vouched)]
        if odd and large.size[0] > _GAP * small.size[0]:
            lengths = " to ".join(dict.fromkeys(f"{m.size[0]:.3g}" for m in (odd[0], odd[-1])))
            yield (
                f"{_files(odd)} would be {lengths} mm long, far from the {nearest.size[0]:.3g} mm "
                f"of {_files([nearest])}; if the unit is not millimetres, export it again."
            )
    if flat := [mesh for mesh in meshes if mesh.size[2] < 1e-4 * mesh.size[0]]:
        yield f"{_files(flat)} has no thickness; export the solid, not a sketch or one face."
    for one, other in itertools.pairwise(sorted(meshes, key=lambda mesh: mesh.digest)):
        if one.digest == other.digest:
            yield f"{_files([one, other])} hold the same shape; export one of them again."


def given_photos(meshes: Sequence[Mesh], labels: Sequence[int], found: Match) -> Iterator[str]:
    """Yields those doubts, and the meshes that explain no photos, whose `labels` may be -1."""
    given, named = np.array(labels), found.named
    counts = np.bincount(named[named >= 0], minlength=len(meshes))
    yield from of_meshes(meshes, itertools.compress(meshes, counts >= _LEAST_PHOTOS))
    fix = "check that it holds that part alone, in millimetres."
    idle = []
    for number, mesh in enumerate(meshes):
        own, count = int((given == number).sum()), int((named[given == number] >= 0).sum())
        if own >= _LEAST_PHOTOS and count < _LEAST_SHARE * own:
            yield (
                f"Only {count} of {own} photos of {mesh.name!r} have the outline of "
                f"{_files([mesh])}, which is {mesh.size[0]:.3g} mm long; {fix}"
            )
        elif not own and not counts[number]:
            idle.append(mesh)
    strays, unlabelled = int((named[given < 0] < 0).sum()), int((given < 0).sum())
    if idle and strays >= max(_LEAST_PHOTOS, unlabelled / len(meshes) / 2):
        yield (
            f"No photo has the outline of {_files(idle)}, and {strays} have that of no CAD file; "
            f"if they show such a part, {fix}"
        )


def _files(meshes: Iterable[Mesh]) -> str:
    return some(printable(mesh.path.name) for mesh in meshes)
