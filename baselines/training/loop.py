"""The one training loop, with its progress bar, summaries and checkpoints."""

import dataclasses
import functools
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tqdm

from baselines.backend import tf
from baselines.errors import DivergedError
from baselines.models import weights
from baselines.models.network import Network, Spec, named
from baselines.options.runtime import Runtime
from baselines.training.compute import Compute, Evaluator
from baselines.training.feed import Feed
from baselines.training.plan import Plan
from baselines.training.stepper import STEPS_PER_CALL, Stepper
from baselines.training.stopwatch import Stopwatch
from baselines.training.summaries import Summaries, score_tags
from metrics.uncertainty import softmax
from sip17_tfds import Splits

HISTORY = ("step", "train/loss", "validation/accuracy", "validation/negative_log_likelihood")

_CHECKPOINT_SECONDS = 10
_MAX_SUMMARIES = 20
_MIN_STEPS_BETWEEN_SUMMARIES = 50
# Adam bounds its steps, so a loss can explode for good and still be finite.
_EXPLODED_LOSS = 1e6


class Run:
    """What a method trains with. It calls `fit`, once or several times.

    Args:
        plan: Gives the method's plan for training examples with these labels.
        config: The method's name and options, for TensorBoard and for messages.
        folder: Where checkpoints and summaries go.

    Attributes:
        spec: What networks have to know of the data, and their architecture.
        compute: Where and how they run.
        summaries: The TensorBoard writer.
        stopwatch: The time spent in training steps, also before an interruption.
        history: A row of `HISTORY` for each summary of the latest `fit`.
    """

    def __init__(
        self,
        plan: Callable[[np.ndarray], Plan],
        config: Mapping[str, Any],
        spec: Spec,
        folder: Path,
        runtime: Runtime,
    ) -> None:
        self._plan, self._config, self._folder, self._runtime = plan, config, folder, runtime
        self.spec = spec
        self.compute = Compute.choose(runtime, config["fast_path"], config["bfloat16"])
        self.summaries = Summaries(folder / "summaries", config)
        self.stopwatch = Stopwatch()
        self.evaluator = functools.cache(lambda network: Evaluator(network, self.compute))
        self.history: list[list[float]] = []
        self._fits = 0

    def fit(
        self,
        network: Network,
        data: Splits,
        *,
        fast_rate: float = 1.0,
        after_steps: Mapping[int, Callable[[], None]] | None = None,
        also_saved: Mapping[str, tf.Variable] | Sequence[tf.Variable] = (),
    ) -> None:
        """Trains `network` on `data.train`, from the last checkpoint if there is one.

        Args:
            network: What to train.
            data: Only its train and validation splits are read.
            fast_rate: Factor on the fast weights' learning rate.
            after_steps: What to call once so many steps are done.
            also_saved: More variables for the checkpoints, such as those that the calls assign.

        Raises:
            DivergedError: The loss exploded.
        """
        plan, after_steps = self._plan(data.train.labels), after_steps or {}
        per_epoch, rates, total = plan.sampler.steps_per_epoch, plan.rates, len(plan.rates)
        draw_epoch = functools.lru_cache(1)(plan.draw_epoch)
        inputs = data.train.images
        if self.spec.backbone:
            inputs = self.spec.backbone.adapt(inputs, plan.sampler.augmentation.flips)
        feed = Feed(
            inputs,
            data.train.labels,
            plan.sampler.augmentation,
            self.compute,
            self._runtime.device_data_mb * 1e6,
        )
        stepper = Stepper(
            network,
            feed,
            self.compute,
            member_losses=plan.member_losses,
            optimizer=plan.make_optimizer(),
            l2=plan.l2,
            label_smoothing=plan.label_smoothing,
            fast_rate=fast_rate,
        )
        kept = {f"kept/{name}": variable for name, variable in named(also_saved, "weight").items()}
        checkpoint = _Checkpoint(
            self._folder / "checkpoints" / f"fit_{self._fits}.npz", stepper.variables | kept
        )
        self._fits += 1
        done = checkpoint.restore(self)
        stepper.compile(draw_epoch(0)[0])  # That is no part of the cost.
        self.evaluator(network)

        gap = max(total // _MAX_SUMMARIES, _MIN_STEPS_BETWEEN_SUMMARIES)
        summarized = {*range(0, total, -(-gap // per_epoch) * per_epoch), total}
        interval = self._runtime.checkpoint_interval
        saved = {*range(0, total, interval * per_epoch if interval else total), total}
        stops = np.array(sorted({*summarized, *saved, *after_steps}))
        with self._progress_bar(done, total) as bar:
            while done < total:
                end = int(min(done + STEPS_PER_CALL, stops[stops > done][0]))
                with self.stopwatch.running():
                    steps = range(done, end)
                    draws = np.stack([draw_epoch(i // per_epoch)[i % per_epoch] for i in steps])
                    losses, logits = stepper(draws, rates[done:end], done)
                self.check_finite(losses, _EXPLODED_LOSS)
                done = end
                if done in after_steps:
                    after_steps[done]()
                if done in summarized:
                    self.summaries.step = done
                    scalars = self._summarize(network, data, draws, losses, logits, plan.num_bins)
                    self.summaries.write_with_curves(scalars, rates[done - 1])
                    self.history.append([done, *(scalars[tag] for tag in HISTORY[1:])])
                    accuracy = scalars["validation/accuracy"]
                    bar.set_postfix_str(f"validation accuracy {accuracy:.3f}", False)
                if done in saved or (not interval and checkpoint.age > _CHECKPOINT_SECONDS):
                    checkpoint.save(done, self)
                bar.update(len(steps))
        self.summaries.step = total

    def check_finite(self, values: np.ndarray, limit: float = np.inf) -> np.ndarray:
        """Returns losses or logits, or raises `DivergedError` unless all are below `limit`."""
        if not (np.abs(values) < limit).all():
            raise DivergedError(
                f"Training diverged at --base_learning_rate={self._config['base_learning_rate']:g} "
                f"and --l2={self._config['l2']:g}; try a tenth of the rate, in a new --output_dir."
            )
        return values

    def _summarize(
        self,
        network: Network,
        data: Splits,
        draws: np.ndarray,
        loss: np.ndarray,
        logits: np.ndarray,
        bins: int,
    ) -> dict[str, float]:
        """Returns the members' figures on the last steps, and the ensemble's on validation."""
        labels = data.train.labels[draws["row"]].transpose(0, 2, 1)  # [steps, B, slots]
        labels = np.broadcast_to(labels, logits.shape[:-1])[-2:].reshape(-1)
        probs = softmax(logits[-2:].reshape(len(labels), -1))
        scalars = {"train/loss": float(loss.mean()), **score_tags("train", probs, labels, bins)}
        logits = self.check_finite(self.evaluator(network).logits(data.validation.images))
        probs = softmax(logits).mean(axis=1)
        scalars |= score_tags("validation", probs, data.validation.labels, bins)
        return scalars

    def _progress_bar(self, done: int, total: int) -> tqdm.tqdm:
        return tqdm.tqdm(
            desc="Resuming" if done else "Training",
            initial=done,
            total=total,
            bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} steps, {remaining} left{postfix}",
            disable=not self._runtime.progress,
            # A log file keeps every redraw.
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
        )


class _Checkpoint:
    """One file that each save replaces atomically, so there is always exactly one good state."""

    def __init__(self, path: Path, variables: Mapping[str, tf.Variable]) -> None:
        self._path, self._variables, self._saved_at = path, variables, time.monotonic()

    @property
    def age(self) -> float:
        return time.monotonic() - self._saved_at

    def save(self, steps: int, run: Run) -> None:
        times = dataclasses.astuple(run.stopwatch)
        weights.save(self._path, self._variables, steps=steps, times=times, history=run.history)
        self._saved_at = time.monotonic()

    def restore(self, run: Run) -> int:
        """Returns the number of steps that are done."""
        run.history = []
        if not self._path.exists():
            return 0
        extras = weights.restore(self._path, self._variables)
        run.stopwatch = Stopwatch(*extras["times"].tolist())
        run.history = extras.get("history", np.zeros(0)).tolist()
        return int(extras["steps"])
