"""Times the renderer of CAD files, and checks the scene's estimate on shapes that it makes.

python tests/benchmarks/cad.py [parts] [triangles] [scenes]
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import trimesh

from sip17_tfds import cad

SCENE = cad.Scene((6, 7), (30, 50), (np.full((1, 1, 3), 200, np.uint8),))
make = trimesh.creation


def write_parts(folder, count):
    """Writes screws, brackets, spacers and cones of growing size."""
    for number in range(count):
        side = 10 + 1.5 * number
        screw = make.cylinder(2, side).apply_translation((0, 0, side / 2))
        leg = make.box((2, 12, 12)).apply_translation((side / 2, 0, 5))
        kinds = (
            screw + make.cylinder(4, 3, sections=6),
            make.box((side, 12, 2)) + leg,
            make.annulus(side / 4, side / 2, 4),
            make.cone(side / 3, side),
        )
        kinds[number % 4].export(folder / f"part_{number:02}.stl")


def timed(path, cache=None):
    """Returns the seconds and the CPU seconds to read and render, and the number of renders."""
    start = np.array([time.perf_counter(), time.process_time()])
    count = sum(map(len, cad.render(cad.read_folder(path), SCENE, cache_dir=cache)))
    return *([time.perf_counter(), time.process_time()] - start), count


def parts(folder):
    print("| Work | Seconds | CPU ms a render |")
    for work, count in ("Fifteen parts", 15), ("Again", 15), ("With one more", 16):
        (meshes := folder / "meshes").mkdir(exist_ok=True)
        write_parts(meshes, count)
        seconds, cpu, renders = timed(meshes, folder / "cache")
        print(f"| {work} | {seconds:.1f} | {1000 * cpu / renders:.1f} |")
    print(f"Peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


def triangles(folder):
    print("| Triangles | Seconds to read and render | CPU seconds |")
    times = []
    for sections in (25, 20), (1000, 500):
        make.torus(12, 4, *sections).export(folder / "ring.stl")
        times.append(min(timed(folder)[:2] for _ in range(2)))
        print(f"| {2 * np.prod(sections):,} | {times[-1][0]:.2f} | {times[-1][1]:.2f} |")
    print("Ratio: {:.2f}, and {:.2f} in CPU time".format(*np.divide(times[1], times[0])))


def scenes(folder):
    """The photos are renders, in any colour on any belt. Two of their ten parts are unknown."""
    write_parts(folder, 10)
    meshes = cad.read_folder(folder)
    print("| Scale | Found | Tilt | Found | CPU seconds |")
    for seed, (scale, tilt) in enumerate([(3, 0), (12, 15), (5, 30), (8, 45), (2, 60)], 1):
        scene = cad.Scene((0.95 * scale, 1.05 * scale), (max(0, tilt - 5), tilt + 5))
        photos = [r.image for each in cad.render(meshes, scene, 10, seed) for r in each]
        start = time.process_time()
        found = cad.estimate(meshes[1:-1], photos)
        row = scale, found.pixels_per_mm, tilt, found.camera_tilt, time.process_time() - start
        print("".join(f"| {np.nan if x is None else x:.3g} " for x in row) + "|", *found.warnings)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("parts", "triangles", "scenes"):
        with tempfile.TemporaryDirectory() as scratch:
            {"parts": parts, "triangles": triangles, "scenes": scenes}[part](Path(scratch))
