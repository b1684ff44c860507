"""TensorBoard scalars and HParams, under Uncertainty Baselines' tags."""

import contextlib
import errno
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.plugins.hparams import summary_v2 as hparams

from baselines.backend import tf
from metrics import scores

# TensorBoard opens on its tags in alphabetical order, where `ood` and `test` are single dots.
_CURVES = ("train/loss", "validation/accuracy", "validation/negative_log_likelihood")


def score_tags(prefix: str, probs: np.ndarray, labels: np.ndarray, bins: int) -> dict[str, float]:
    """Returns the three figures that every split has, for probabilities `[N, K]`."""
    return {
        f"{prefix}/negative_log_likelihood": scores.nll(probs, labels),
        f"{prefix}/accuracy": scores.accuracy(probs, labels),
        f"{prefix}/ece": scores.ece(probs, labels, bins),
    }


class Summaries:
    """One event file in `folder`, which starts with the run's options as HParams."""

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        self._folder = folder
        self.step = 0
        values = {
            k: ",".join(map(str, v)) if isinstance(v, tuple) else v
            for k, v in config.items()
            if v is not None
        }
        with self._as_os_error():
            self._writer = tf.summary.create_file_writer(str(folder.absolute()), max_queue=1000)
            with self._writer.as_default():
                hparams.hparams(values, "/".join(folder.absolute().parts[-4:-1]))

    def write(self, scalars: Mapping[str, float]) -> None:
        """Writes scalars at `step`."""
        with self._as_os_error(), self._writer.as_default(step=self.step):
            for tag, value in scalars.items():
                tf.summary.scalar(tag, value)
            self._writer.flush()

    def write_with_curves(self, scalars: Mapping[str, float], rate: float) -> None:
        """Writes them, and the main ones again beside the learning rate, under `curves`."""
        curves = {f"curves/{tag.replace('/', '_')}": scalars[tag] for tag in _CURVES}
        self.write({**scalars, **curves, "curves/learning_rate": rate})

    @contextlib.contextmanager
    def _as_os_error(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            reason = error.message.partition("\n")[0].rpartition("; ")[2].partition(" [Op:")[0]
            raise OSError(errno.EIO, reason, str(self._folder)) from error
