"""The data set `cad`: renders to train on, and real photos as `test` and `ood`."""

import contextlib
from collections.abc import Iterator, Sequence

from PIL import Image

from sip17_tfds.cad import estimating, rendering
from sip17_tfds.cad.meshes import Mesh, read_folder
from sip17_tfds.catalog import Catalog, Fetch, Item, part_name
from sip17_tfds.errors import DataError, some
from sip17_tfds.image_folder.layout import without_ignored
from sip17_tfds.images import ImageLike
from sip17_tfds.source import CadSource

_RENDERED = "+renders"  # Before a render's name.


def find(source: CadSource, photos: Catalog | None) -> Catalog:
    """Returns the renders, each of which is made when it is asked for, and the held-out photos.

    Training and validation photos only show the scene, and their labels are not used. Without
    photos, `test` and `ood` are rendered too.
    """
    meshes = read_folder(str(source.cad))
    spellings = {mesh.name.casefold(): mesh.name for mesh in meshes}
    real = [
        item._replace(part=spellings.get(item.part.casefold(), item.part))
        for item in (photos.items if photos else ())
    ]
    unknown = {item.part for item in real if item.split == "ood"}
    if photos:  # Renders must not join real unknown parts.
        unknown |= {part_name(name) for name in source.ood_classes}
    known = [mesh for mesh in meshes if mesh.name not in unknown]
    tested, shown, left_out = _held_out(real, {mesh.name for mesh in known}, unknown, source)

    pictures = _pictures(photos, shown, source) if photos else []
    found = estimating.estimate(meshes, pictures, None, source.pixels_per_mm, source.camera_tilt)
    items, stamps, scene = [], {}, found.scene.digest
    for mesh in known:
        for number in range(source.renders):
            items.append(Item(f"{_RENDERED}/{mesh.name}/{number:05}", mesh.name, "train"))
            stamps[items[-1].name] = f"{mesh.digest} {scene} {rendering.VERSION}"
    if photos:
        stamps |= {item.file: photos.stamps[item.file] for item in tested}
    words = "; ".join(f"{key.lower()}: {value}" for key, value in found.words().items())
    return Catalog(
        without_ignored(items, source.ignore) + tested,
        lambda: _opened(known, found, photos),
        " and ".join([str(meshes[0].path.parent.resolve()), *([photos.place] if photos else [])]),
        stamps,
        f"renders of CAD files ({words})",
        [*left_out, *found.doubts, *found.warnings],
        may_hold_copies=False,
    )


def _held_out(
    real: Sequence[Item], known: set[str], unknown: set[str], source: CadSource
) -> tuple[list[Item], list[Item], list[str]]:
    """Returns the photos to test on, those that show the scene, and warnings."""
    named = [item for item in real if item.split != "ood" and item.part not in unknown]
    if real and not any(item.part in known for item in named):
        raise DataError(
            f"No known class of the photos ({some(sorted({item.part for item in named}))}) has a "
            f"file in --cad={source.cad}; name each file after its class."
        )
    warnings = []
    if without := sorted({item.part for item in named} - known):
        warnings.append(f"Class {some(without)} has no CAD file, so it counts as an unknown part.")
    split = "test" if any(item.split == "test" for item in named) else None
    tested = [
        item._replace(split="test" if item.part in known and item.split != "ood" else "ood")
        for item in real
        if item.part not in known or split in (None, item.split)
    ]
    spare = [item for item in named if split not in (None, item.split) and item.part in known]
    return tested, spare or named, warnings


def _pictures(photos: Catalog, items: Sequence[Item], source: CadSource) -> list[Image.Image]:
    pictures = []
    with photos.opened() as fetch:
        for item in estimating.evenly(sorted(items, key=lambda item: item.name)):
            with contextlib.suppress(DataError):  # A damaged one is named if it is tested on.
                pictures.append(photos.picture(fetch, item, source.pixel_scale))
    return pictures


@contextlib.contextmanager
def _opened(
    meshes: Sequence[Mesh], found: estimating.Estimate, photos: Catalog | None
) -> Iterator[Fetch]:
    renderers = {f"{_RENDERED}/{m.name}": rendering.Renderer(m, found.scene, 0) for m in meshes}
    with photos.opened() if photos else contextlib.nullcontext(str) as photo:

        def fetch(name: str) -> ImageLike:
            part, _, number = name.rpartition("/")
            return renderers[part](int(number)).image if part in renderers else photo(name)

        yield fetch
