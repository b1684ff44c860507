"""Researchers' data: an `.npz` of images and labels, or any image data set of TFDS."""

import collections
import contextlib
import io
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sip17_core import files
from sip17_tfds.catalog import Catalog, Item, part_name
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import MAX_FILES
from sip17_tfds.images import ImageLike
from sip17_tfds.layouts import words
from sip17_tfds.pixels import decoding
from sip17_tfds.source import TFDS_PREFIX, Source

_ROLES = dict.fromkeys(("x", "image", "images", "imgs", "data"), "images")
_ROLES |= dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels")
_ROLES |= dict.fromkeys(("group", "groups"), "groups")
_SPLITS = words.SPLIT_WORDS | words.RARER_SPLIT_WORDS
_NAME_KEYS = ("class_names", "classes", "label_names", "target_names")


def name(dataset: str) -> str:
    """Returns a data set's name as it may stand in a path, such as `tfds/mnist`."""
    if dataset.startswith(TFDS_PREFIX):
        return re.sub(r"[^\w./=,-]", "_", dataset.replace(":", "/")).replace("..", "_")
    return "npz" if dataset.lower().endswith(".npz") else dataset


def find(source: Source, labelled: bool = True) -> Catalog:
    """Returns the images of `source.dataset`, which need no labels unless `labelled`."""
    dataset = str(source.dataset)
    if dataset.startswith(TFDS_PREFIX):
        with quiet_tfds():
            return _from_tfds(dataset, source, labelled)
    return _from_npz(Path(dataset).expanduser(), labelled)


@contextlib.contextmanager
def quiet_tfds() -> Iterator[None]:
    """Hides TFDS's progress bars, and all that it logs short of an error."""
    import tensorflow_datasets as tfds

    def is_worth_showing(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR or "tensorflow_datasets" not in record.pathname

    tfds.disable_progress_bar()
    logger = logging.getLogger("absl")
    logger.addFilter(is_worth_showing)
    try:
        yield
    finally:
        logger.removeFilter(is_worth_showing)


def _from_npz(path: Path, labelled: bool) -> Catalog:
    stored = files.read_npz(path, decoding.MAX_DATASET_BYTES)
    keys: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for key in stored:
        tokens = words.tokens(key)
        split = next((_SPLITS[token] for token in tokens if token in _SPLITS), "train")
        role = _ROLES.get("".join(token for token in tokens if token not in _SPLITS))
        if role and keys[split].setdefault(role, key) != key:
            raise DataError(f"{path} has both {keys[split][role]!r} and {key!r}; keep one.")
    keys = {split: roles for split, roles in keys.items() if "images" in roles}
    lacking = [s for s, roles in keys.items() if "labels" not in roles and s != "ood" and labelled]
    if not keys or lacking:
        raise DataError(
            f"{path} holds {some(stored) or 'nothing'}; save 'images' and 'labels', or such pairs "
            "as 'x_train' and 'y_train'."
        )
    given = next((_texts(stored[key].ravel()) for key in _NAME_KEYS if key in stored), [])
    items, images = [], {}
    for split, roles in keys.items():
        stack = _stack(path, roles["images"], stored[roles["images"]])
        parts, groups = [""] * len(stack), [""] * len(stack)
        if "labels" in roles:
            parts = _parts(path, roles["labels"], stored[roles["labels"]], given)
        if "groups" in roles:
            groups = _texts(stored[roles["groups"]].ravel())
        if not len(stack) == len(parts) == len(groups):
            raise DataError(
                f"{path} has {len(stack)} images in {roles['images']!r}, but {len(parts)} labels"
                f"{f' and {len(groups)} groups' * ('groups' in roles)}; give one for each."
            )
        for number, (image, part, group) in enumerate(zip(stack, parts, groups, strict=True)):
            item = Item(f"{roles['images']}/{number:07}", part, split if part else "ood", group)
            items.append(item)
            images[item.name] = image
    numbers = sorted({item.part for item in items if item.part.isdecimal()}, key=int)
    used = [key for roles in keys.values() for key in roles.values()]
    unused = [key for key in stored if key not in (*used, *_NAME_KEYS)]
    left_out = [f"Left out the array(s) {some(unused)} of {path}."] if unused else []
    layout = f"the arrays {some(used)}"
    fetch = contextlib.nullcontext(images.__getitem__)
    return Catalog(items, lambda: fetch, str(path), {}, layout, left_out, given or numbers)


def _stack(path: Path, key: str, images: np.ndarray) -> np.ndarray:
    if images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] > 4:
        images = np.moveaxis(images, 1, 3)  # As PyTorch has them.
    is_pictures = images.ndim == 3 or (images.ndim == 4 and images.shape[3] in (1, 3, 4))
    if not is_pictures or images.dtype.kind not in "biuf" or len(images) > MAX_FILES:
        raise DataError(
            f"{key!r} in {path} is {images.dtype} {images.shape}; give numbers [N, H, W] or "
            f"[N, H, W, 1, 3 or 4], with N up to {MAX_FILES:,}."
        )
    return images


def _parts(path: Path, key: str, labels: np.ndarray, names: list[str]) -> list[str]:
    """Returns each image's class, or "" for an unknown part."""
    is_numbers = labels.dtype.kind in "biuf"
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and is_numbers and ((labels != 0).sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim == 1 and not is_numbers:
        return _texts(labels)
    most = len(names) or 2**53
    if labels.ndim != 1 or not ((labels >= -1) & (labels < most) & (labels % 1 == 0)).all():
        upper = f"to {len(names) - 1}" if names else "up"
        raise DataError(
            f"{key!r} in {path} is not one class for each image; give names, one-hot rows, or "
            f"whole numbers from 0 {upper} with -1 for an unknown part."
        )
    return ["" if n < 0 else names[n] if names else str(n) for n in labels.astype(int).tolist()]


def _texts(values: np.ndarray) -> list[str]:
    texts = [v.decode(errors="replace") if type(v) is bytes else str(v) for v in values.tolist()]
    return [part_name(text) if text.strip() else "" for text in texts]


def _from_tfds(dataset: str, source: Source, labelled: bool) -> Catalog:
    import tensorflow_datasets as tfds

    builder = _prepared_builder(dataset, source)
    image_key, label_key = _features(dataset, builder.info, labelled)
    names = _class_names(builder.info.features[label_key]) if label_key else []
    splits = {split: _SPLITS[split] for split in builder.info.splits if split in _SPLITS}
    if "train" not in splits.values():  # Its splits are pooled, and ours carved.
        splits = {s: s if s == "test" and not labelled else "train" for s in builder.info.splits}
    if not labelled and "test" in splits.values():
        splits = {split: ours for split, ours in splits.items() if ours == "test"}
    count = sum(builder.info.splits[split].num_examples for split in splits)
    if count > MAX_FILES:
        raise DataError(f"{dataset} has {count:,} images, over the limit of {MAX_FILES:,}.")
    decoding.check_memory(count, source)

    is_encoded = isinstance(builder.info.features[image_key], tfds.features.Image)
    is_encoded &= builder.info.features[image_key].np_dtype != np.float32  # Packed into a PNG.
    decoders = {image_key: tfds.decode.SkipDecoding()} if is_encoded else None
    items, images, size, unlabelled = [], {}, 0, collections.Counter[str]()
    for split, ours in splits.items():
        examples = builder.as_dataset(split, shuffle_files=False, decoders=decoders)
        for number, example in enumerate(tfds.as_numpy(examples)):
            label = int(example[label_key]) if label_key else -1
            if label < 0 and labelled and ours != "ood":
                unlabelled[split] += 1
                continue
            items.append(Item(f"{split}/{number:07}", names[label] if label >= 0 else "", ours))
            images[items[-1].name] = image = example[image_key]
            size += len(image) if is_encoded else image.nbytes
            if size > decoding.MAX_DATASET_BYTES:
                limit = decoding.MAX_DATASET_BYTES // 2**30
                raise DataError(f"{dataset} is over the limit of {limit} GiB; use a smaller one.")

    def fetch(item: str) -> ImageLike:
        return io.BytesIO(images[item]) if is_encoded else images[item]

    left_out = [f"Left out {n} unlabelled image(s) of {s}." for s, n in unlabelled.items()]
    if labelled and (others := [split for split in builder.info.splits if split not in splits]):
        left_out.append(f"Left out the split(s) {some(others)} of {dataset}.")
    layout = f"the features {image_key!r} and {label_key!r} of {builder.info.full_name}"
    opened = contextlib.nullcontext(fetch)
    return Catalog(items, lambda: opened, dataset, {}, layout, left_out, order=names)


def _prepared_builder(dataset: str, source: Source) -> Any:
    """Returns a builder with its files, fetched from the publisher and not from Google's bucket."""
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(dataset.removeprefix(TFDS_PREFIX), data_dir=source.cache_dir)
        if not builder.is_prepared():
            logging.getLogger(__name__).warning(
                f"Preparing {dataset} in {source.cache_dir}, which may download it."
            )
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    except tfds.core.registered.DatasetNotFoundError:
        raise DataError(
            f"{dataset} is neither in TFDS nor in {source.cache_dir}; check its name, or prepare "
            "it there with `tfds build`."
        ) from None
    except DataError:
        raise
    except Exception as error:  # Each builder fails in its own way, and so does a download.
        reason = " ".join(str(error).split())[:400]
        raise DataError(f"TFDS cannot prepare {dataset} ({reason}).") from error
    return builder


def _features(dataset: str, info: Any, labelled: bool) -> tuple[str, str | None]:
    """Returns the keys of the image and of its class."""
    import tensorflow_datasets as tfds

    is_dict = isinstance(info.features, tfds.features.FeaturesDict)
    features: Mapping[str, Any] = dict(info.features.items()) if is_dict else {}
    kinds = (tfds.features.Image, tfds.features.Tensor)
    images = [k for k, f in features.items() if type(f) in kinds and len(f.shape) == 3]
    labels = [k for k, f in features.items() if isinstance(f, tfds.features.ClassLabel)]
    preferred = [*(info.supervised_keys or ()), "image", "label"]

    def one(keys: list[str]) -> str | None:
        return keys[0] if len(keys) == 1 else next((k for k in preferred if k in keys), None)

    image, label = one(images), one(labels)
    if image is None or (label is None and labelled):
        raise DataError(
            f"{dataset} has the features {some(features) or 'none'}, and not plainly one image "
            "and one class; save those that you mean as 'images' and 'labels' in an .npz file."
        )
    return image, label


def _class_names(feature: Any) -> list[str]:
    """Returns a name for each label. Two labels of one name get their numbers too."""
    names = [part_name(text) for text in feature.names]
    uses = collections.Counter(text.casefold() for text in names)
    return [text if uses[text.casefold()] == 1 else f"{text} ({n})" for n, text in enumerate(names)]
