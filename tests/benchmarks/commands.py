"""Whole commands, timed as real processes: start-up, overhead and serving."""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time

import numpy as np
from PIL import Image, ImageFilter

LATENCY = """
import os, sys, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import numpy as np
from sip17_line import Classifier
classifier, times = Classifier.load(sys.argv[1]), []
for image in np.random.default_rng(0).integers(0, 256, (3000, 32, 32), dtype=np.uint8):
    start = time.perf_counter()
    classifier.predict([image])
    times.append(time.perf_counter() - start)
print(*np.percentile(times, [50, 99]))
"""


def python(*arguments, tree=None):
    """Returns a process's output, its wall time and its peak memory in MB."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(command, cwd=tree, text=True, **pipes)
    lines = process.stdout.readlines()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("".join(lines))
    return lines, time.perf_counter() - start, usage.ru_maxrss / 1024


def last_numbers(lines):
    return [float(word) for word in lines[-1].split()]


def start_up(_):
    print("\n| Command | Median of 5, s |\n|---|---|")
    names = ("main", "study", "tune", "report", "fit", "export", "predict", "serve")
    modules = [f"sip17_launch.{name}" for name in names]
    for module in ["baselines.batchensemble", *modules]:
        seconds = statistics.median(python("-m", module, "--help")[1] for _ in range(5))
        print(f"| {module} --help | {seconds:.2f} |", flush=True)


def floors(scratch, rounds=3):
    """Each command on a small and a large input, in turns with the imports that it needs."""

    def cpu_seconds(*arguments):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        python(*arguments)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    def row(label, imports, folder, *arguments, rounds=rounds):
        samples = []
        for _ in range(rounds):
            shutil.rmtree(scratch / folder, ignore_errors=True)
            command = ["-m", "sip17_launch.main", *arguments, f"--output_dir={scratch / folder}"]
            samples.append([cpu_seconds(*command), cpu_seconds("-c", f"import {imports}")])
        ours, floor = np.median(samples, axis=0)
        print(f"| {label} | {ours:.1f} | {floor:.1f} |", flush=True)

    data = ["--dataset=rendered_parts", f"--data_dir={scratch / 'cache'}"]
    python("-m", "baselines.single", *data, "--train_epochs=1", f"--output_dir={scratch}/rendering")
    tensorflow, short = "baselines.backend", [*data, "--train_epochs=2"]
    drawing = "matplotlib.figure, scipy.stats, sklearn.linear_model"
    print("\n| Command | CPU, s | Its libraries' import, s |\n|---|---|---|")
    row("train single, 2 epochs", tensorflow, "single", "train", "single", *short)
    row("train deep, 2 epochs", tensorflow, "deep", "train", "deep", *short)
    row("train single, 200 epochs", tensorflow, "whole", "train", "single", *data, rounds=1)
    for name in ("single", "deep"):
        row(f"export {name}", tensorflow, "export", "export", f"--run_dir={scratch / name}")
    row("report of one run", drawing, "report", "report", scratch / "deep")


def runs(scratch):
    """The default runs. Start-up ends when the progress bar first shows."""
    flags = ["--dataset=rendered_parts", f"--data_dir={scratch / 'cache'}"]
    print(
        "\n| Run | Wall, s | Start-up, s | Steps, s | Outside steps | Peak, MB |\n"
        + "|---" * 6
        + "|"
    )
    for name in ("batchensemble", "single"):
        folder = scratch / name
        command = [sys.executable, "-m", f"baselines.{name}", *flags, f"--output_dir={folder}"]
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        process.stderr.read(1)
        begun = time.perf_counter() - start
        process.stderr.read()
        peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
        wall = time.perf_counter() - start
        steps = json.loads((folder / "run.json").read_text())["cost"]["train_seconds"]
        times = f"{wall:.0f} | {begun:.1f} | {steps:.1f} | {1 - steps / (wall - begun):.1%}"
        print(f"| {name} | {times} | {peak:.0f} |", flush=True)


def serving(scratch):
    photo = scratch / "one.jpg"
    Image.effect_noise((360, 360), 60).filter(ImageFilter.GaussianBlur(1)).save(photo, quality=90)
    flags = ["--dataset=rendered_parts", f"--data_dir={scratch / 'cache'}", "--train_epochs=2"]
    print("\n| Export | First answer, s | Median, ms | 99th percentile, ms | LiteRT file, kB |")
    print("|---" * 5 + "|")
    for name in ("batchensemble", "single", "deep", "mimo"):
        run, export = scratch / f"short_{name}", scratch / f"export_{name}"
        python("-m", f"baselines.{name}", *flags, f"--output_dir={run}")
        python("-m", "sip17_launch.export", f"--run_dir={run}", f"--output_dir={export}")
        predict = ["-m", "sip17_launch.predict", f"--model_dir={export}", photo]
        first = statistics.median(python(*predict)[1] for _ in range(5))
        median, tail = last_numbers(python("-c", LATENCY, export)[0])
        size = next(export.rglob("*.tflite")).stat().st_size / 1000
        print(
            f"| {name} | {first:.2f} | {median * 1e3:.2f} | {tail * 1e3:.2f} | {size:.0f} |",
            flush=True,
        )


def scoring(_):
    from metrics import runs, uncertainty
    from metrics.predictions import Predictions
    from metrics.rejection import by_threshold

    rng, count = np.random.default_rng(0), 500_000
    test, ood = (
        Predictions(rng.normal(size=(count, 8, 5)), labels, np.arange(count), np.arange(5))
        for labels in (rng.integers(0, 5, count), np.full(count, -1))
    )
    start = time.perf_counter()
    runs.summarize(test, ood)
    total = np.concatenate([uncertainty.decompose(split.probs).total for split in (test, ood)])
    by_threshold(total, np.concatenate([test.correct, ood.correct]))
    print(f"\nA million predictions, with the whole NRA curve: {time.perf_counter() - start:.1f} s")
