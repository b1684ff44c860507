"""The contenders. Each runs in a process of its own, with the thread settings that suit it.

A contender takes a method, M and an image shape, and returns its work: for each of `train`,
`evaluate` and `one image`, a function and how many steps or batches one call of it does.
"""

import importlib.util
import itertools
import os
import resource
import time
from pathlib import Path

import numpy as np

BATCH, CLASSES, RATE, L2 = 512, 5, 1e-3, 1e-4
CORES = len(os.sched_getaffinity(0))


def random_images(count, shape):
    return np.random.default_rng(0).integers(0, 256, (count, *shape), dtype=np.uint8)


def flat_width(shape):
    return (shape[0] // 4 - 2) ** 2 * 16


def ours(name, size, shape):
    """The binaries' own step, with drawing, gathering and flipping the batch included."""
    from baselines import registry
    from baselines.models.network import Spec
    from baselines.options.runtime import Runtime
    from baselines.training.compute import Compute, Evaluator
    from baselines.training.feed import Feed
    from baselines.training.stepper import Stepper

    options = {"member_batches": "split"} if name == "split" else {}
    method = registry.METHODS["batchensemble" if options else name](ensemble_size=size, **options)
    spec, compute = Spec(shape, CLASSES), Compute.choose(Runtime(use_gpu=False))
    network = method.build(spec)
    trained = type(method)(ensemble_size=1).build(spec) if name == "snapshot" else network
    steps = 4
    images, labels = random_images(steps * BATCH, shape), np.arange(steps * BATCH) % CLASSES
    sampler = method.sampler(labels)
    feed = Feed(images, labels, sampler.augmentation, compute, np.inf)
    stepper = Stepper(trained, feed, compute, l2=L2)
    many, one = Evaluator(network, compute), Evaluator(network, compute, 1)
    return {
        "train": (lambda: stepper(method.draw_epoch(sampler, 0), np.full(steps, RATE), 0), steps),
        "evaluate": (lambda: many.logits(images[:BATCH]), 1),
        "one image": (lambda: one.logits(images[:1]), 1),
    }


def stock(name, size, shape):
    """Keras and edward2 layers in `tf.function`, on a batch that is ready."""
    from baselines.backend import edward2, keras, tf

    def lenet(conv=keras.layers.Conv2D, dense=keras.layers.Dense, heads=1, **options):
        return [
            conv(6, 5, activation="relu", **options),
            keras.layers.MaxPool2D(),
            conv(16, 3, activation="relu", **options),
            keras.layers.MaxPool2D(),
            lambda maps: tf.reshape(maps, [-1, flat_width(shape)]),
            dense(120, activation="relu", **options),
            dense(84, activation="relu", **options),
            dense(heads * CLASSES, **options),
        ]

    def call(layers, x):
        for layer in layers:
            x = layer(x)
        return tf.reshape(x, [-1, CLASSES])

    tiles = [1, 1, 1, 1]
    if name in ("batchensemble", "split"):
        kinds = edward2().layers.Conv2DBatchEnsemble, edward2().layers.DenseBatchEnsemble
        signs = edward2().initializers.RandomSign(0.5)
        nets = [lenet(*kinds, ensemble_size=size, alpha_initializer=signs, gamma_initializer=signs)]
        tiles[0] = size
    elif name == "mimo":
        nets, tiles[3] = [lenet(heads=size)], size
    else:
        nets = [lenet() for _ in range(size)]
    images = tf.constant(random_images(BATCH, shape) / 255, tf.float32)
    batch = images if name == "split" else tf.tile(images, tiles)

    def stepper(layers):
        labels = tf.range(len(call(layers, batch))) % CLASSES
        owners = [layer for layer in layers if hasattr(layer, "kernel")]
        adam = keras.optimizers.Adam(RATE)

        @tf.function(autograph=False)
        def step(batch):
            with tf.GradientTape() as tape:
                loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, call(layers, batch))
                loss = tf.reduce_mean(loss) + 2 * L2 * sum(tf.nn.l2_loss(o.kernel) for o in owners)
            adam.minimize(loss, [w for owner in owners for w in owner.weights], tape)

        return step

    steps = [stepper(layers) for layers in (nets[:1] if name == "snapshot" else nets)]
    predict = tf.function(lambda x: [call(net, tf.tile(x, tiles)) for net in nets], autograph=False)
    first = images[:1]
    return {
        "train": (lambda: [step(batch) for step in steps], 1),
        "evaluate": (lambda: predict(images), 1),
        "one image": (lambda: predict(first), 1),
    }


def torch_uncertainty(name, size, shape):
    """torch-uncertainty's BatchEnsemble layers, else PyTorch's own, channels-last."""
    import torch
    from torch import nn

    # By its path, because the package's `__init__` imports Lightning, which the layers do not use.
    package = Path(importlib.util.find_spec("torch_uncertainty").origin).parent
    spec = importlib.util.spec_from_file_location("layers", package / "layers/batch_ensemble.py")
    layers = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(layers)
    torch.set_num_threads(CORES)

    def lenet(conv=nn.Conv2d, dense=nn.Linear, heads=1, **options):
        return nn.Sequential(
            *(conv(heads * shape[2], 6, 5, **options), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
            *(conv(6, 16, 3, **options), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten()),
            *(dense(flat_width(shape), 120, **options), nn.ReLU(inplace=True)),
            *(dense(120, 84, **options), nn.ReLU(inplace=True)),
            dense(84, heads * CLASSES, **options),
        ).to(memory_format=torch.channels_last)

    tiles = [1, 1, 1, 1]
    if name in ("batchensemble", "split"):
        nets, tiles[0] = [lenet(layers.BatchConv2d, layers.BatchLinear, num_estimators=size)], size
    elif name == "mimo":
        nets, tiles[3] = [lenet(heads=size)], size
    else:
        nets = [lenet() for _ in range(size)]
    images = torch.tensor(random_images(BATCH, shape) / 255, dtype=torch.float32)
    batch = (images if name == "split" else images.repeat(tiles)).permute(0, 3, 1, 2)
    trained = nets[:1] if name == "snapshot" else nets
    adams = [
        torch.optim.Adam(n.parameters(), RATE, weight_decay=2 * L2, fused=True) for n in trained
    ]

    def train():
        for net, adam in zip(trained, adams, strict=True):
            adam.zero_grad()
            logits = net(batch).reshape(-1, CLASSES)
            nn.functional.cross_entropy(logits, torch.arange(len(logits)) % CLASSES).backward()
            adam.step()

    @torch.inference_mode()
    def predict(x):
        x = x.repeat(tiles).permute(0, 3, 1, 2)
        return [net(x) for net in nets]

    return {
        "train": (train, 1),
        "evaluate": (lambda: predict(images), 1),
        "one image": (lambda: predict(images[:1]), 1),
    }


def matrix_product(*_):
    from baselines.backend import tf

    matrix, product = tf.random.normal([2048, 2048]), tf.function(lambda x: x @ x)
    return {"product": (lambda: product(matrix), 1)}


_work = {}


def prepare(contender, *case):
    """Builds a case in this process and runs each part twice, which traces and warms it."""
    _work.clear()
    _work.update(contender(*case))
    for (function, _), _ in itertools.product(_work.values(), range(2)):
        function()


def seconds(part):
    """Returns the median time of one step or batch, over calls that take at least 0.1 s in all."""
    function, count = _work[part]
    times = []
    while sum(times) < 0.1:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times)) / count


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
