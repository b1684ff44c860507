"""Compares a few training steps on the device with the same steps on the CPU."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from baselines import registry
from baselines.backend import tf
from baselines.method import Method
from baselines.models.network import Spec
from baselines.options.runtime import Runtime
from baselines.training.compute import Compute, Evaluator
from baselines.training.feed import Feed
from baselines.training.stepper import STEPS_PER_CALL, Stepper

# Between them they cover flips and resampling, edward2's layers and batch normalisation.
CASES = (
    ("batchensemble", {"ensemble_size": 2}),
    ("single", {"architecture": "resnet", "width": 4, "recipe": "line"}),
)
# Adam turns the rounding of a gradient near zero into a whole step, so the rate is small.
_RATE, _BATCH, _SHAPE, _CLASSES = 1e-4, 8, (16, 16, 1), 3
TOLERANCE = 5e-3


def differences(compute: Compute) -> Iterator[tuple[str, float]]:
    """Yields each case's name, and the largest gap to the CPU's losses and final logits."""
    cpu = dataclasses.replace(Compute.choose(Runtime(jit_compile=False), False), device="/CPU:0")
    for name, options in CASES:
        method = registry.METHODS[name](per_core_batch_size=_BATCH, **options)
        gap = np.abs(_numbers(method, compute) - _numbers(method, cpu)).max()
        yield f"{name} on {method.architecture}", float(gap)


def _numbers(method: Method, compute: Compute) -> np.ndarray:
    count = _BATCH * STEPS_PER_CALL
    images = np.random.default_rng(0).integers(0, 256, (count, *_SHAPE), np.uint8)
    labels = np.arange(count) % _CLASSES
    plan = method.plan(labels)
    with tf.device(compute.device):
        network = method.build(Spec(_SHAPE, _CLASSES, architecture=method.make_architecture()))
        feed = Feed(images, labels, plan.sampler.augmentation, compute, np.inf)
        step = Stepper(network, feed, compute)
        losses, _ = step(plan.draw_epoch(0), np.full(STEPS_PER_CALL, _RATE), 0)
        logits = Evaluator(network, compute, _BATCH).logits(images[:_BATCH])
    return np.append(losses, logits)
