"""Figures of the parts themselves, and of what they were mistaken for."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from metrics.report import style
from metrics.report.study import Comparison
from metrics.report.style import Chart
from metrics.runs import Example, load_examples

_CELL = 0.78  # Inches.
_BLOCKS_IN_PANEL = 4
_MAX_NAMED_CLASSES = 15
_MAX_NUMBERED_CLASSES = 8
_COMMONEST = 15

# A heading, and under it pictures with their captions.
_Block = tuple[str, Sequence[tuple[np.ndarray, str]]]


def examples(study: Comparison) -> Chart | None:
    """The paper's Figure 5."""
    found = next(filter(None, (load_examples(run.path) for run in study.runs if run.record)), [])
    drawn = {}
    for role in ("known", "unknown"):
        parts: dict[str, list[np.ndarray]] = {}
        for example in found:
            if example.role == role:
                parts.setdefault(example.part, []).append(example.image)
        if parts:
            each = 3 if len(parts) <= _columns() else 1
            cells = [
                (np.vstack(images[:each]), style.wrap(p, 13, 2)) for p, images in parts.items()
            ]
            drawn[role] = _sheet([(f"{role.capitalize()} parts", cells)])
    caption = "Test images at the size that the network sees (the paper's Figure 5)."
    return Chart("The parts", caption, drawn) if drawn else None


def mistakes(study: Comparison, role: str) -> Chart | None:
    """The most confidently wrong images among `known` or `unknown` parts."""

    def describe(example: Example) -> str:
        part, guess = style.wrap(example.part, 13, 1), style.wrap(example.predicted, 13, 1)
        return f"{part}\n→{guess}\n{example.confidence:.1%}"

    blocks: list[_Block] = []
    for group in (group for group in study.groups if group.runs[0].record):
        wrong = [e for e in load_examples(group.runs[0].path) if e.role == f"{role}_mistake"]
        if wrong:
            blocks.append((group.label, [(e.image, describe(e)) for e in wrong[: _columns()]]))
    if not blocks:
        return None
    caption = "The true class, the answer and its confidence, for each configuration's first seed."
    if role == "known":
        caption += " An image that every method gets wrong may carry a wrong label."
    starts = enumerate(range(0, len(blocks), _BLOCKS_IN_PANEL), 1)
    drawn = {str(number): _sheet(blocks[i : i + _BLOCKS_IN_PANEL]) for number, i in starts}
    return Chart(f"The most confident mistakes on {role} parts", caption, drawn)


def confusion(study: Comparison) -> Chart:
    """What each class is taken for."""
    if len(study.class_names) > _MAX_NAMED_CLASSES:
        return _commonest_confusions(study)
    names = [style.wrap(name, 14, 1) for name in study.class_names]
    count, drawn = len(names), {}
    for number, group in enumerate(study.groups, 1):
        labels = {"title": style.wrap(group.label, 28), "xlabel": "Answer", "ylabel": "True class"}
        drawn[str(number)], ax = style.panel(1.5 + count * (0.2 if count <= 8 else 0.13), **labels)
        counts = np.zeros((count + 1, count))  # The label -1 lands in the last row.
        for split in (split for run in group.runs for split in (run.test, run.ood) if split):
            np.add.at(counts, (split.labels, split.mean_probs.argmax(axis=-1)), 1)
        rows = [*names, "(unknown)"] if counts[-1].any() else names
        shares = 100 * (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))[: len(rows)]
        colors = LinearSegmentedColormap.from_list("", ["white", style.color(study, group)])
        # The square root makes the rare confusions visible beside the diagonal.
        ax.imshow(np.sqrt(shares), cmap=colors, vmin=0, vmax=10, aspect="auto")
        ax.axhline(count - 0.5, color=style.GUIDE, linewidth=0.8)
        ax.grid(False)
        ax.spines[:].set_visible(False)
        ax.tick_params(length=0)
        ax.set_xticks(
            range(count),
            names,
            rotation=40 if count <= 8 else 90,
            ha="right",
            rotation_mode="anchor",
        )
        ax.set_yticks(range(len(rows)), rows)
        if count <= _MAX_NUMBERED_CLASSES:
            for row, column in np.argwhere(shares):
                share = shares[row, column]
                text = f"{share:.1f}" if count <= 6 or share < 1 else f"{share:.0f}"
                ink = "white" if share > 60 else style.INK
                ax.text(column, row, text, ha="center", va="center", size=style.SMALL, color=ink)
    caption = (
        "A row is the true class and a column the answer, in percent of the row, pooled over "
        "seeds and with nothing rejected."
    )
    return Chart("Confusion matrices", caption, drawn)


def _commonest_confusions(study: Comparison) -> Chart:
    """Stands in for matrices that nobody could read."""
    names, drawn = study.class_names, {}
    for number, group in enumerate(study.groups, 1):
        drawn[str(number)], ax = style.panel(2.6)
        wrong: Counter[tuple[int, int]] = Counter()
        images: Counter[int] = Counter()
        for run in group.runs:
            labels, answers = run.test.labels.tolist(), run.test.mean_probs.argmax(axis=-1).tolist()
            images.update(labels)
            wrong.update(pair for pair in zip(labels, answers, strict=True) if pair[0] != pair[1])
        pairs = wrong.most_common(_COMMONEST)
        bars = ax.barh(range(len(pairs)), [n for _, n in pairs], color=style.color(study, group))
        ax.bar_label(bars, [f"{n} of {images[true]}" for (true, _), n in pairs], size=style.SMALL)
        texts = [" → ".join(style.wrap(names[k], 12, 1) for k in pair) for pair, _ in pairs]
        ax.set_yticks(range(len(pairs)), texts)
        ax.set(title=style.wrap(group.label, 22), ylim=(_COMMONEST - 0.5, -0.7), xticks=[])
        if not pairs:
            ax.text(0.5, 0.5, "No mistakes", ha="center", transform=ax.transAxes)
        ax.margins(x=0.5)
        ax.grid(False)
        ax.spines["bottom"].set_visible(False)
    caption = (
        "The true class, the answer, and how many of that class's test images got it, pooled over "
        f"seeds and with nothing rejected. A matrix of {len(names)} classes cannot be read."
    )
    return Chart("The commonest confusions", caption, drawn)


def _columns() -> int:
    return int(style.width() / _CELL + 1e-6)


def _sheet(blocks: Sequence[_Block]) -> Figure:
    """Lays pictures out in rows. They share one axes, in inches, since an axes each is slow."""
    figure = style.Panel()
    ax = figure.add_axes((0, 0, 1, 1))
    width, columns = style.width(), _columns()
    step = width / columns
    side, y = step * 0.88, 0.0
    for heading, cells in blocks:
        ax.text((step - side) / 2, y + 0.14, style.wrap(heading, round(14 * width), 1))
        y += 0.2
        for start in range(0, len(cells), columns):
            row = cells[start : start + columns]
            height = side * max(image.shape[0] / image.shape[1] for image, _ in row)
            for column, (image, text) in enumerate(row):
                x = (column + 0.5) * step
                bottom = y + side * image.shape[0] / image.shape[1]
                extent = (x - side / 2, x + side / 2, bottom, y)
                ax.imshow(image, "gray", vmin=0, vmax=255, extent=extent, interpolation="none")
                ax.text(x, y + height + 0.05, text, ha="center", va="top", size=style.SMALL)
            y += height + 0.1 + style.LINE * max(text.count("\n") + 1 for _, text in row)
    ax.set(xlim=(0, width), ylim=(y, 0))
    ax.set_axis_off()
    figure.set_size_inches(width, y)
    return figure
