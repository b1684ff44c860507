"""What a station is started with. It imports nothing of the `station` extra."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Settings:
    """The flags of `sip17 serve`, which `--help` describes."""

    state_dir: str
    model_dir: str | None = None
    host: str = "127.0.0.1"
    port: int = 8017
    token: str | None = None
    watch: str | None = None
    mqtt: str | None = None
    photos: str | None = None
    audit_share: float = 0.02
    keep_images_mb: int = 2048
    max_image_mb: int = 32
    demo: bool = False
