"""Training steps and evaluation: every contender on the same network, batch and cores."""

import importlib.util
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor

import contenders
from contenders import CORES, Case

# The first case is also the one whose peak memory is shown.
HEADLINE = [
    Case("batchensemble", 8),
    Case("batchensemble", 8, count=64),
    Case("batchensemble", 8, architecture="resnet"),
    Case("single", 1),
    Case("deep", 8),
    Case("snapshot", 8),
    Case("mimo", 3),
    Case("split", 8),
]
OTHERS = [
    *(Case("mimo", size) for size in (1, 4, 8, 16)),
    *(Case(name, size) for name in ("batchensemble", "deep") for size in (1, 4, 16)),
    *(Case("batchensemble", 8, shape) for shape in [(32, 32, 3), (64, 64, 1)]),
]
PARTS = ("train", "evaluate", "one image")
RIVALS = ("stock", "torch", "convolutions")


def start(**environment):
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, initializer=set_environment, initargs=(environment,))


def set_environment(environment):
    os.environ.update(environment)


def run(cases, rounds):
    threads = {"TF_NUM_INTRAOP_THREADS": str(CORES)}
    # Stock TensorFlow gets both of its usual thread settings, and the faster one counts.
    workers = [
        ("ours", contenders.ours, start()),
        *(
            ("stock", contenders.stock, start(**threads, TF_NUM_INTEROP_THREADS=str(count)))
            for count in {1, CORES}
        ),
    ]
    if importlib.util.find_spec("torch_uncertainty"):
        workers.append(("torch", contenders.torch_uncertainty, start()))
    floor = ("convolutions", contenders.convolutions, start())
    print("\nOne core, CPU time in ms" if CORES == 1 else f"\n{CORES} cores, wall time in ms")
    rivals = " | ".join(f"{label.capitalize()} | Ratio" for label in RIVALS)
    print(f"| Method | M | Image | Batch | Layers | Work | Ours | {rivals} |\n" + "|---" * 13 + "|")

    for case in cases:
        # LeNet's fast path is quicker than its plain convolutions, so they are no floor for it.
        floors = [floor] if case.architecture == "resnet" else []
        for _, work, pool in workers + floors:
            pool.submit(contenders.prepare, work, *case).result()
        for part in PARTS:
            turns = workers if part == "one image" else workers + floors
            samples = [
                [pool.submit(contenders.seconds, part).result() for *_, pool in turns]
                for _ in range(rounds)
            ]
            medians = {}
            for (label, *_), times in zip(turns, zip(*samples, strict=True), strict=True):
                medians[label] = min(statistics.median(times), medians.get(label, float("inf")))
            print(row(case, part, medians), flush=True)
        if case is cases[0]:
            peaks = [
                (label, p.submit(contenders.peak_megabytes).result()) for label, _, p in workers
            ]
    print("\nPeak memory in the first case:", ", ".join(f"{k} {v:.0f} MB" for k, v in peaks))
    for *_, pool in [*workers, floor]:
        pool.shutdown()


def bfloat16(_, rounds=9):
    from baselines.models.convolutions import has_bfloat16

    if not has_bfloat16():
        return print("\nThis processor has no bfloat16.")
    print("\n| Method | Batch | Layers | float32, ms | bfloat16, ms | Ratio |\n" + "|---" * 6 + "|")
    with start() as plain, start() as short:
        for case in HEADLINE:
            for pool in plain, short:
                pool.submit(contenders.prepare, contenders.ours, *case, pool is short).result()
            samples = [
                [pool.submit(contenders.seconds, "train").result() for pool in (plain, short)]
                for _ in range(rounds)
            ]
            old, new = (1e3 * statistics.median(times) for times in zip(*samples, strict=True))
            cells = f"{old:.1f} | {new:.1f} | {old / new:.2f}x"
            print(f"| {case.name} | {case.count} | {case.architecture} | {cells} |", flush=True)


def row(case, part, medians):
    name, size, shape, count, architecture = case
    cells = [
        name,
        size,
        "x".join(map(str, shape)),
        count,
        architecture,
        part,
        f"{medians['ours'] * 1e3:.2f}",
    ]
    for label in RIVALS:
        time = medians.get(label)
        cells += [f"{time * 1e3:.2f}", f"{time / medians['ours']:.2f}x"] if time else ["", ""]
    return "| " + " | ".join(map(str, cells)) + " |"
