"""The contenders. Each runs in a process of its own, with the thread settings that suit it.

A contender takes the fields of a `Case`, and returns its work: for each of `train`,
`evaluate` and `one image`, a function and how many steps or batches one call of it does.
"""

import importlib.util
import itertools
import os
import resource
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

CLASSES, RATE, L2 = 5, 1e-3, 1e-4
CORES = len(os.sched_getaffinity(0))
# On one core, CPU time leaves out what other processes take of it.
CLOCK = time.process_time if CORES == 1 else time.perf_counter


class Case(NamedTuple):
    name: str
    size: int
    shape: tuple = (32, 32, 1)
    count: int = 512  # Images in a batch.
    architecture: str = "lenet"


def random_images(count, shape):
    return np.random.default_rng(0).integers(0, 256, (count, *shape), dtype=np.uint8)


def flat_width(shape):
    return (shape[0] // 4 - 2) ** 2 * 16


def ours(name, size, shape, count, architecture, bfloat16=False):
    """The binaries' own step, with drawing, gathering and flipping the batch included."""
    from baselines import registry
    from baselines.models.network import Spec
    from baselines.options.runtime import Runtime
    from baselines.training.compute import Compute, Evaluator
    from baselines.training.feed import Feed
    from baselines.training.stepper import Stepper

    options = {"member_batches": "split"} if name == "split" else {}
    method = registry.METHODS["batchensemble" if options else name](
        ensemble_size=size, per_core_batch_size=count, architecture=architecture, **options
    )
    spec = Spec(shape, CLASSES, architecture=method.make_architecture())
    compute = Compute.choose(Runtime(use_gpu=False), bfloat16=bfloat16)
    network = method.build(spec)
    trained = type(method)(ensemble_size=1).build(spec) if name == "snapshot" else network
    steps = 20 if count < 512 and architecture == "lenet" else 4
    images, labels = random_images(steps * count, shape), np.arange(steps * count) % CLASSES
    sampler = method.sampler(labels)
    feed = Feed(images, labels, sampler.augmentation, compute, np.inf)
    stepper = Stepper(trained, feed, compute, l2=L2)
    many, one = (Evaluator(network, compute, size) for size in (min(count, 256), 1))
    return {
        "train": (lambda: stepper(method.draw_epoch(sampler, 0), np.full(steps, RATE), 0), steps),
        "evaluate": (lambda: many.logits(images[:count]), 1),
        "one image": (lambda: one.logits(images[:1]), 1),
    }


def stock(name, size, shape, count, architecture):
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

    def resnet(conv, dense, **options):
        def convolve(x, filters, side=3, strides=1):
            return conv(filters, side, strides=strides, padding="same", use_bias=False, **options)(
                x
            )

        def activate(x):
            # One for all members, which is the quicker of edward2's two ways.
            return tf.nn.relu(keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x))

        images = keras.Input(shape)
        x = convolve(images, 16, strides=2)
        for filters, strides in (16, 1), (32, 2), (64, 2):
            y = convolve(activate(convolve(activate(x), filters, strides=strides)), filters)
            x = y + (x if strides == 1 else convolve(x, filters, 1, strides))
        return [keras.Model(images, dense(CLASSES, **options)(tf.reduce_mean(activate(x), [1, 2])))]

    def call(layers, x, training=False):
        for layer in layers:
            x = layer(x, training=training) if isinstance(layer, keras.Model) else layer(x)
        return tf.reshape(x, [-1, CLASSES])

    tiles = [1, 1, 1, 1]
    if name in ("batchensemble", "split"):
        kinds = edward2().layers.Conv2DBatchEnsemble, edward2().layers.DenseBatchEnsemble
        signs = edward2().initializers.RandomSign(0.5)
        build = resnet if architecture == "resnet" else lenet
        nets = [build(*kinds, ensemble_size=size, alpha_initializer=signs, gamma_initializer=signs)]
        tiles[0] = size
    elif name == "mimo":
        nets, tiles[3] = [lenet(heads=size)], size
    else:
        nets = [lenet() for _ in range(size)]
    images = tf.constant(random_images(count, shape) / 255, tf.float32)
    batch = images if name == "split" else tf.tile(images, tiles)

    def stepper(layers):
        labels = tf.range(len(call(layers, batch))) % CLASSES
        parts = [part for layer in layers for part in getattr(layer, "layers", [layer])]
        kernels = [part.kernel for part in parts if hasattr(part, "kernel")]
        weights = [w for part in parts for w in getattr(part, "trainable_weights", [])]
        adam = keras.optimizers.Adam(RATE)

        @tf.function(autograph=False)
        def step(batch):
            with tf.GradientTape() as tape:
                logits = call(layers, batch, training=True)
                loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
                loss = tf.reduce_mean(loss) + 2 * L2 * sum(map(tf.nn.l2_loss, kernels))
            adam.minimize(loss, weights, tape)

        return step

    steps = [stepper(layers) for layers in (nets[:1] if name == "snapshot" else nets)]
    predict = tf.function(lambda x: [call(net, tf.tile(x, tiles)) for net in nets], autograph=False)
    first = images[:1]
    return {
        "train": (lambda: [step(batch) for step in steps], 1),
        "evaluate": (lambda: predict(images), 1),
        "one image": (lambda: predict(first), 1),
    }


def convolutions(name, size, shape, count, architecture):
    """A floor: each member's convolutions and their gradients, on inputs that are ready."""
    from baselines.backend import tf
    from baselines.models.network import Spec
    from baselines.single import Single

    method = Single(architecture=architecture)
    network = method.build(Spec(shape, CLASSES, architecture=method.make_architecture()))
    traced = tf.function(lambda x: network.compute([x], None, True), autograph=False)
    graph = traced.get_concrete_function(network.spec.blank(count)).graph
    layers = [op for op in graph.get_operations() if op.type == "Conv2D"]
    members = [
        [[tf.random.uniform(x.shape) for x in (*op.inputs, *op.outputs)] for op in layers]
        for _ in range(size)
    ]

    @tf.function(autograph=False)
    def work(member, training):
        results = []
        for op, (x, kernel, upstream) in zip(layers, member, strict=True):
            y = tf.nn.conv2d(x, kernel, op.get_attr("strides"), op.get_attr("padding").decode())
            sources = [kernel] if op is layers[0] else [kernel, x]
            results += [y, *(tf.gradients(y, sources, upstream) if training else [])]
        return results

    def run(training):
        for member in members:
            work(member, training)

    return {"train": (lambda: run(True), 1), "evaluate": (lambda: run(False), 1)}


def torch_uncertainty(name, size, shape, count, architecture):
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

    def resnet(conv, dense, **options):
        def convolve(inputs, filters, side=3, stride=1):
            return conv(
                inputs, filters, side, stride=stride, padding=side // 2, bias=False, **options
            )

        def activate(filters):
            return nn.BatchNorm2d(filters), nn.ReLU(inplace=True)

        class Block(nn.Module):
            def __init__(self, inputs, filters, stride):
                super().__init__()
                first = *activate(inputs), convolve(inputs, filters, stride=stride)
                self.path = nn.Sequential(*first, *activate(filters), convolve(filters, filters))
                self.skip = convolve(inputs, filters, 1, stride) if stride > 1 else nn.Identity()

            def forward(self, x):
                return self.path(x) + self.skip(x)

        return nn.Sequential(
            *(
                convolve(shape[2], 16, stride=2),
                Block(16, 16, 1),
                Block(16, 32, 2),
                Block(32, 64, 2),
            ),
            *(*activate(64), nn.AdaptiveAvgPool2d(1), nn.Flatten(), dense(64, CLASSES, **options)),
        ).to(memory_format=torch.channels_last)

    tiles = [1, 1, 1, 1]
    if name in ("batchensemble", "split"):
        build = resnet if architecture == "resnet" else lenet
        nets, tiles[0] = [build(layers.BatchConv2d, layers.BatchLinear, num_estimators=size)], size
    elif name == "mimo":
        nets, tiles[3] = [lenet(heads=size)], size
    else:
        nets = [lenet() for _ in range(size)]
    images = torch.tensor(random_images(count, shape) / 255, dtype=torch.float32)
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

    first = images[:1]
    return {
        "train": (train, 1),
        "evaluate": (lambda: predict(images), 1),
        "one image": (lambda: predict(first), 1),
    }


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
        start = CLOCK()
        function()
        times.append(CLOCK() - start)
    return float(np.median(times)) / count


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
