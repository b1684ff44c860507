"""Reads splits and classes from the names of folders."""

import collections
import re
from collections.abc import Collection, Iterable
from posixpath import basename

from sip17_tfds.catalog import Found, Item, part_name
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import Listing
from sip17_tfds.layouts import defects, words
from sip17_tfds.layouts.defects import Place
from sip17_tfds.source import Source

# Subfolders that the classes share may be the real classes once they hold this share of the images.
_SHARED = 0.8
_Splits = dict[str, tuple[str, tuple[str, ...]]]


class _Tree:
    """The folders that hold images at any depth. A path is "" or ends in `/`."""

    def __init__(self, listing: Listing, keep: Collection[str]) -> None:
        self.listing, self.keep = listing, {part_name(name).casefold() for name in keep}
        self.counts = collections.Counter(_parent(name) for name in listing.images)
        self._children: dict[str, set[str]] = collections.defaultdict(set)
        for path in self.counts:
            while path and _last(path) not in self._children[parent := _parent(path[:-1])]:
                self._children[parent].add(_last(path))
                path = parent
        self._bare: dict[str, list[str]] = collections.defaultdict(list)
        for folder in listing.folders:
            if _last(f"{folder}/") not in self._children.get(_parent(folder), ()):
                self._bare[_parent(folder)].append(folder)

    def children(self, path: str) -> list[str]:
        """Returns the names of a folder's subfolders."""
        return sorted(self._children.get(path, ()))

    def without_images(self, path: str) -> list[str]:
        """Returns the paths of its subfolders without images, but for metadata folders."""
        found = self._bare.get(path, [])
        return [f for f in found if words.METADATA.isdisjoint(words.forms(basename(f)))]

    def below(self, path: str) -> Iterable[str]:
        """Yields a folder and all below it."""
        yield path
        for child in self.children(path):
            yield from self.below(f"{path}{child}/")

    def splits(self, path: str) -> _Splits:
        """Returns the subfolders that name a split, with that and the rest of their names.

        `test_tube` is a class. `bolts_test` is a split if there is a `bolts_train`. Numbers,
        as in `1_train` and `test_20`, count only where they tell apart two folders of one split.
        """
        names = [n for n in self.children(path) if part_name(n).casefold() not in self.keep]
        trained = {rest for split, rest in map(words.split_and_rest, names) if split == "train"}
        parsed = {name: words.split_and_rest(name, rarer=bool(trained)) for name in names}
        named = [(split, rest) for split, rest in parsed.values() if split]
        is_numbered = all(token.isdigit() for _, rest in named for token in rest)
        if trained and is_numbered and len(dict(named)) == len(named) > 1:
            return {name: (split, ()) for name, (split, _) in parsed.items() if split}
        held_out = {rest for split, rest in named if split != "train"}
        return {
            name: (split, rest)
            for name, (split, rest) in parsed.items()
            if split
            and (rest in trained & held_out or (words.split_and_rest(name)[0] and not rest))
        }


def find(listing: Listing, source: Source) -> Found:
    """Returns the images in `<class>/`, `<split>/<class>/` or `<class>/<split>/` folders."""
    tree = _Tree(listing, source.keep)
    places, rule = _places(tree)
    if source.layout == "subfolders":
        places = {
            path: Place(place.split, place.inner)
            for path, place in places.items()
            if (place.inner or place.split == "ood") and not place.defect
        }
        rule = "a subfolder for each class, pooled over the folders above"
    elif not source.layout:
        places = defects.marked(places, tree.counts, listing.root)
        _check_subfolders(tree, places)
    labels = {name: places.get(_parent(name)) for name in listing.images}
    items = [Item(n, at.part, at.split) for n, at in labels.items() if at and not at.defect]
    damaged = [defects.of(name, at) for name, at in labels.items() if at and at.defect]
    unlabelled = [name for name, label in labels.items() if not label]
    line = (
        f"Left out {len(unlabelled)} image(s) outside the class folders: {some(unlabelled)}. "
        "To use them, move them into one."
    )
    return Found(items, rule, [line] if unlabelled else [], damaged)


def with_splits(listing: Listing, items: list[Item]) -> list[Item]:
    """Returns items that have no splits yet with those of folders such as `obj_valid_data`."""
    # A table may have overruled a folder that is plainly named.
    if any(i.split != "train" or words.split_in(i.file) not in ("", "train") for i in items):
        return items
    tree, splits = _Tree(listing, ()), {"": "train"}
    for path in tree.below(""):
        named = {name: split for name, (split, _) in tree.splits(path).items()}
        for child in tree.children(path):
            splits[f"{path}{child}/"] = named.get(child, splits[path])
    moved = [item._replace(split=splits.get(_parent(item.file), "train")) for item in items]
    return moved if any(item.split == "train" for item in moved) else items


def _places(tree: _Tree) -> tuple[dict[str, Place], str]:
    """Returns what each folder of images stands for, and the rule in words."""
    top, bare = "", []
    while len(children := tree.children(top)) == 1 and tree.children(f"{top}{children[0]}/"):
        if words.plain_split(children[0]) and tree.splits(top):
            break
        bare += tree.without_images(top)
        top += f"{children[0]}/"
    splits = tree.splits(top)
    if len({rest for _, rest in splits.values()}) > 1 and all(
        rest and not tree.children(f"{top}{name}/") for name, (_, rest) in splits.items()
    ):
        places = {
            f"{top}{name}/": Place(splits[name][0], without_split(name))
            if name in splits
            else Place("train", part_name(name))
            for name in tree.children(top)
        }
        return places, "a folder for each class and split"

    homes = _split_roots(tree, top, splits)
    places, trained = {}, set[str]()
    for split, home in homes.items():
        home = _inside(tree, home, trained, split) if home != top else home
        bare += tree.without_images(home)
        classes = [name for name in tree.children(home) if home != top or name not in splits]
        _check_spelling(tree, home, classes)
        if split == "ood":
            places[home] = Place("ood", "")
        for name in classes:
            places |= _within_class(tree, f"{home}{name}/", split, may_split=home == top)
        trained |= set(map(part_name, classes))
    for name in tree.children(top) if homes["train"] != top else ():
        if words.letters(name) in words.DEFECTIVE:
            places |= _damaged(tree, f"{top}{name}/", places)
    bare = [f for f in bare if part_name(basename(f)) not in trained]
    bare = [f for f in bare if not words.plain_split(basename(f))]
    if bare and any(place.split != "ood" for place in places.values()):
        raise DataError(
            f"Class folder {some(bare)} in {tree.listing.root} holds no image that we read; "
            "add images, remove it, or name it in --ignore."
        )
    rule = "a folder for each class"
    if named := [name for name in splits if splits[name][0] != "ood"]:
        rule += f" in the splits {some(named)}"
    elif {place.split for place in places.values()} & {"validation", "test"}:
        rule += ", with the splits inside"
    return places, rule


def _split_roots(tree: _Tree, top: str, splits: _Splits) -> dict[str, str]:
    """Returns the path under which each split keeps its class folders, with train first."""
    homes: dict[str, str] = {}
    for name, (split, _) in splits.items():
        if homes.setdefault(split, f"{top}{name}/") != f"{top}{name}/":
            raise DataError(
                f"{some([homes[split], f'{top}{name}/'])} in {tree.listing.root} both name the "
                f"{split} split; merge them, or name one in --ignore."
            )
    held_out = [homes[split] for split in homes if split != "ood"]
    if "train" not in homes and held_out and len(splits) < len(tree.children(top)):
        raise DataError(
            f"{tree.listing.root} has {some(held_out)} but no train folder; move the training "
            "classes into one, or name it in --keep if it is a class."
        )
    return {"train": top} | homes


def _inside(tree: _Tree, home: str, trained: set[str], split: str) -> str:
    """Returns a split's folder past any that only wrap its classes, as `images/` does."""
    while len(children := tree.children(home)) == 1:
        inner = f"{home}{children[0]}/"
        says_nothing = words.is_container(children[0]) or children[0] == _last(home)
        is_wrapper = split != "ood" and tree.children(inner) and not tree.counts[inner]
        if part_name(children[0]) in trained or not (says_nothing or is_wrapper):
            break
        home = inner
    return home


def _within_class(tree: _Tree, home: str, split: str, may_split: bool) -> dict[str, Place]:
    splits, places = tree.splits(home) if may_split else {}, {}
    for path in tree.below(home):
        steps = path.removeprefix(home).split("/")[:-1]
        own = splits[steps.pop(0)][0] if steps and steps[0] in splits else split
        inner = next((step for step in steps if not words.is_container(step)), "")
        places[path] = Place(own, part_name(_last(home)), inner and part_name(inner))
    return places


def _damaged(tree: _Tree, home: str, places: dict[str, Place]) -> dict[str, Place]:
    """Returns the places in a folder of damaged parts. A single class needs no folder in it."""
    parts = {place.part for place in places.values() if place.split == "train"}
    found = {}
    for path in tree.below(home):
        steps = [part_name(step) for step in path.removeprefix(home).split("/")[:-1]]
        part = steps.pop(0) if steps and steps[0] in parts else len(parts) == 1 and min(parts)
        if part:
            found[path] = Place("test", part, defect=steps[0] if steps else _last(home))
    return found


def _check_spelling(tree: _Tree, home: str, classes: list[str]) -> None:
    spellings = collections.defaultdict(list)
    for name in classes:
        spellings[part_name(name)].append(home + name)
    if twins := [name for group in spellings.values() if len(group) > 1 for name in group]:
        raise DataError(
            f"The folders {some(twins)} in {tree.listing.root} differ only in spaces, line breaks "
            "or how an accent is stored; merge or rename them."
        )


def _check_subfolders(tree: _Tree, places: dict[str, Place]) -> None:
    """Refuses classes whose subfolders may be the real classes."""
    counts: collections.Counter[Place] = collections.Counter()
    for path, place in places.items():
        if place.split != "ood" and tree.counts[path] and not place.defect:
            counts[place] += tree.counts[path]
    root, parts = tree.listing.root, sorted({place.part for place in counts})
    owners = collections.defaultdict(set)
    for place in counts:
        owners[place.inner].add(place.part)
    owners.pop("", None)

    nested = collections.Counter(p for n in parts for p in owners.get(n, ()) if p != n)
    wholes = sorted(part for part, count in nested.items() if count > 1)
    if wholes and not all(_is_condition(name) for name in owners):
        raise DataError(
            f"{some(wholes)} in {root} holds the other classes once more; name it in --ignore, "
            "or pass --layout=folders if it is a class."
        )
    shared = sorted(name for name in owners if len(owners[name]) > 1)
    in_shared = sum(n for place, n in counts.items() if len(owners.get(place.inner, ())) > 1)
    are_sets = all(words.is_batch(part) or words.split_and_rest(part)[0] for part in parts)
    if len(shared) < 2 or (in_shared < _SHARED * counts.total() and not are_sets):
        return
    are_sets |= all(words.letters(part) and _is_condition(part, words.VERSIONS) for part in parts)
    if are_sets or not all(_is_condition(name) for name in shared):
        raise DataError(
            f"{some(parts)} in {root} each hold {some(shared, 4)}, so each may be a whole set; "
            "name the one that you mean, pool them with --layout=subfolders, or pass "
            "--layout=folders if they are the classes."
        )


def _is_condition(name: str, also: frozenset[str] = frozenset()) -> bool:
    """Returns whether a name tells only when or from where, as `day 2` or `cam_B` does."""
    found = [token for token in words.tokens(name) if not token.isdigit()]
    known = [token for token in found if token in words.CONDITIONS or token in also]
    return not found or (bool(known) and all(len(t) == 1 or t in known for t in found))


def without_split(name: str) -> str:
    """Returns the class in a name such as `Bolt_train`."""
    pattern = "|".join(sorted(words.SPLIT_WORDS | words.RARER_SPLIT_WORDS, key=len, reverse=True))
    stripped = re.sub(rf"(?i)[\W_]*({pattern})$", "", name)
    return part_name(stripped if stripped != name else re.sub(rf"(?i)^({pattern})[\W_]*", "", name))


def _parent(name: str) -> str:
    return name[: name.rfind("/") + 1]


def _last(path: str) -> str:
    return path[:-1].rpartition("/")[2]
