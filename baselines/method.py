"""What a method is: a frozen dataclass of options that can build and train its ensemble."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from baselines.errors import UsageError
from baselines.models.architectures import ARCHITECTURES, Architecture
from baselines.options import fields, plugins, recipes
from baselines.options.fields import AUTO, Range, option
from baselines.options.filling import Remembering
from baselines.training import schedules
from baselines.training.batches import Augmentation, Sampler
from baselines.training.plan import Plan
from metrics.protocol import nearest_row

if TYPE_CHECKING:
    from baselines.backend import keras, tf
    from baselines.models.network import Network, Outputs, Spec
    from baselines.training.loop import Run
    from sip17_tfds import Splits

MAX_ENSEMBLE_SIZE = 64
_BY_RECIPE = " The default depends on --recipe."
_BY_TABLE = " The default is the paper's for the method and ensemble size, or the recipe's."


def size_option(default: int, help: str) -> Any:
    """Returns the `ensemble_size` field of a method."""
    return option(default, help, low=1, high=MAX_ENSEMBLE_SIZE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method(Remembering, plugins.Plugin, abc.ABC):
    """The options that all methods share. With the data, they define a run.

    A subclass gives `name` and `build`, and overrides what else is particular to it. It imports
    models inside `build`, so that `--help` does not wait for TensorFlow.
    """

    # The paper's Table 6, by ensemble size: the selected values, and the ranges that were searched.
    paper_values: ClassVar[dict[int, dict[str, Any]]] = {1: recipes.LENET}
    search_ranges: ClassVar[dict[str, Range]] = {
        "base_learning_rate": Range(1e-4, 5e-2, log=True),
        "l2": Range(1e-4, 1e-1, log=True),
    }
    search_sizes: ClassVar[tuple[int, ...]] = ()
    # What an earlier release filled in otherwise. Work that was begun with it goes on with it.
    earlier_values: ClassVar[dict[str, Any]] = {}

    ensemble_size: int = option(1, "The single network has one member.", low=1, high=1)
    recipe: str = option(
        "paper",
        "Defaults for training: the paper's, those for a small set of real photos, or the "
        "paper's with Uncertainty Baselines' conventions.",
        choices=tuple(recipes.RECIPES),
    )
    architecture: str = option(
        AUTO,
        f"The layers: {', '.join(ARCHITECTURES)}, or your own .py file. "
        "By default lenet, and mlp on a backbone.",
        before="lenet",
    )
    backbone: str | None = option(
        None,
        "A pretrained, frozen network to train on: timm/resnet18.a1_in1k, timm/resnet50.a1_in1k, "
        "facebook/dinov2-small, or a folder. A named one is downloaded once.",
        before=None,
    )
    depth: int = option(
        AUTO, "Layers of a resnet (10) or an mlp (2).", low=1, high=202, before=None
    )
    width: int = option(
        AUTO,
        "Filters in a resnet's first group (16), or units in an mlp (128).",
        low=1,
        high=8192,
        before=None,
    )
    seed: int = option(0, "Seed for initial weights, batch order and augmentation.", low=0)
    train_epochs: int = option(AUTO, "Passes over the data." + _BY_TABLE, low=1, high=100_000)
    min_train_steps: int = option(
        AUTO,
        "Add epochs until there are this many steps. 0 if --train_epochs is set." + _BY_RECIPE,
        low=0,
        high=10_000_000,
    )
    per_core_batch_size: int = option(
        AUTO, "Distinct images in a step, at most all of them." + _BY_RECIPE, low=1
    )
    base_learning_rate: float = option(AUTO, "Adam's rate." + _BY_TABLE, low=0)
    l2: float = option(AUTO, "Penalty on squared kernels and biases." + _BY_TABLE, low=0)
    lr_schedule: str = option(
        AUTO,
        "How the rate falls after warm-up." + _BY_RECIPE,
        choices=("step", "constant", "cosine"),
    )
    lr_warmup_epochs: int = option(1, "Epochs in which the rate rises linearly.", low=0)
    lr_decay_epochs: tuple[int, ...] = option(
        AUTO,
        "When the step schedule falls, of 200 epochs; rescaled to the run." + _BY_RECIPE,
        low=0,
        before=recipes.PAPER["lr_decay_epochs"],
    )
    lr_decay_ratio: float = option(0.2, "Factor of each fall of the step schedule.", low=0, high=1)
    flips: bool = option(True, "Mirror images both ways. Turn off for left and right parts.")
    rotation: float = option(AUTO, "Greatest rotation, in degrees." + _BY_RECIPE, low=0, high=180)
    translation: float = option(
        AUTO, "Greatest shift, as a share of the side." + _BY_RECIPE, low=0, high=0.5
    )
    zoom: float = option(AUTO, "Greatest relative change of size." + _BY_RECIPE, low=0, high=0.5)
    lighting: float = option(
        AUTO, "Greatest relative change of brightness and its slope." + _BY_RECIPE, low=0, high=1
    )
    outlier_share: float = option(
        AUTO,
        "Share of images that are stretched out of shape and taught to belong to no class."
        + _BY_RECIPE,
        low=0,
        high=0.5,
    )
    standardize: bool = option(AUTO, "Give each image mean 0 and variance 1." + _BY_RECIPE)
    average_flips: bool = option(
        AUTO, "Predict from the mean of an image's four flips. Needs --flips." + _BY_RECIPE
    )
    balance_classes: bool = option(AUTO, "Draw each class equally often." + _BY_RECIPE)
    label_smoothing: float = option(
        AUTO, "Share of each label that is spread over all classes." + _BY_RECIPE, low=0, high=0.5
    )
    num_bins: int = option(15, "Bins of the expected calibration error.", low=1, high=10_000)
    fast_path: bool = option(True, "Compute in the fastest way; false calls the stock layers.")
    bfloat16: bool = option(
        False, "Train with 16-bit products, on a CPU that has them. Weights and results keep 32."
    )

    def __post_init__(self) -> None:
        self._choose_architecture()
        fields.check(self)
        row = nearest_row(self.paper_values, self.ensemble_size)
        defaults = recipes.PAPER | row | recipes.RECIPES[self.recipe]
        if self.recipe == "ub":
            defaults |= self.ub_values()
        if self.backbone:
            defaults |= self._check_backbone()
        if self.train_epochs is not AUTO:
            defaults["min_train_steps"] = 0
        if not self.flips:
            defaults["average_flips"] = False
        self.fill(defaults | dataclasses.asdict(self.make_architecture()))
        if self.average_flips and not self.flips:
            raise UsageError("--average_flips mirrors images, which --noflips forbids; drop one.")

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Returns a stored run's method. Values that its recipe gives count as filled in."""
        method = cls(**fields.values_before(cls) | dict(config))
        for field in dataclasses.fields(cls):
            # One at a time, since an option that is set can change what another is filled with.
            if field.default is AUTO and field.name != "architecture":
                with contextlib.suppress(UsageError):
                    opened: dict[str, Any] = {field.name: AUTO}
                    if (unset := dataclasses.replace(method, **opened)) == method:
                        method = unset
        return method

    def make_architecture(self) -> Architecture:
        """Returns the architecture, at its depth and width."""
        kind = self.given.get("architecture") or ARCHITECTURES[self.architecture]
        own, shared = self.__dataclass_fields__, Method.__dataclass_fields__
        # A method may have a `width` of its own, with another meaning.
        names = [name for name in ("depth", "width") if own[name] is shared[name]]
        sizes = {name: getattr(self, name) for name in names if getattr(self, name)}
        if fixed := sorted(sizes.keys() - kind.__dataclass_fields__.keys()):
            raise UsageError(f"--architecture={kind.name} has no --{fixed[0]}; drop that flag.")
        return kind(**sizes)

    def ub_values(self) -> dict[str, Any]:
        """Returns what Uncertainty Baselines does otherwise for this method than `paper` does."""
        return {}

    def _check_backbone(self) -> dict[str, Any]:
        """Returns the options that a backbone fixes, since only an image's flips are cached."""
        if not self.make_architecture().takes_features:
            raise UsageError(
                f"--architecture={self.architecture} needs pixels, and --backbone gives features; "
                "use --architecture=mlp."
            )
        if changed := [name for name in recipes.ON_BACKBONE if getattr(self, name)]:
            raise UsageError(f"--{changed[0]} changes pixels, which --backbone caches; drop one.")
        if Path(str(self.backbone)).is_dir():  # So that the run loads from any folder.
            folder = str(Path(str(self.backbone)).absolute())
            vars(self)["backbone"] = self.given["backbone"] = folder
        return recipes.ON_BACKBONE

    def _choose_architecture(self) -> None:
        given, usual = self.architecture, "mlp" if self.backbone else "lenet"
        kind = plugins.find(Architecture, ARCHITECTURES, usual if given is AUTO else given)  # type: ignore[type-abstract]
        vars(self)["architecture"] = kind.name
        if given is not AUTO:
            self.given["architecture"] = kind

    @abc.abstractmethod
    def build(self, spec: Spec) -> Network:
        """Returns the untrained ensemble, in `spec.architecture`."""

    def train(self, data: Splits, run: Run) -> Network:
        """Returns the trained ensemble."""
        network = self.build(run.spec)
        run.fit(network, data)
        return network

    def member_losses(self, outputs: Outputs, targets: tf.Tensor) -> tf.Tensor:
        """Returns the loss `[B, M]` of each image and member. The layers' own are added to it.

        Args:
            outputs: The network's logits `[B, M, K]` and features.
            targets: Smoothed one-hot labels `[B, M, K]`, or `[B, 1, K]` where all share a batch.
        """
        from baselines.training.losses import cross_entropy

        return cross_entropy(outputs, targets)

    def make_optimizer(self) -> keras.optimizers.Optimizer | None:
        """Returns a Keras optimiser, whose rate the schedule sets, or None for the paper's Adam."""
        return None

    def draw_epoch(self, sampler: Sampler, epoch: int) -> np.ndarray:
        """Returns an epoch's draws `[steps, slots, B]`: one slot for all members, or one each."""
        return sampler.epoch(self.batch_rng(epoch))[:, None]

    def rate_factors(self, steps: int, steps_per_epoch: int) -> np.ndarray:
        """Returns the factor on the base learning rate at each step."""
        factors = schedules.warmup(steps, self.lr_warmup_epochs * steps_per_epoch)
        if self.lr_schedule == "step":
            return factors * schedules.step_decay(steps, self.lr_decay_epochs, self.lr_decay_ratio)
        return factors * schedules.cosine(steps) if self.lr_schedule == "cosine" else factors

    def check_steps(self, steps: int, steps_per_epoch: int) -> None:
        """Raises `UsageError`, before anything is written, if the method needs more steps."""

    def check_data(self, labels: np.ndarray) -> None:
        """Calls `check_steps` for training images with these labels."""
        sampler = self.sampler(labels)
        self.check_steps(self.steps(sampler), sampler.steps_per_epoch)

    def plan(self, labels: np.ndarray) -> Plan:
        """Returns what the loop does on training images with these labels."""
        sampler = self.sampler(labels)
        factors = self.rate_factors(self.steps(sampler), sampler.steps_per_epoch)
        draw_epoch = functools.partial(self.draw_epoch, sampler)
        rates = self.base_learning_rate * factors
        return Plan(
            sampler,
            draw_epoch,
            rates,
            self.member_losses,
            self.make_optimizer,
            self.l2,
            self.label_smoothing,
            self.num_bins,
        )

    def sampler(self, labels: np.ndarray) -> Sampler:
        """Returns what draws this method's batches from training images with these labels."""
        how = Augmentation(
            self.flips,
            self.rotation,
            self.translation,
            self.zoom,
            self.lighting,
            self.outlier_share,
        )
        return Sampler(
            labels, min(self.per_core_batch_size, len(labels)), how, self.balance_classes
        )

    def steps(self, sampler: Sampler) -> int:
        """Returns the number of training steps, which fill whole epochs."""
        epochs = max(self.train_epochs, -(-self.min_train_steps // sampler.steps_per_epoch))
        return epochs * sampler.steps_per_epoch

    def weight_seed(self, member: int = 0) -> np.random.SeedSequence:
        """Returns the seed of a member's initial weights, shared with no other member or run."""
        return np.random.SeedSequence(self.seed, spawn_key=(0, member))

    def batch_rng(self, epoch: int, member: int = 0) -> np.random.Generator:
        """Returns the generator of a member's batches in one epoch."""
        return np.random.default_rng(
            np.random.SeedSequence(self.seed, spawn_key=(1, member, epoch))
        )
