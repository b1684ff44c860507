"""What a station is started with. It imports nothing that would slow `--help`."""

import dataclasses
from typing import Literal

from sip17_core.options import check, option

Scene = Literal["normal", "new_part", "dim_lamp", "dirty_lens", "camera_moved", "stopped"]

MB = 2**20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `sip17 serve`."""

    model_dir: str | None = option(None, "The export to put live. Without one, teach the parts.")
    state_dir: str = option("", "A folder for the log, images, labels and models.")
    port: int = option(8017, "With 0, any free one.", low=0, high=65535)
    host: str = option("127.0.0.1", "The address to bind. Any other than this needs a token.")
    token: str | None = option(
        None, "What callers and pages must give. Prefer SIP17_TOKEN, which others cannot list."
    )
    operator_token: str | None = option(
        None, "A second token, which can only watch and label. Prefer SIP17_OPERATOR_TOKEN."
    )
    camera: str | None = option(
        None,
        "A USB camera's number, an rtsp:// or http:// address, a video file, or a GenTL "
        "producer's .cti file.",
    )
    camera_size: tuple[int, ...] = option(
        (), "The width,height to ask of a USB camera. By default the model's, or else its own."
    )
    triggered: bool = option(
        False, "Decide a frame at each trigger. By default each part is followed across the view."
    )
    trigger_delay_ms: float = option(
        0.0, "Decide a frame that comes this long after a trigger, for a camera's lag.", low=0
    )
    deadline_ms: float = option(
        0.0, "A result that takes longer goes to bin 0. With 0, none is late.", low=0
    )
    modbus: str | None = option(
        None, "[HOST:]PORT on which to serve a PLC by Modbus TCP. HOST is 127.0.0.1 by default."
    )
    modbus_clients: tuple[str, ...] = option(
        (), "The IP addresses that may connect to --modbus. Any other HOST needs them."
    )
    watch: str | None = option(None, "A folder in which to decide each image that a camera drops.")
    mqtt: str | None = option(
        None, "Where to publish: mqtt://[user:password@]host[:port][/prefix], or mqtts://."
    )
    mqtt_ca: str | None = option(None, "The PEM file of a private CA that mqtts:// is to trust.")
    photos: str | None = option(
        None, "The training photos for updates, if they are no longer where sip17 fit read them."
    )
    audit_share: float = option(
        0.02, "The share of parts that a person labels blind.", low=0, high=1
    )
    silence_minutes: float = option(
        0.0, "Raise an alarm when nothing comes to be judged for this long. With 0, never.", low=0
    )
    empty_frames: int = option(
        100, "Raise an alarm after this many empty frames in a row. With 0, never.", low=0
    )
    keep_images_mb: int = option(2048, "The cap on kept images.", low=1)
    keep_decisions: int = option(10_000_000, "The most rows that the log keeps.", low=1)
    keep_models: int = option(10, "The most versions of the model to keep.", low=3)
    max_image_mb: int = option(32, "The largest upload.", low=1, high=512)
    demo: bool = option(False, "Show it all on rendered parts, with a simulated belt.")

    def __post_init__(self) -> None:
        check(self)


@dataclasses.dataclass
class Controls:
    """What the belt of `--demo` should do."""

    scene: Scene = "normal"
