"""Preparing a folder of photos, with the search for copies, at two sizes and beside the release.

The photos are small, so that decoding does not hide the cost of all else.
"""

import shutil

import numpy as np
import release
from commands import last_numbers, python
from PIL import Image, ImageDraw, ImageFilter

COUNTS = (10_000, 100_000)

# Prints the seconds of a first load, of a second, and of one after a photo was added.
PREPARE = """
import pathlib, shutil, sys, time
from baselines import backend
import sip17_tfds, sip17_tfds.image_folder.image_folder_dataset_builder
source = sip17_tfds.Source(manual_dir=sys.argv[1], data_dir=sys.argv[2])
added, seconds = pathlib.Path(sys.argv[1], "part0", "added.jpg"), []
added.unlink(missing_ok=True)
for step in sys.argv[3:]:
    if step == "add":
        shutil.copy(added.with_name("000000.jpg"), added)
    start = time.perf_counter()
    getattr(sip17_tfds, "read" if step == "read" else "load")(source)
    seconds.append(time.perf_counter() - start)
added.unlink(missing_ok=True)
print(*seconds)
"""


def write_photos(folder, count):
    """Writes JPEGs of 120x120, each a part on a textured belt. One in 20 is another, mirrored."""
    rng = np.random.default_rng(0)
    belt = Image.fromarray(rng.integers(60, 256, (1500, 1500, 3), dtype=np.uint8))
    belt, recent = belt.filter(ImageFilter.GaussianBlur(1)), {}
    for number in range(count):
        part = number % 5
        if number % 100 >= 95:
            photo = recent[part].transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        else:
            left, top, x, y, radius, turn = rng.integers(
                [0, 0, 40, 40, 17, 0], [1380, 1380, 80, 80, 37, 360]
            ).tolist()
            photo = recent[part] = belt.crop((left, top, left + 120, top + 120))
            ImageDraw.Draw(photo).regular_polygon((x, y, radius), 3 + part, turn, (40, 40, 50))
        path = folder / f"part{part}" / f"{number:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        photo.save(path, quality=85)
    return folder


def run(scratch):
    old, _ = release.trees(scratch)
    print(
        f"\n| JPEGs | {release.RELEASE}, s | First load, s | Again, s | One more photo, s ", end=""
    )
    print("| `read` again, s | Peak, MB |\n" + "|---" * 7 + "|")
    for count in COUNTS:
        photos, cache = write_photos(scratch / f"photos_{count}", count), scratch / "photo_cache"
        before = last_numbers(python("-c", PREPARE, photos, cache, "first", tree=old)[0])
        shutil.rmtree(cache)
        lines, _, peak = python("-c", PREPARE, photos, cache, "first", "again", "add", "read")
        times = " | ".join(f"{seconds:.1f}" for seconds in before + last_numbers(lines))
        print(f"| {count:,} | {times} | {peak:.0f} |", flush=True)
        shutil.rmtree(cache)
