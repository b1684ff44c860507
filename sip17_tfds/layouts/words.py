"""The words by which people name splits, containers, masks and what is not sorted yet."""

import functools
import re

SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
    "ood": "ood",
}
# These name a split only beside a folder for training, or in a table's column of splits.
RARER_SPLIT_WORDS = {"dev": "validation", "validate": "validation", "validating": "validation"}
RARER_SPLIT_WORDS |= dict.fromkeys(("eval", "evaluation", "holdout", "tests"), "test")


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Folders that hold images and say nothing about them.
CONTAINERS = _set(
    "image images img imgs photo photos picture pictures pics jpegimages data dataset datasets "
    "set sets split files folder dir"
)
MASKS = _set(
    "mask masks masked seg segs segmentation segmentations segmentationclass segmentationobject "
    "gt groundtruth truth label labels annotation annotations annot ann anno trimap trimaps"
)
# Folders that may be without images.
METADATA = MASKS | _set("docs doc documentation notes meta metadata imagesets xml xmls scripts")
PLACEHOLDERS = _set(
    "unlabeled unlabelled nolabel nolabels notlabeled notlabelled unsorted unclassified untagged "
    "uncategorized uncategorised unassigned unannotated unknown unsure todo tbd tosort tolabel "
    "tobesorted tobelabeled tobelabelled inbox incoming misc miscellaneous newfolder "
    "untitledfolder neuerordner tmp temp backup backups thumbnails thumbs previews duplicates "
    "predict pred prediction predictions singleprediction inference augmented output outputs "
    "results samples examples nan null gt groundtruth annotations segmentations masks all docs "
    "documentation figures plots notsorted notclassified noclass toreview tocheck"
)
# Whatever else a name says, one of these puts it in doubt.
_UNSORTED = _set("unlabeled unlabelled unsorted unclassified unannotated unknown backup copy")
# What a table has in place of a class.
_BLANKS = _set("n/a na #n/a #ref! #value! ? - -1")
# What tells apart two copies of a set, and the capture conditions of one part.
VERSIONS = _set(
    "v ver version rev old new final latest original originals orig raw processed preprocessed "
    "resized cropped augmented backup copy cleaned fold"
)
CONDITIONS = _set(
    "day week month batch lot session shift run take cam camera view angle pose light lighting "
    "station line sample video seq sequence top bottom side front back rear left right up down "
    "morning evening night bright dark real synthetic"
)
# What tells apart the batches of one set, and hardly ever its classes.
_BATCHES = VERSIONS | _set("day week month batch lot session shift run cam camera video seq")
DEFECT_FREE = _set("good ok normal")
DEFECTIVE = _set("damaged defect defects defective anomaly anomalies anomalous abnormal")


@functools.lru_cache(4096)
def tokens(name: str) -> tuple[str, ...]:
    """Returns a name's words and numbers in lower case: `TrainingSet_2` has three."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(r"\b(train|training|val|validation|test|testing)(set|data)\b", r"\1 \2", spaced)
    return tuple(re.findall(r"\d+|[^\W\d_]+", spaced))


def letters(name: str) -> str:
    """Returns a name's words run together, without its numbers."""
    return "".join(token for token in tokens(name) if not token.isdigit())


def forms(name: str) -> tuple[str, ...]:
    """Returns a name's words, and all of them run together."""
    return (*tokens(name), letters(name))


def is_container(name: str) -> bool:
    """Returns whether a name is only such words as `images` or `data_set`."""
    found = tokens(name)
    return bool(found) and (set(found) <= CONTAINERS or letters(name) in CONTAINERS)


def is_placeholder(name: str) -> bool:
    """Returns whether a name stands for no label, as `unlabelled_images` does."""
    if name.lower() in _BLANKS or not _UNSORTED.isdisjoint(tokens(name)) or is_container(name):
        return True
    kept = "".join(t for t in tokens(name) if not t.isdigit() and t not in CONTAINERS)
    is_model = kept == "gt" and name.lower() != kept  # A GT2 is a pulley.
    return not (is_model or PLACEHOLDERS.isdisjoint((kept, letters(name))))


def is_batch(name: str) -> bool:
    """Returns whether a name names a batch, as `v2`, `day 1` and `images_part_1` do."""
    found = {token for token in tokens(name) if not token.isdigit()}
    is_portion = "part" in found and not CONTAINERS.isdisjoint(found)
    return is_portion or (bool(found) and found <= _BATCHES | CONTAINERS)


def without_counters(name: str) -> str:
    """Returns a name without the numbers of its session: `Set04-bolt.01` is a bolt, `M6` an M6."""
    name = re.sub(r"([\s._-]+\d+)+$", "", name)
    counted = "|".join(_BATCHES | CONTAINERS)
    return re.sub(rf"(?i)(?<![a-z])({counted})[\s._-]*\d+", "", name)


def plain_split(name: str) -> str:
    """Returns the split if a name says nothing else, or ""."""
    return SPLIT_WORDS.get(name.strip().lower(), "")


def split_and_rest(name: str, rarer: bool = False) -> tuple[str, tuple[str, ...]]:
    """Returns the one split that a name mentions, or "", and its other words that matter."""
    known = SPLIT_WORDS | RARER_SPLIT_WORDS if rarer else SPLIT_WORDS
    found = tokens(name)
    splits = [known[token] for token in found if token in known]
    rest = tuple(token for token in found if token not in known and token not in CONTAINERS)
    return (splits[0] if len(splits) == 1 else ""), rest


def split_in(path: str) -> str:
    """Returns the split that the deepest such folder of a file's path names, or ""."""
    return _split_of_folder(path.rpartition("/")[0])


@functools.lru_cache(4096)
def _split_of_folder(folder: str) -> str:
    for name in reversed(folder.split("/")):
        split, rest = split_and_rest(name)
        if split and all(token.isdigit() for token in rest):
            return split
    return ""
