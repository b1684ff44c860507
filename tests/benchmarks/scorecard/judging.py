"""The scorecard's sections on naming parts, and on catching unknown and damaged ones."""

import io
import itertools
import shutil

import cv2
import numpy as np
from PIL import Image, ImageFilter, ImageOps
from runs import shares

from metrics.scores import auroc
from sip17_line.exports.video import Recording
from sip17_tfds.files import find_images

SETS_OF_FOUR = (
    ("Brick_1x4", "Plate_2x2", "Brick_2x2_L", "Plate_1x1"),
    ("Plate_1x2_Grill", "Brick_2x2", "Plate_2x3", "Plate_1x1_Round"),
    ("Brick_1x1", "Brick_1x3", "Brick_2x4", "Plate_2x2_L"),
)
KINDS = ("bean", "bottle", "cookie", "screw")


def _pixels(values):
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def _noise(image):
    rng = np.random.default_rng(image.width * image.height)
    return _pixels(np.asarray(image) + rng.normal(0, 6, (image.height, image.width, 3)))


def _jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


CHANGES = {
    "dimmer": lambda image: _pixels(np.asarray(image) * 0.9),
    "new lamp": lambda image: _pixels(np.asarray(image) * np.array([0.85, 0.76, 0.65])),
    "soft focus": lambda x: x.filter(ImageFilter.GaussianBlur(max(1.0, max(x.size) / 150))),
    "noise": _noise,
    "5% further": lambda x: x.resize((round(x.width * 0.95), round(x.height * 0.95))),
    "JPEG 60": _jpeg,
}


def _spread(files, count):
    files = list(files)
    return [files[i * len(files) // count] for i in range(count)] if count < len(files) else files


def _folder(run, name, classes):
    """Returns a folder with these files of each class."""
    folder = run.scratch / "judging" / name
    for part, files in classes.items() if not folder.exists() else ():
        (folder / part).mkdir(parents=True)
        for file in files:
            shutil.copy(file, folder / part)
    return folder


def _figures(classifier, known, unknown, change=None):
    """Returns both sides, for files in folders that are named after their classes."""

    def decided(files):
        images = (change(Image.open(file).convert("RGB")) for file in files) if change else files
        rows = classifier.predict(images)
        scores = [np.inf if row.score is None else row.score for row in rows]
        return rows, np.array([row.decision == "accept" for row in rows]), scores

    (rows, accepted, scores), (_, missed, odd) = decided(known), decided(unknown)
    estimate = classifier.manifest.policy.caught
    right = np.array([row.label == f.parent.name for row, f in zip(rows, known, strict=True)])
    return {
        "accepted": accepted.mean(),
        "wrongly": np.mean(accepted & ~right),
        "caught": 1 - missed.mean(),
        "AUROC": auroc(scores, odd),
    } | ({} if change or estimate is None else {"caught, as the fit estimated": estimate})


def _under(title, figures):
    return {f"{title}: {name}": value for name, value in figures.items()}


def _whole_set(run, name, changes=CHANGES):
    folder = run.data / f"{name}_photos"
    classifier, splits = run.fit(folder), [folder / "test", folder / "ood"]
    figures = _figures(classifier, *(list(find_images(split)) for split in splits))
    some = [[f for d in sorted(s.iterdir()) for f in _spread(find_images(d), 25)] for s in splits]
    for title, change in changes.items():
        found = _figures(classifier, *some, change)
        figures |= _under(title, {name: found[name] for name in ("accepted", "caught")})
    return figures


def sorter(run):
    """Close-ups of five bricks, and of ten that were never taught, also after everyday changes."""
    return _whole_set(run, "sorter")


def coffee(run):
    """Beans of three roasts, and of a fourth that was never taught."""
    return _whole_set(run, "coffee")


def components(run):
    """Three electronic parts, and diodes and the empty background."""
    return _whole_set(run, "component")


def waste(run):
    """Four materials, and two that were never taught."""
    return _whole_set(run, "waste", {})


def _fifteen(run):
    """Returns twelve photos of each sorter part from its earlier half, and 30 from its later."""
    parts, earlier, later = {}, {}, {}
    for file in run.data.glob("sorter_photos/*/*/*"):
        parts.setdefault(file.parent.name, []).append(file)
    for name, files in sorted(parts.items()):
        files.sort(key=lambda file: file.name.rsplit("_", 1)[-1])
        half = len(files) // 2
        earlier[name], later[name] = _spread(files[:half], 12), _spread(files[half:], 30)
    return earlier, later


def look_alikes(run):
    """Four bricks taught from twelve photos each, among eleven that were not, three times."""
    (earlier, later), figures, sets = _fifteen(run), {}, []
    for number, names in enumerate(SETS_OF_FOUR, 1):
        classifier = run.fit(_folder(run, f"four_{number}", {n: earlier[n] for n in names}))
        known = [file for name in names for file in later[name]]
        unknown = [file for name in later if name not in names for file in later[name]]
        sets.append(_figures(classifier, known, unknown))
        figures |= _under(f"set {number}", sets[-1])
    return {name: np.mean([found[name] for found in sets]) for name in sets[0]} | figures


def twelve(run):
    """Twelve training photos of each class of the sorter, the coffee and the components."""
    figures = {}
    for name in ("sorter", "coffee", "component"):
        folder = run.data / f"{name}_photos"
        few = {d.name: _spread(find_images(d), 12) for d in (folder / "train").iterdir()}
        splits = (list(find_images(folder / split)) for split in ("test", "ood"))
        figures |= _under(name, _figures(run.fit(_folder(run, f"twelve_{name}", few)), *splits))
    return figures


def other_sizes(run):
    """The sorter's known parts from twelve photos each, enlarged and shrunk by computation."""
    folder = run.data / "sorter_photos"
    few = {d.name: _spread(find_images(d), 12) for d in (folder / "train").iterdir()}
    classifier, figures = run.fit(_folder(run, "twelve_sorter", few)), {}
    for zoom in (0.67, 1, 1.25, 2):
        images = (ImageOps.scale(Image.open(file), zoom) for file in find_images(folder / "test"))
        accepted = [row.decision == "accept" for row in classifier.predict(images)]
        figures[f"accepted at {zoom} times the size"] = np.mean(accepted)
    return figures


def twelve_drawn(run):
    """Twelve training photos of each of the sorter's parts, drawn anew for each seed."""
    folder, rng = run.data / "sorter_photos", np.random.default_rng(run.seed)
    classes = sorted((folder / "train").iterdir())
    few = {d.name: rng.permutation(sorted(d.iterdir()))[:12] for d in classes}
    splits = (list(find_images(folder / split)) for split in ("test", "ood"))
    return _figures(run.fit(_folder(run, f"drawn_{run.seed}", few)), *splits)


def fifteen(run):
    """Fifteen similar bricks, from twelve photos each."""
    earlier, later = _fifteen(run)
    return shares(run.fit(_folder(run, "fifteen", earlier)), _folder(run, "later", later))


def nut_sizes(run):
    """Frames of nuts that differ only in size, on a later day, and then with M10 never taught."""
    folder = run.data / "nut_frames"
    figures = shares(run.fit(folder / "train", "--frames"), folder / "later")
    without = run.fit(folder / "train", "--frames", "--ignore=M10")
    later = [file for file in find_images(folder / "later") if file.parent.name != "M10"]
    return figures | _under("without M10", _figures(without, later, [*folder.glob("*/M10/*")]))


def loop(run):
    """Taught from five parts that come round four times, and then shown the original video."""
    original = run.data / "belt_videos/plugs.mp4"
    looped = run.scratch / "judging/loop/plug/loop.avi"
    if not looped.exists():
        looped.parent.mkdir(parents=True)
        writer = None
        for turn in range(4):  # Every other turn sees other frames.
            video = cv2.VideoCapture(str(original))
            for frame in itertools.islice(_frames(video), turn % 2, None, 2):
                codec, rate = cv2.VideoWriter.fourcc(*"MJPG"), video.get(cv2.CAP_PROP_FPS) / 2
                writer = writer or cv2.VideoWriter(str(looped), codec, rate, frame.shape[1::-1])
                writer.write(frame)
        writer.release()
    classifier = run.fit(looped.parents[1])
    whole = [part for _, part in Recording(classifier, original).parts() if not part.flaw]
    return {
        "accepted": np.mean([part.decision.decision == "accept" for part in whole]),
        "more parts asked for": sum(classifier.manifest.policy.parts_needed.values()),
    }


def _frames(video):
    while (read := video.read())[0]:
        yield read[1]


def _damage(run, classifier, kind):
    folder = run.data / "damaged_parts"
    good, damaged = (list(find_images(folder / split / kind)) for split in ("test", "damaged"))
    figures = _figures(classifier, good, damaged)
    hits = []
    for mask in folder.glob(f"masks/{kind}/*"):
        (file,) = (f for f in damaged if f.stem == mask.stem.removesuffix("_mask"))
        picture = Image.open(file).convert("RGB")
        heat = classifier.parts(picture)[0].heat
        places = np.argwhere(np.asarray(Image.open(mask).convert("L").resize(picture.size)))
        hits.append(abs(places[:, ::-1] - heat.hottest).max(axis=1).min() <= heat.patch)
    figures = {name: figures[name] for name in ("accepted", "caught", "AUROC")}
    return figures | ({"hottest point on the mask": np.mean(hits)} if hits else {})


def _over_kinds(kinds):
    means = {n: np.mean([k[n] for k in kinds.values()]) for n in ("accepted", "caught", "AUROC")}
    return means | {k: v for kind, own in kinds.items() for k, v in _under(kind, own).items()}


def damage(run):
    """Good and damaged parts of four kinds, with a fit of each kind's good parts alone."""
    train, kinds = run.data / "damaged_parts/train", {}
    for kind in KINDS:
        photos = _folder(run, f"good_{kind}", {kind: find_images(train / kind)})
        kinds[kind] = _damage(run, run.fit(photos), kind)
    return _over_kinds(kinds)


def damage_together(run):
    """The same, with one fit of all four kinds and --inspect."""
    classifier = run.fit(run.data / "damaged_parts/train", "--inspect")
    return _over_kinds({kind: _damage(run, classifier, kind) for kind in KINDS})


SECTIONS = [sorter, coffee, components, waste, look_alikes, twelve, fifteen, nut_sizes]
SECTIONS += [other_sizes, twelve_drawn, loop, damage, damage_together]
