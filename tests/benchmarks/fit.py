"""Measures `sip17 fit` beside a linear probe, the line recipe and YOLO.

    python tests/benchmarks/fit.py quality SCRATCH PHOTOS...   # The hard cases if none is named.
    python tests/benchmarks/fit.py floats SCRATCH PHOTOS...    # The same without 8-bit arithmetic.
    python tests/benchmarks/fit.py bound SCRATCH PHOTOS...     # --max_error, by two scores.
    python tests/benchmarks/fit.py first SCRATCH PHOTOS        # A first fit, and two later ones.
    python tests/benchmarks/fit.py line SCRATCH PHOTOS         # The line recipe and its export.
    python tests/benchmarks/fit.py damage SCRATCH PARTS KIND YOLO11N_CLS_ONNX [COPIES]
    python tests/benchmarks/fit.py scale SCRATCH PHOTOS_COUNT CLASSES

PHOTOS has train, validation, test and ood folders, and PARTS train, test and damaged.
"""

import collections
import contextlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import cv2
import hard_cases
import numpy as np
import onnx
import release as releases
import threadpoolctl
from PIL import Image, ImageOps

import sip17_tfds
from metrics import scores
from metrics.policy import CannotCertifyError, MaxError
from sip17_line import Classifier, backbones, onnx_model
from sip17_line.backbones import integer
from sip17_line.fitting import Options, pretrained
from sip17_line.fitting.examples.photos import Photos
from sip17_line.fitting.features import pooled
from sip17_line.fitting.fitted import Task
from sip17_line.fitting.threshold import basis
from sip17_tfds.files import find_images
from sip17_tfds.images import read_picture

SEEDS = range(int(os.environ.get("SEEDS", 3)))


def source(scratch, photos, **fields):
    return sip17_tfds.Source(manual_dir=photos, data_dir=scratch / "cache", **fields)


def trained(scratch, photos, seed, policy=None):
    """Returns what `fit` exports, with its answers for every split."""
    options = Options(seed=seed)
    with tempfile.TemporaryDirectory() as staged:
        found = Photos(source(scratch, photos), options)
        task = Task(found, options, policy, Path(staged), False, Path, lambda line: None)
        return pretrained.train(task)


def probe(scratch, photos):
    """Returns the accuracy and the AUROC of logistic regression on a float ResNet-18."""
    from sklearn.covariance import ledoit_wolf
    from sklearn.linear_model import LogisticRegression

    data = sip17_tfds.read(source(scratch, photos, image_size=112, color=True, canvas=-1))
    extractor = backbones.Extractor.of(backbones.load(backbones.DEFAULT), 112, scratch / "cache")
    sets = [extractor.features(s.images, range(4)) for s in (data.train, data.test, data.ood)]
    train, test, ood = ((x - sets[0].mean((0, 1))) / (sets[0].std((0, 1)) + 1e-6) for x in sets)
    rows, labels = train.reshape(-1, train.shape[-1]), data.train.labels.repeat(4)
    with threadpoolctl.threadpool_limits(1):
        model = LogisticRegression(max_iter=300).fit(rows, labels)
    votes = sum(model.predict_proba(test[:, view]) for view in range(4))
    means = np.stack([rows[labels == k].mean(0) for k in range(len(data.class_names))])
    values, vectors = np.linalg.eigh(ledoit_wolf(rows - means[labels])[0])
    white = [x.mean(1) @ (vectors / np.sqrt(values)) for x in (train, test, ood)]
    white = [x / np.linalg.norm(x, axis=1, keepdims=True) for x in white]
    known, unknown = (1 - (x @ white[0].T).max(1) for x in white[1:])
    return np.mean(votes.argmax(1) == data.test.labels), scores.auroc(known, unknown)


def quality(scratch, *sets, beside=probe):
    if not sets:
        sets = [scratch / name for name in hard_cases.SETS]
        for folder in (folder for folder in sets if not folder.exists()):
            hard_cases.write(folder.name, folder)
    rows = []
    for photos in sets:
        runs = []
        for seed in SEEDS:
            start = time.perf_counter()
            fitted = trained(scratch, photos, seed)
            test, ood = fitted.judged("test"), fitted.judged("ood")
            runs.append((test.correct.mean(), scores.auroc(test.scores, ood.scores)))
            seconds, chosen = time.perf_counter() - start, list(fitted.chosen.values())
            print(f"  seed {seed}: {np.round(runs[-1], 4)} in {seconds:.0f} s {chosen}")
        rows.append([*np.mean(runs, axis=0), *beside(scratch, photos)])
        print(Path(photos).name, "fit {:.4f} / {:.4f}, probe {:.4f} / {:.4f}".format(*rows[-1]))
    print("Mean: fit {:.4f} / {:.4f}, probe {:.4f} / {:.4f}".format(*np.mean(rows, axis=0)))


def floats(scratch, *sets):
    def maps(backbone, size, stages):
        network, graph = integer._on_bytes(backbone), integer._OnBytes()
        network.stages = network.stages[:stages]
        return graph, network.maps(graph, graph.pixels)

    onnx_model.runtime()
    with (
        mock.patch.object(integer, "maps", maps),
        mock.patch.object(pooled, "_VERSION", "floats"),
        mock.patch("onnxruntime.quantization.quantize_dynamic", lambda *a, **_: onnx.save(*a[:2])),
    ):
        quality(scratch, *sets, beside=lambda *_: (np.nan, np.nan))


def bound(scratch, *sets):
    policy = MaxError(0.05)
    for photos in sets:
        fitted = trained(scratch, photos, 0, policy)
        for score in ("fitted", "confidence"):
            object.__setattr__(fitted, "score", score)
            splits = fitted.judged("validation"), fitted.judged("train")
            with contextlib.suppress(CannotCertifyError):
                held = basis.choose(policy, basis.Evidence(*splits, fitted.data.class_names)).judged
                found = fitted.judged("test").outcome(policy.threshold(held.scores, held.correct))
                print(Path(photos).name, score, found)


def timed(title, *arguments, tree=releases.ROOT):
    """Prints what a command took, and returns its seconds."""
    start, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = releases.start(tree, "-m", "sip17_launch.main", *arguments, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, arguments
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{title}: {seconds:.1f} s, {cpu:.0f} CPU-s, {usage.ru_maxrss / 1024:,.0f} MB")
    return seconds


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def first(scratch, photos):
    root = fresh(scratch / "first")
    copy = shutil.copytree(photos, root / "photos")

    def run(title, name):
        timed(title, "fit", copy, f"--data_dir={root}/cache", f"--output_dir={root / name}")

    late = [file for part in sorted(copy.glob("train/*")) for file in sorted(part.iterdir())[-10:]]
    for file in late[:50]:
        file.unlink()
    run("First fit, less 50 photos", "a")
    shutil.copytree(Path(photos, "train"), copy / "train", dirs_exist_ok=True)
    run("With 50 more photos", "b")
    # Turned, so that the cache has seen none of them.
    part = sorted(copy.glob("ood/*"))[0]
    for index, file in enumerate(sorted(part.iterdir())):
        target = copy / ("train" if index % 4 else "validation") / part.name / f"{index}.png"
        target.parent.mkdir(exist_ok=True)
        Image.open(file).transpose(Image.Transpose.TRANSPOSE).save(target)
    shutil.rmtree(part)
    run("With a new class", "c")


def line(scratch, photos):
    root = fresh(scratch / "line")
    flags = [f"--manual_dir={photos}", f"--data_dir={root}/cache", f"--output_dir={root}/run"]
    timed("Line recipe", "train", "batchensemble", "--recipe=line", *flags)
    timed("Its export", "export", f"--run_dir={root}/run", f"--output_dir={root}/export")


def classified(yolo, file):
    picture = ImageOps.fit(Image.open(file).convert("RGB"), (224, 224), Image.Resampling.BILINEAR)
    return yolo.run(None, {"x": np.asarray(picture).transpose(2, 0, 1)[None] / np.float32(255)})


def each_ms(work, files):
    start = time.process_time()
    for file in files:
        work(file)
    return 1000 * (time.process_time() - start) / len(files)


def show(times):
    for title, rounds in times.items():
        print(f"{title}: {np.median(rounds):.1f} ms, from {min(rounds):.1f} to {max(rounds):.1f}")


def damage(scratch, parts, kind, yolo, copies=1):
    """Times a fit of one kind's good parts, with --inspect and without, and a decision."""
    root = fresh(scratch / "damage")
    (good := root / "photos" / kind).mkdir(parents=True)
    for copy in range(int(copies)):
        for file in find_images(Path(parts, "train", kind)):
            picture = Image.open(file)
            turned = picture.rotate(
                37 * copy, Image.Resampling.BILINEAR, fillcolor=picture.getpixel((0, 0))
            )
            turned.save(good / f"{copy * 'a'}{file.stem}.jpg", quality=92)
    for name in ("noinspect", "inspect"):
        flags = [f"--{name}", f"--data_dir={root}/{name}_cache", f"--output_dir={root / name}"]
        timed(f"First fit, --{name}", "fit", good.parent, *flags)
    model, session = Classifier.load(root / "inspect"), onnx_model.session(Path(yolo).read_bytes())
    contenders = {
        "A decision, with its heat map's values": model.decide,
        "With the heat map drawn": lambda file: model.part_at(read_picture(file)).heat.drawn(),
        "YOLO11n-cls": lambda file: classified(session, file),
    }
    cv2.setNumThreads(1)
    for split in ("test", "damaged"):
        files, times = (
            list(find_images(Path(parts, split, kind)))[:20],
            collections.defaultdict(list),
        )
        for title, work in [*contenders.items()] * 3:
            times[f"{split}: {title}"].append(each_ms(work, files))
        show(times)


def scale(scratch, count, classes):
    root, rng = fresh(scratch / "scale"), np.random.default_rng(0)
    looks = rng.integers(0, 200, (int(classes), 4, 4, 3))
    for index in range(int(count)):
        label = index % len(looks)
        (root / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        cells = looks[label].repeat(2, 0).repeat(2, 1) + rng.integers(0, 56, (8, 8, 3))
        picture = Image.fromarray(cells.astype(np.uint8)).resize((128, 128))
        picture.rotate(rng.uniform(0, 360)).save(root / f"photos/{label}/{index}.jpg")
    flags = [f"--data_dir={root}/cache", f"--output_dir={root}/out"]
    timed(f"{count} photos of {classes} classes", "fit", root / "photos", *flags)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    sys.stdout.reconfigure(line_buffering=True)
    parts = quality, floats, bound, first, line, damage, scale
    commands = {f.__name__: f for f in parts}
    if len(sys.argv) < 3 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](Path(sys.argv[2]).absolute(), *sys.argv[3:])
