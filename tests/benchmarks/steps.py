"""Training steps and evaluation: every contender on the same network, batch and cores."""

import importlib.util
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor

import contenders
from contenders import BATCH, CLASSES, CORES

GREY = (32, 32, 1)
# The first case is also the one whose peak memory is shown.
HEADLINE = [
    ("batchensemble", 8, GREY),
    ("single", 1, GREY),
    ("deep", 8, GREY),
    ("snapshot", 8, GREY),
    ("mimo", 3, GREY),
    ("split", 8, GREY),
]
OTHERS = [
    *(("batchensemble", 8, shape) for shape in [(32, 32, 3), (64, 64, 1)]),
    *(("batchensemble", size, GREY) for size in (1, 4, 16)),
    *((name, size, GREY) for name in ("deep", "snapshot") for size in (1, 4, 16)),
    *(("mimo", size, GREY) for size in (1, 4, 8, 16)),
]
PARTS = ("train", "evaluate", "one image")


def start(**environment):
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, initializer=set_environment, initargs=(environment,))


def set_environment(environment):
    os.environ.update(environment)


def operations(name, size, shape, part):
    """Counts the floating-point operations of the networks computed directly, one by one."""
    side, _, channels = shape
    heads = size if name == "mimo" else 1
    first = (side - 4) ** 2 * 25 * channels * heads * 6
    rest = (side // 2 - 4) ** 2 * 54 * 16 + (contenders.flat_width(shape) + 84) * 120
    rest += 84 * CLASSES * heads
    once = name == "mimo" or (part == "train" and name in ("snapshot", "split"))
    per_image = 2 * first + 3 * rest if part == "train" else first + rest
    return 2 * per_image * BATCH * (1 if once else size)


def run(cases, rounds):
    threads = {"TF_NUM_INTRAOP_THREADS": str(CORES)}
    # Stock TensorFlow gets both of its usual thread settings, and the faster one counts.
    workers = [
        ("ours", contenders.ours, start()),
        ("stock", contenders.stock, start(**threads, TF_NUM_INTEROP_THREADS="1")),
        ("stock", contenders.stock, start(**threads, TF_NUM_INTEROP_THREADS=str(CORES))),
    ]
    if importlib.util.find_spec("torch_uncertainty"):
        workers.append(("torch", contenders.torch_uncertainty, start()))
    with start(**threads) as pool:
        pool.submit(contenders.prepare, contenders.matrix_product).result()
        best = min(pool.submit(contenders.seconds, "product").result() for _ in range(rounds))
    rate = 2 * 2048**3 / best
    print(f"\n{CORES} cores, matrix product {rate / 1e9:.0f} GFLOP/s, batch {BATCH}, times in ms")
    print("| Method | M | Image | Work | Ours | Stock | Ratio | Torch | Ratio | Share of rate |")
    print("|---" * 10 + "|")

    for case in cases:
        for ready in [pool.submit(contenders.prepare, work, *case) for _, work, pool in workers]:
            ready.result()
        for part in PARTS:
            samples = [
                [pool.submit(contenders.seconds, part).result() for *_, pool in workers]
                for _ in range(rounds)
            ]
            medians = {}
            for (label, *_), times in zip(workers, zip(*samples, strict=True), strict=True):
                medians[label] = min(statistics.median(times), medians.get(label, float("inf")))
            print(row(case, part, medians, rate), flush=True)
        if case is cases[0]:
            peaks = [
                (label, p.submit(contenders.peak_megabytes).result()) for label, _, p in workers
            ]
    print("\nPeak memory in the first case:", ", ".join(f"{k} {v:.0f} MB" for k, v in peaks))
    for *_, pool in workers:
        pool.shutdown()


def row(case, part, medians, rate):
    name, size, shape = case
    cells = [name, size, "x".join(map(str, shape)), part, f"{medians['ours'] * 1e3:.2f}"]
    for label in ("stock", "torch"):
        time = medians.get(label)
        cells += [f"{time * 1e3:.2f}", f"{time / medians['ours']:.1f}x"] if time else ["", ""]
    share = operations(name, size, shape, part) / medians["ours"] / rate
    cells.append("" if part == "one image" else f"{share:.0%}")
    return "| " + " | ".join(map(str, cells)) + " |"
