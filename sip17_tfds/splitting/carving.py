"""Takes the splits that a data set lacks from its training images."""

import collections
from collections.abc import Sequence

from sip17_tfds.catalog import Item, digest
from sip17_tfds.errors import DataError, some

# The paper's shares: of 1,500 images, 300 are for the test and 180 of the rest for validation.
_SHARES = {"test": 0.2, "validation": 0.15}

Counts = collections.Counter[str]


def carve(items: Sequence[Item], groups: Sequence[int], seed: int) -> list[Item]:
    """Returns the items, in their order, with test and validation taken from train if need be.

    Each class gives the same share, as nearly as whole groups allow, and keeps at least one image.
    Groups are drawn by a hash of the seed and their first file name, so the draw is the same on
    any machine and in any folder, and a new photo moves at most one other across each boundary.
    Images with the same number in `groups` move together.

    Raises:
        DataError: If nothing can be spared for a split.
    """
    if len(set(groups)) < len(groups):
        # Groups change the draw only where they have to.
        plain = carve(items, range(len(items)), seed)
        rows = zip(groups, plain, items, strict=True)
        assigned = {(group, new.split) for group, new, old in rows if old.split == "train"}
        if len(assigned) == len({group for group, _ in assigned}):
            return plain
    present = {item.split for item in items if not item.is_fixed}
    result, missing = list(items), [split for split in _SHARES if split not in present]
    members = collections.defaultdict(list)
    for index, item in enumerate(items if missing else ()):
        if item.split == "train" and not item.is_fixed:
            members[groups[index]].append(index)

    def rank(group: list[int]) -> tuple[str, str]:
        name = min(items[index].name for index in group)
        return digest([str(seed), name.rpartition("/")[2]]), name

    pool = sorted(members.values(), key=rank)
    alone = {item.part: {item.part: 1} for item in items}  # Most groups are, and Counters are slow.
    sizes = [
        Counts(items[i].part for i in group) if len(group) > 1 else alone[items[group[0]].part]
        for group in pool
    ]
    for split in missing:
        drawn = _draw(sizes, _SHARES[split])
        if not drawn:
            classes = dict.fromkeys(item.part for item in items if item.split == "train")
            what = "images" if all(len(group) == 1 for group in members.values()) else "groups"
            raise DataError(
                f"Classes {some(classes)} have too few {what} to spare any for {split}; "
                f"give each at least 3{' frames or groups' * (what == 'groups')}."
            )
        for at in drawn:
            for index in pool[at]:
                result[index] = items[index]._replace(split=split)
        kept = [at for at in range(len(pool)) if at not in drawn]
        pool, sizes = [pool[at] for at in kept], [sizes[at] for at in kept]
    return result


def _draw(sizes: list[dict[str, int]], share: float) -> set[int]:
    """Returns which groups to take, given each one's images by class."""
    total, taken, drawn = Counts(), Counts(), set()
    for size in sizes:
        for part, count in size.items():
            total[part] += count
    wanted = {part: min(max(1, round(count * share)), count - 1) for part, count in total.items()}

    def take(at: int) -> None:
        if all(taken[part] + count < total[part] for part, count in sizes[at].items()):
            taken.update(sizes[at])
            drawn.add(at)

    for at, size in enumerate(sizes):
        gain = sum(
            (abs(wanted[part] - taken[part]) - abs(wanted[part] - taken[part] - count))
            / total[part]
            for part, count in size.items()
        )
        if gain > 0:
            take(at)
    # A class whose groups are all too large for its share still gives its smallest.
    if any(wanted[part] and not taken[part] for part in total):
        for at in sorted(range(len(sizes)), key=lambda at: sum(sizes[at].values())):
            if at not in drawn and not all(taken[part] for part in sizes[at]):
                take(at)
    return drawn
