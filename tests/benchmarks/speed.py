"""The line's features through each interface, each beside its peer or its floor.

    python tests/benchmarks/speed.py DATA SCRATCH [decisions] [classes] [cores] [fits] [commands]

`finder.py`, `plc.py` and `fit.py damage` give the rows on frames, the PLC and damage.
"""

import functools
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fit
import numpy as np
import release
import station
from PIL import Image

from sip17_line import Classifier, onnx_model
from sip17_line.capture import videos
from sip17_tfds.files import find_images
from sip17_tfds.images import read_picture


def row(title, ours, other, unit):
    print(f"| {title} | {ours:.3g} {unit} | {other:.3g} {unit} | {ours / other:.2f} |")


def export(scratch, photos):
    folder = scratch / "exports" / photos.name
    if not (folder / "report.html").exists():
        fit.timed(f"Fitting {photos.name}", "fit", photos, f"--output_dir={folder}")
    return folder / "export"


def in_turns(*contenders):
    """Returns the median CPU milliseconds a file of each pair of a function and its files."""
    return np.median([[fit.each_ms(*own) for own in contenders] for _ in range(7)], axis=0)


def some(folder, count=100):
    files = list(find_images(folder))
    return files[:: 1 + len(files) // count]


def decisions(data, scratch):
    session = onnx_model.session((data / "peers/yolo11n_cls.onnx").read_bytes())
    yolo = functools.partial(fit.classified, session)
    for name in ("sorter", "coffee", "component"):
        decide = Classifier.load(export(scratch, data / f"{name}_photos")).decide
        for split in ("test", "ood"):
            files = some(data / f"{name}_photos" / split)
            row(f"{name}, {split}; YOLO", *in_turns((decide, files), (yolo, files)), "ms")
    large = [scratch / f"large_{number}.jpg" for number in range(5)]
    for file, source in zip(large, some(data / "component_photos/test"), strict=False):
        read_picture(source).resize((2240, 2240), Image.Resampling.BICUBIC).save(file, quality=90)
    for title, other in (("YOLO", yolo), ("decoding", read_picture)):
        row(f"5 megapixels; {title}", *in_turns((decide, large), (other, large)), "ms")


def classes(data, scratch):
    contenders = []
    for count, each in ((500, 6), (5, 60)):
        root = scratch / f"classes_{count}"
        if not (root / "scale/out/report.html").exists():
            fit.scale(root, count * (each + 1), count)
        pictures = [Image.open(file).rotate(40) for file in some(root / "scale/photos")]
        for number, picture in enumerate(pictures):
            picture.save(root / f"{number}.jpg")
        contenders.append((Classifier.load(root / "scale/out").decide, [*root.glob("*.jpg")]))
    row("500 classes; 5", *in_turns(*contenders), "ms")


def cores(data, scratch):
    model = export(scratch, data / "sorter_photos")
    paths = list(find_images(data / "sorter_photos"))

    def predict(pinned):
        """From its first row to its last, so that its start-up does not count."""
        command = [*pinned, *station.SIP17, "predict", f"--model_dir={model}", *paths]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            times = [time.perf_counter() for _ in run.stdout][1:]
        return (len(times) - 1) / (times[-1] - times[0])

    def serve(pinned):
        flags = [f"--model_dir={model}", f"--state_dir={fit.fresh(scratch / 'state')}", "--port=0"]
        with station.started(*pinned, *station.SIP17, "serve", *flags) as (_, connect):

            def send(share):
                connection = connect()
                for path in paths[share::8]:
                    station.call(connection, "/v1/decisions", path.read_bytes())
                return len(paths[share::8])

            send(7)
            start = time.perf_counter()
            with ThreadPoolExecutor(4) as pool:
                return sum(pool.map(send, range(4))) / (time.perf_counter() - start)

    for title, work in (("predict", predict), ("HTTP, four callers", serve)):
        rates = [[work(["taskset", "-c", own]) for own in ("0,1", "0")] for _ in range(3)]
        row(f"{title}, on two cores; on one", *np.median(rates, axis=0), "a second")


def fits(data, scratch):
    photos, parts = fit.fresh(scratch / "fifteen"), {}
    for file in sorted(data.glob("sorter_photos/*/*/*"), key=lambda f: f.name.rsplit("_", 1)[-1]):
        parts.setdefault(file.parent.name, []).append(file)
    for name, files in parts.items():
        (photos / name).mkdir(parents=True)
        for number in range(12):  # From the earlier half, as in the scorecard.
            shutil.copy(files[number * (len(files) // 2) // 12], photos / name)
    old, new = release.trees(scratch)

    def seconds(title, photos, tree, *flags, is_first=True):
        cache = fit.fresh(scratch / "cache") if is_first else scratch / "cache"
        flags = *flags, f"--data_dir={cache}", f"--output_dir={fit.fresh(scratch / 'out')}"
        return fit.timed(title, "fit", photos, *flags, tree=tree)

    for own in (data / "sorter_photos", photos):
        before, now = seconds("The release", own, old), seconds("This tree", own, new)
        row(f"First fit, {own.name}; the release", now, before, "s")
    seconds("Without one part", photos, new, "--ignore=Plate_2x3")
    again = seconds("With it", photos, new, is_first=False)
    row("One more part; the release's first fit", again, before, "s")


def commands(data, scratch):
    photos = data / "sorter_photos"
    model, test = f"--model_dir={export(scratch, photos)}", photos / "test"

    def seconds(*arguments):
        start = time.perf_counter()
        subprocess.run(arguments, capture_output=True, check=True)
        return time.perf_counter() - start

    imports = "import numpy, onnxruntime, PIL.Image, cv2"
    floor = min(seconds(sys.executable, "-c", imports) for _ in range(3))
    one = min(seconds(*station.SIP17, "predict", model, some(test)[0]) for _ in range(3))
    row("predict, one photo; its libraries' import", one, floor, "s")
    many, new = seconds(*station.SIP17, "predict", model, test), fit.fresh(scratch / "new")
    row("evaluate; predict", seconds(*station.SIP17, "evaluate", model, test), many, "s")
    taken = seconds(*station.SIP17, "calibrate", model, test, f"--output_dir={new}")
    row("calibrate; predict", taken, many, "s")
    cache = f"--data_dir={fit.fresh(scratch / 'cache')}"
    every = seconds(*station.SIP17, "predict", model, photos)
    row("check; predict on all", seconds(*station.SIP17, "check", photos, cache), every, "s")
    video, start = data / "belt_videos/plugs.mp4", time.perf_counter()
    assert sum(frame.pixels.size for frame in videos.read(video))
    decoding = time.perf_counter() - start
    taken = seconds(*station.SIP17, "predict", model, video)
    row("predict, a video whose scene it learns first; decoding", taken, decoding, "s")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    parts = {part.__name__: part for part in (decisions, classes, cores, fits, commands)}
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(parts):
        sys.exit(__doc__)
    data, scratch = (Path(name).absolute() for name in sys.argv[1:3])
    scratch.mkdir(parents=True, exist_ok=True)
    print("| Feature; the other | Ours | The other | Ratio |\n|---|---|---|---|")
    for name in sys.argv[3:] or parts:
        parts[name](data, scratch)
