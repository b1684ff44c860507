"""What the TFDS builders share: features, staleness, locking and reading back."""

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

from sip17_tfds import reading
from sip17_tfds.catalog import Catalog, check_classes, digest
from sip17_tfds.errors import DataError
from sip17_tfds.pixels import cache, decoding
from sip17_tfds.sip17 import layout as sip17
from sip17_tfds.source import Source
from sip17_tfds.splits import SPLITS, Split
from sip17_tfds.splitting import preparing

Examples = Iterator[tuple[str, dict[str, Any]]]

_READ_BYTES = 2**21
_STORAGE_ERRORS = (OSError, tf.errors.OpError, json.JSONDecodeError, json_format.ParseError)


class PartsBuilder(tfds.core.GeneratorBasedBuilder):
    """A TFDS builder of preprocessed images, which takes `Source`'s fields as keyword arguments.

    TFDS reuses whatever it finds under a configuration's name. So the name is made from the options
    and from the state of every file, and a changed folder is never mistaken for a prepared one.
    """

    VERSION = tfds.core.Version("1.0.0")
    SOURCE = Source
    _delegate: "PartsBuilder | None" = None

    def __init__(
        self,
        *,
        version: str | None = None,
        config: str | None = None,
        file_format: str | None = None,
        **options: Any,
    ) -> None:
        if config is not None or options.get("ood_dataset"):
            raise DataError(
                f"The builder {self.name} has no configurations and no ood_dataset; give options "
                f"as in {self.name}/image_size=64."
            )
        self._arguments = {"version": version, "file_format": file_format, **options}
        # `tfds build` names the manual folder only when it prepares.
        self._needs_manual_dir = _lacks_files(self.name, options)
        if self._needs_manual_dir:
            self.source = source = Source(**options)
            self.catalog = Catalog([], contextlib.nullcontext)  # type: ignore[arg-type]
        else:
            source = self.SOURCE(dataset=self.name, **options)
            self.catalog = reading.find(source)
            check_classes(self.catalog.items)
            decoding.check_memory(len(self.catalog.items), source)
            canvas = decoding.choose_canvas(self.catalog, source)
            self.source = source = dataclasses.replace(source, canvas=canvas)

        settings = dataclasses.replace(source, dataset=None, manual_dir=None, data_dir=None)
        place = digest([self.catalog.place, repr(settings), str(file_format or "")])
        state = digest(
            map(str, [*self.catalog.stamps.values(), *self.catalog.items, cache.VERSION])
        )
        self._family = f"{source.image_size}px_{'color' if source.color else 'grey'}_{place}"
        with self._cache_errors():
            super().__init__(
                data_dir=source.cache_dir,
                config=tfds.core.BuilderConfig(name=f"{self._family}_{state}"),
                version=version,
                file_format=file_format,
            )
        self._original_state = self._arguments  # What TFDS pickles.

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
            "group": tfds.features.Scalar(np.int64, doc="Equal for images that belong together."),
        }
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            metadata=tfds.core.MetadataDict(),
        )

    def download_and_prepare(self, *, download_config: Any = None, **options: Any) -> None:
        """Prepares the data set unless it is there, one process at a time, and never online."""
        config = download_config or tfds.download.DownloadConfig()
        config = config.replace(try_download_gcs=False)
        if self._needs_manual_dir:
            builder = self._become_builder_of(config.manual_dir)
            builder.download_and_prepare(download_config=config, **options)
            return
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

    def _become_builder_of(self, manual_dir: Any) -> "PartsBuilder":
        """Returns the builder of the manual folder, to which this one delegates from now on."""
        if not manual_dir:  # This raises the error that says where the files belong.
            reading.find(dataclasses.replace(self.source, dataset=self.name))
        builder = type(self)(**self._arguments | {"manual_dir": manual_dir})
        self.__dict__ = builder.__dict__ | {"_delegate": builder}
        return builder

    @property
    def info(self) -> tfds.core.DatasetInfo:
        """TFDS keeps a builder's first info for good, which is empty if it had no folder yet."""
        return self._delegate.info if self._delegate else super().info

    def read(self, split: str) -> Split:
        """Returns a prepared split in memory, sorted by id."""
        info = self.info.splits[split] if split in self.info.splits else None  # noqa: SIM401
        count, shape = info.num_examples if info else 0, self.source.image_shape
        images, labels = np.empty((count, *shape), np.uint8), np.empty(count, np.int64)
        ids, parts, groups = [""] * count, [""] * count, np.empty(count, np.int64)
        spec = {key: tf.io.FixedLenFeature([], tf.string) for key in ("image", "id", "part")}
        spec |= {key: tf.io.FixedLenFeature([], tf.int64) for key in ("label", "index", "group")}

        # `as_dataset` traces functions and parses records one by one, which takes far longer.
        with self._cache_errors(), tf.device("CPU"):
            paths = tf.constant([str(path) for path in info.filepaths] if info else [], tf.string)
            for records in tf.data.TFRecordDataset(paths).batch(_READ_BYTES // np.prod(shape)):
                batch = {k: v.numpy() for k, v in tf.io.parse_example(records, spec).items()}
                rows = batch["index"]
                images[rows] = np.frombuffer(b"".join(batch["image"]), np.uint8).reshape(-1, *shape)
                labels[rows], groups[rows] = batch["label"], batch["group"]
                for row, name, part in zip(rows, batch["id"], batch["part"], strict=True):
                    ids[row], parts[row] = name.decode(), part.decode()
            if not all(ids):
                raise OSError(f"records of {split} are missing")
        return Split(images, labels, np.array(ids, str), np.array(parts, str), groups)

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Examples]:
        # All images are decoded first, so that one error lists every damaged file.
        prepared = preparing.prepare(self.catalog, self.source)
        self.info.metadata.update(
            pixel_scale=prepared.source.pixel_scale, warnings=prepared.warnings
        )
        present = {item.split for item in prepared.items}  # TFDS cannot store an empty split.
        return {s: self._generate_examples(prepared, s) for s in SPLITS if s in present}

    def _generate_examples(self, prepared: preparing.Prepared, split: str) -> Examples:
        members = zip(prepared.items, prepared.groups, strict=True)
        for index, (item, group) in enumerate(m for m in members if m[0].split == split):
            image = np.frombuffer(prepared.pixels.pop(item.name), np.uint8)  # TFDS keeps a copy.
            example = {
                "image": image.reshape(self.source.image_shape),
                "label": -1 if item.split == "ood" else item.part,
                "id": item.id,
                "part": item.part or "unknown",
                "index": index,
                "group": group,
            }
            yield item.id, example

    def _remove_leftovers(self, target: Path) -> None:
        """Removes what a killed process left, and what was prepared from an older folder state."""
        for state in target.parents[1].glob(f"{self._family}_*"):
            stale = state.glob("*incomplete*") if state == target.parent else [state]
            for folder in stale:
                # Renamed first: half a removal must not pass for a prepared data set.
                trash = state.with_name(f"{self._family}_removed_{digest([str(folder)])}")
                with contextlib.suppress(OSError):
                    shutil.rmtree(folder.rename(trash))

    @contextlib.contextmanager
    def _cache_errors(self) -> Iterator[None]:
        try:
            yield
        except (*_STORAGE_ERRORS, RuntimeError) as error:
            # TFDS wraps a failed write in a RuntimeError.
            cause = error.__cause__ if isinstance(error, RuntimeError) else error
            if not isinstance(cause, _STORAGE_ERRORS):
                raise
            raise cache.unusable(self.source.cache_dir / self.name, cause) from error

    def _log_download_bytes(self) -> None:
        """Keeps TFDS from announcing a download, since there is none."""

    _log_download_done = _log_download_bytes


def _lacks_files(name: str, options: dict[str, Any]) -> bool:
    if name in ("rendered_parts", "cad") or options.get("manual_dir") or options.get("labels"):
        return False
    return name != "sip17" or not sip17.is_present(Source(**options))
