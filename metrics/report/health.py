"""Finds runs whose figures say more about their training than about their method."""

from collections.abc import Callable, Sequence

import numpy as np

from metrics.diversity import dissent, diversity_quality
from metrics.report.sources import Entry
from metrics.report.study import Group

# LeNet ensembles on some hundred photos gain points of accuracy from steps beyond these.
MIN_STEPS = 1000
WEAK_MARGIN = 0.1  # Of accuracy.
_DQ_MARGIN = 0.03
VALIDATION_NLL = "validation/negative_log_likelihood"


def affected(groups: Sequence[Group], test: Callable[[Entry], bool]) -> list[str]:
    """Names the configurations that have such runs, with their number."""
    counts = {group: sum(map(test, group.runs)) for group in groups}
    return [f"{g.label} ({n} of {len(g.runs)} runs)" for g, n in counts.items() if n]


def has_few_steps(run: Entry) -> bool:
    """Whether it took under `MIN_STEPS`, and still errs on over 1% of validation."""
    if not (run.record and run.validation) or run.validation.correct.mean() >= 0.99:
        return False
    if steps := run.record.history.get("step"):
        return steps[-1] < MIN_STEPS
    images = run.record.dataset.get("sizes", {}).get("train")
    epochs, batch = (run.config.get(key) for key in ("train_epochs", "per_core_batch_size"))
    if not (images and epochs and batch):
        return False
    return max(epochs * max(images // batch, 1), run.config.get("min_train_steps", 0)) < MIN_STEPS


def is_still_improving(run: Entry) -> bool:
    """Whether the last quarter of training lowered the validation NLL by a tenth, and by 0.01."""
    curve = run.record.history.get(VALIDATION_NLL, []) if run.record else []
    if len(curve) < 4:
        return False
    earlier = min(curve[: len(curve) * 3 // 4])
    return earlier - curve[-1] > max(0.1 * earlier, 0.01)


def has_constant_member(run: Entry) -> bool:
    """Whether a member names one class for every test image, though there are several."""
    answers = run.test.logits.argmax(axis=-1)  # [N, M]
    return bool(np.ptp(run.test.labels) and (np.ptp(answers, axis=0) == 0).any())


def weak_members_lift_dq(run: Entry, best_accuracy: float) -> bool:
    """Whether its DQ would be clearly lower without the members far below `best_accuracy`."""
    accuracies = (run.test.logits.argmax(axis=-1) == run.test.labels[:, None]).mean(axis=0)
    chance = len(run.test.labels) ** -0.5  # Two standard errors, at their largest.
    is_sound = accuracies >= max(best_accuracy, accuracies.max()) - WEAK_MARGIN - chance
    if run.ood is None or is_sound.all():
        return False
    splits = run.test, run.ood

    def quality(members: np.ndarray) -> float:
        if not members.any():
            return 0.0
        idd, oodd = (dissent(split.probs[:, members]).mean() for split in splits)
        return diversity_quality(idd, oodd)

    return quality(np.ones_like(is_sound)) - quality(is_sound) > _DQ_MARGIN


def has_equal_members(run: Entry) -> bool:
    """Whether no member's probability is ever 0.01 from the ensemble's."""
    splits = [split for split in (run.test, run.ood) if split]
    spread = max(np.abs(split.probs - split.mean_probs[:, None]).max() for split in splits)
    return run.test.logits.shape[1] > 1 and bool(spread < 0.01)
