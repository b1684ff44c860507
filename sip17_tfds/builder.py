"""What the three TFDS builders share: features, staleness, locking and reading back."""

import abc
import contextlib
import dataclasses
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from google.protobuf import json_format

from sip17_tfds import decoding
from sip17_tfds.catalog import Catalog, Item, carve, check_classes, digest, hold_out
from sip17_tfds.errors import DataError, some
from sip17_tfds.source import Source
from sip17_tfds.splits import SPLITS, Split

Examples = Iterator[tuple[str, dict[str, Any]]]

_READ_BYTES = 2**21
_STORAGE_ERRORS = (OSError, tf.errors.OpError, json.JSONDecodeError, json_format.ParseError)


class PartsBuilder(tfds.core.GeneratorBasedBuilder):
    """A TFDS builder of preprocessed images, which takes `Source`'s fields as keyword arguments.

    TFDS reuses whatever it finds under a configuration's name. So the name is made from the options
    and from the state of every file, and a changed folder is never mistaken for a prepared one.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, version: str | None = None, **options: Any) -> None:
        self.source = source = Source(dataset=self.name, **options)
        found = self._find_images(source)
        items = hold_out(found.items, source.ood_classes)
        check_classes(items)
        decoding.check_memory(len(items), source)
        self.catalog = dataclasses.replace(found, items=items)
        canvas = decoding.choose_canvas(self.catalog, source)
        self.source = source = dataclasses.replace(source, canvas=canvas)

        settings = dataclasses.replace(source, dataset=None, manual_dir=None, data_dir=None)
        place = digest([found.place, *map(str, dataclasses.astuple(settings))])
        state = digest([found.state, digest("\0".join(item) for item in items)])
        self._family = f"{source.image_size}px_{'color' if source.color else 'grey'}_{place}"
        with self._cache_errors():
            super().__init__(
                data_dir=source.cache_dir,
                config=tfds.core.BuilderConfig(name=f"{self._family}_{state}"),
                version=version,
            )
        self._original_state = {"version": version, **options}  # What TFDS pickles.

    @abc.abstractmethod
    def _find_images(self, source: Source) -> Catalog:
        """Returns the data set's images, each in the split that it comes in."""

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Tensor(
                shape=self.source.image_shape, dtype=np.uint8, encoding="bytes"
            ),
            "label": tfds.features.ClassLabel(
                names=self.catalog.class_names, doc="-1 for an unknown part."
            ),
            "id": tfds.features.Text(doc="The path relative to the user's folder."),
            "part": tfds.features.Text(doc="The part's name, also for an unknown part."),
            "index": tfds.features.Scalar(np.int64, doc="The rank of the id in its split."),
        }
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(features), supervised_keys=("image", "label")
        )

    def download_and_prepare(self, *, download_config: Any = None, **options: Any) -> None:
        """Prepares the data set unless it is there, one process at a time, and never online."""
        config = download_config or tfds.download.DownloadConfig()
        config = config.replace(try_download_gcs=False)
        target = Path(self.data_dir)
        with self._cache_errors():
            # No lock is needed to read, so a prepared cache may be read-only.
            if not target.exists() or config.download_mode.overwrite_dataset:
                target.parents[1].mkdir(parents=True, exist_ok=True)
                with filelock.FileLock(target.parents[1] / f"{self._family}.lock"):
                    self._remove_leftovers(target)
                    super().download_and_prepare(download_config=config, **options)
            if not self.info.splits:  # Another process prepared it since this builder was made.
                self.info.read_from_directory(self.data_dir)

    def read(self, split: str) -> Split:
        """Returns a prepared split in memory, sorted by id."""
        info = self.info.splits[split] if split in self.info.splits else None  # noqa: SIM401
        count, shape = info.num_examples if info else 0, self.source.image_shape
        images, labels = np.empty((count, *shape), np.uint8), np.empty(count, np.int64)
        ids, parts = [""] * count, [""] * count
        spec = {key: tf.io.FixedLenFeature([], tf.string) for key in ("image", "id", "part")}
        spec |= {key: tf.io.FixedLenFeature([], tf.int64) for key in ("label", "index")}

        # `as_dataset` traces functions and parses records one by one, which takes far longer.
        with self._cache_errors(), tf.device("CPU"):
            paths = tf.constant([str(path) for path in info.filepaths] if info else [], tf.string)
            for records in tf.data.TFRecordDataset(paths).batch(_READ_BYTES // np.prod(shape)):
                batch = {k: v.numpy() for k, v in tf.io.parse_example(records, spec).items()}
                rows = batch["index"]
                images[rows] = np.frombuffer(b"".join(batch["image"]), np.uint8).reshape(-1, *shape)
                labels[rows] = batch["label"]
                for row, name, part in zip(rows, batch["id"], batch["part"], strict=True):
                    ids[row], parts[row] = name.decode(), part.decode()
            if not all(ids):
                raise OSError(f"records of {split} are missing")
        return Split(images, labels, np.array(ids, str), np.array(parts, str))

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Examples]:
        # All images are decoded first, so that one error lists every damaged file.
        pixels = decoding.decode(self.catalog, self.source)
        items = [item for item in self.catalog.items if item.name in pixels]
        trained = {item.part for item in items if item.split == "train"}
        if lost := sorted(set(self.catalog.class_names) - trained):
            raise DataError(f"Class {some(lost)} has only damaged training images; replace them.")
        items = sorted(carve(items, self.source.split_seed), key=lambda item: item.id)
        splits = {split: [item for item in items if item.split == split] for split in SPLITS}
        return {
            split: self._generate_examples(members, pixels)
            for split, members in splits.items()
            if members  # TFDS cannot store an empty split.
        }

    def _generate_examples(self, items: list[Item], pixels: dict[str, bytes]) -> Examples:
        for index, item in enumerate(items):
            image = np.frombuffer(pixels.pop(item.name), np.uint8)  # TFDS keeps its own copy.
            example = {
                "image": image.reshape(self.source.image_shape),
                "label": -1 if item.split == "ood" else item.part,
                "id": item.id,
                "part": item.part or "unknown",
                "index": index,
            }
            yield item.id, example

    def _remove_leftovers(self, target: Path) -> None:
        """Removes what a killed process left, and what was prepared from an older folder state."""
        for state in target.parents[1].glob(f"{self._family}_*"):
            stale = state.glob("*incomplete*") if state == target.parent else [state]
            for folder in stale:
                # Renamed first: half a removal must not pass for a prepared data set.
                doomed = state.with_name(f"{self._family}_removed_{digest([str(folder)])}")
                with contextlib.suppress(OSError):
                    shutil.rmtree(folder.rename(doomed))

    @contextlib.contextmanager
    def _cache_errors(self) -> Iterator[None]:
        try:
            yield
        except (*_STORAGE_ERRORS, RuntimeError) as error:
            # TFDS wraps a failed write in a RuntimeError.
            cause = error.__cause__ if isinstance(error, RuntimeError) else error
            if not isinstance(cause, _STORAGE_ERRORS):
                raise
            reason = " ".join(str(getattr(cause, "message", cause)).split())
            raise DataError(
                f"Cannot use the cache {self.source.cache_dir / self.name} ({reason}); free some "
                "space, delete that folder if it is damaged, or name a writable --data_dir."
            ) from error

    def _log_download_bytes(self) -> None:
        """Keeps TFDS from announcing a download, since there is none."""

    _log_download_done = _log_download_bytes
