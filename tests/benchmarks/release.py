"""This tree beside the last release, taking turns: LeNet's steps, and whole short runs."""

import io
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np

RELEASE = "d5fecd7"
ROOT = Path(__file__).resolve().parents[2]
METHODS = {"single": 1, "deep": 8, "snapshot": 8, "batchensemble": 8, "mimo": 3}
# Each tree's own benchmark builds its step. A line names a method, and the answer is the
# wall and CPU seconds of a step.
SERVER = """
import sys, time, contenders
last = None
for line in sys.stdin:
    name, size = line.split()
    if name != last:
        contenders.prepare(contenders.ours, name, int(size), (32, 32, 1), 512, "lenet")
    last = name
    step, count = contenders._work["train"]
    began = time.perf_counter(), time.process_time()
    step()
    wall, cpu = time.perf_counter() - began[0], time.process_time() - began[1]
    print(wall / count, cpu / count, flush=True)
"""


def trees(scratch):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / RELEASE, filter="data")
    if not (link := scratch / RELEASE / "sip17_launch").exists():
        link.symlink_to("launch")
    return [scratch / RELEASE, ROOT]


def start(tree, *arguments, **options):
    path = os.pathsep.join([str(tree), str(tree / "tests/benchmarks")])
    command = [sys.executable, "-P", *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, text=True, **options)


def steps(scratch, rounds=21):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    servers = [start(tree, "-c", SERVER, **pipes) for tree in trees(scratch)]

    def ask(server, line):
        print(line, file=server.stdin, flush=True)
        return 1e3 * np.array(server.stdout.readline().split(), float)

    print(f"\n| Step | {RELEASE}, ms | This tree, ms | Change | Change in CPU time |")
    print("|---" * 5 + "|")
    for name, size in METHODS.items():
        # [rounds, trees, clocks]
        samples = np.array([[ask(s, f"{name} {size}") for s in servers] for _ in range(rounds)])
        old, new = np.median(samples[..., 0], axis=0)
        wall, cpu = np.median(samples[:, 1] / samples[:, 0], axis=0) - 1
        print(f"| {name} | {old:.1f} | {new:.1f} | {wall:+.1%} | {cpu:+.1%} |", flush=True)
    for server in servers:
        server.communicate()


def runs(scratch, epochs=5, rounds=3):
    """Few epochs give start-up far more weight than it has in a default run."""

    def run(side, tree, name, folder):
        flags = ["--dataset=rendered_parts", f"--train_epochs={epochs}", "--noprogress"]
        flags += [f"--data_dir={scratch}/cache_{side}", f"--output_dir={scratch}/{folder}_{side}"]
        began = time.perf_counter()
        process = start(tree, "-m", f"baselines.{name}", *flags, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return time.perf_counter() - began, usage.ru_maxrss / 1024

    sides = list(enumerate(trees(scratch)))
    print(f"\n| Run | {RELEASE}, s | This tree, s | Change | {RELEASE}, MB | This tree, MB |")
    print("|---" * 6 + "|")
    for label, name in {"single, rendering first": "single", **{n: n for n in METHODS}}.items():
        count = rounds if label == name else 1
        samples = [[run(*side, name, f"{label}_{n}") for side in sides] for n in range(count)]
        (old, old_peak), (new, new_peak) = np.median(samples, axis=0)
        cells = f"{old:.1f} | {new:.1f} | {new / old - 1:+.1%} | {old_peak:.0f} | {new_peak:.0f}"
        print(f"| {label} | {cells} |", flush=True)
