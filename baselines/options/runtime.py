"""Options that say how a run is carried out. They may change when it resumes."""

import dataclasses

from baselines.options import fields
from baselines.options.fields import option
from sip17_tfds.source import Source


@dataclasses.dataclass(frozen=True, kw_only=True)
class Runtime:
    """Device, checkpoints, progress, and evaluation beyond the test and ood splits."""

    use_gpu: bool | None = option(None, "Use a CUDA GPU. By default, if there is one.")
    jit_compile: bool | None = option(None, "Compile with XLA. By default, on a GPU only.")
    checkpoint_interval: int | None = option(
        None, "Epochs between checkpoints. By default, one every 10 seconds.", low=1
    )
    device_data_mb: float = option(
        1000.0,
        "The most training data to hold on the device. More is streamed to it.",
        low=0,
        high=2000,
    )
    feature_dir: str | None = option(
        None, "Where a backbone's features are cached. By default in --data_dir."
    )
    progress: bool = option(True, "Show a progress bar.")
    eval_shift: bool = option(
        False, "Also evaluate under blur, noise, lighting and occlusion, at five severities."
    )
    shift_dir: str | None = option(
        None, "Also evaluate on this folder of known parts, such as SIP-17's Real photos."
    )

    def __post_init__(self) -> None:
        fields.check(self)

    def caching_beside(self, data: object) -> "Runtime":
        """Returns this with a `feature_dir`, which by default is the cache of a `Source`."""
        source = data if isinstance(data, Source) else Source()
        return dataclasses.replace(self, feature_dir=self.feature_dir or str(source.cache_dir))
