"""The sentences that open the report: what is ahead, what cannot be told, and what to distrust."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metrics.report import differences, health
from metrics.report.costs import Costs
from metrics.report.differences import MIN_SEEDS, Criterion, Difference
from metrics.report.study import NETWORK_OPTIONS, Comparison, Group, settings_text
from metrics.runs import FIT


class Finding(NamedTuple):
    """A heading of a word or two, and what there is to say under it."""

    topic: str
    text: str


def findings(study: Comparison, costs: Costs | None) -> list[Finding]:
    """Compares the configurations on the criteria that all of them have."""
    groups = study.groups
    criteria = differences.shared_criteria(study)
    if len(groups) == 1:
        results = _join([f"{c.name} {c.show(groups[0])}" for c in criteria])
        text = f"{groups[0].label} has {results}. There is no other configuration to compare."
        return [Finding("Result", text), *_departures(study), *_warnings(groups)]

    # DQ is a means and not an end: a single network scores 0 however well it does.
    ranked = [c for c in criteria if c.key in ("accuracy", "nll", "nra")]
    # Circles are possible, since each pair has its own criteria and seeds.
    unbeaten = [g for g in groups if not any(_beats(rival, g, ranked) for rival in groups)]
    unbeaten = unbeaten or groups
    found = [Finding("Best", _best(unbeaten, groups, ranked))]
    if costs and len(costs.groups) > 1:
        rivals = [group for group in unbeaten if group in costs.groups] or list(costs.groups)
        anchor = max(rivals, key=lambda group: [c.merit(group) for c in ranked])
        found.append(Finding("Best value", _best_value(anchor, criteria, costs)))
    found += [Finding(c.name[0].upper() + c.name[1:], _lead(study, c)) for c in criteria]
    found += _papers_claim(groups, criteria)
    if few := [group for group in groups if len(group.runs) < MIN_SEEDS]:
        who = "each configuration" if len(few) == len(groups) else _names(few)
        text = f"An interval needs {MIN_SEEDS} seeds. There are fewer for {who}; "
        fixes = {"fit with another --seed" if g.method == FIT else "raise --seeds" for g in few}
        found.append(Finding("Seeds", f"{text}{_join(sorted(fixes))}."))
    return [*found, *_departures(study), *_warnings(groups)]


def _beats(first: Group, second: Group, criteria: Sequence[Criterion]) -> bool:
    """Whether paired intervals show `first` better in some criterion and worse in none."""
    verdicts = {Difference.of(criterion, first, second).verdict for criterion in criteria}
    return "better" in verdicts and "worse" not in verdicts


def _best(unbeaten: Sequence[Group], groups: Sequence[Group], criteria: Sequence[Criterion]) -> str:
    names = _join([criterion.name for criterion in criteria])
    first, beaten = unbeaten[0], [group for group in groups if group not in unbeaten]
    if all(_beats(first, group, criteria) for group in groups if group is not first):
        text = f"{first.label}. It beats every other configuration."
    else:
        text = "These runs show no single best."
        text += f" They rule out {_names(beaten)}, and leave {_names(unbeaten)}." if beaten else ""
    return f"{text} To beat another is to be better in one of {names}, and worse in none."


def _lead(study: Comparison, criterion: Criterion) -> str:
    gaps = differences.from_leader(study, criterion)
    leader = gaps[0].first
    tied = any(criterion.merit(gap.second) == criterion.merit(leader) for gap in gaps)
    text = f"{leader.label} {'shares the lead' if tied else 'leads'} with {criterion.show(leader)}."
    openings = {
        "better": "It is better than",
        "level": "It is level with",
        "worse": "On the seeds that they share, it is worse than",
        "cannot tell": "These runs cannot tell it from",
    }
    for verdict, opening in openings.items():
        if found := [gap for gap in gaps if gap.verdict == verdict]:
            # The closest one stands for all, and the table has the rest.
            closest = min(found, key=lambda gap: abs(gap.mean))
            names = [f"{g.second.label} ({g})" if g is closest else g.second.label for g in found]
            text += f" {opening} {_join(names)}."
    return text


def _papers_claim(groups: Sequence[Group], criteria: Sequence[Criterion]) -> Iterator[Finding]:
    pairs = [
        (ours, deep)
        for ours in groups
        for deep in groups
        if (ours.method, deep.method, ours.size) == ("batchensemble", "deep", deep.size)
        and all(ours.config.get(key) == deep.config.get(key) for key in NETWORK_OPTIONS)
    ]
    if pairs and sum(a.size == pairs[0][0].size for a, _ in pairs) == 1:
        gaps = [Difference.of(criterion, *pairs[0]) for criterion in criteria]
        text = "; ".join(f"{gap.criterion.name}: {gap.verdict} ({gap})" for gap in gaps)
        names = " against ".join(group.label for group in pairs[0])
        claim = (
            "The paper finds them level in accuracy, NLL and DQ₁, and BatchEnsemble ahead in NRA"
        )
        yield Finding("The paper's claim", f"{names}. {claim}. Here, {text}.")


def _departures(study: Comparison) -> Iterator[Finding]:
    """Lists how runs differ from the paper's, where they could be taken for those."""
    alike: dict[str, list[Group]] = {}
    for group in study.groups:
        could_pass = group.config.get("recipe") == "paper" or study.follows_paper
        if could_pass and group.departures:
            alike.setdefault(settings_text(group.departures), []).append(group)
    if alike:
        text = " ".join(f"{_names(groups)}: {options}." for options, groups in alike.items())
        yield Finding("Departures from the paper", text)


def _warnings(groups: Sequence[Group]) -> Iterator[Finding]:
    faults = {
        "Warning: undertrained": {
            f"Under {health.MIN_STEPS:,} steps": health.has_few_steps,
            "Validation NLL still falling at the end": health.is_still_improving,
        },
        "Warning: collapsed": {
            "A member gives one answer for every image": health.has_constant_member,
            "All members are alike": health.has_equal_members,
        },
    }
    advice = (
        "Raise --train_epochs, or lower --per_core_batch_size.",
        "Lower --base_learning_rate or --l2.",
    )
    for (topic, tests), fix in zip(faults.items(), advice, strict=True):
        found = {fault: health.affected(groups, test) for fault, test in tests.items()}
        if lines := [f"{fault}: {_join(names)}." for fault, names in found.items() if names]:
            yield Finding(topic, " ".join([*lines, fix]))
    best = max(group["accuracy"].mean for group in groups)
    is_lifted = functools.partial(health.weak_members_lift_dq, best_accuracy=best)
    if lifted := health.affected(groups, is_lifted):
        yield Finding(
            "Warning: weak members",
            f"Members over {100 * health.WEAK_MARGIN:.0f} points below the best accuracy lift the "
            f"DQ of {_join(lifted)}: a member that guesses disagrees everywhere. Go by NRA and "
            "AUROC there.",
        )


def _best_value(best: Group, criteria: Sequence[Criterion], costs: Costs) -> str:
    margins = {c: c.margin for c in criteria if c.key in ("accuracy", "nra")}
    near = [
        group
        for group in costs.groups
        if all(c.merit(group) >= c.merit(best) - margin for c, margin in margins.items())
    ]
    pick = min(near, key=lambda group: costs.groups[group].weighted)
    limits = _join([f"mean {c.name} (within {margin * 100:g} pt)" for c, margin in margins.items()])
    if pick is best:
        text = f"{best.label}: nothing cheaper stays close to its {limits}."
    else:
        share = costs.groups[pick].weighted / costs.groups[best].weighted
        text = (
            f"{pick.label} is the cheapest to stay close to {best.label} in {limits}, "
            f"at {share:.0%} of its weighted cost."
        )
    if not all(cost.comparable for cost in costs.groups.values()):
        text += " This rests on times that are not comparable."
    return text


def _names(groups: Sequence[Group]) -> str:
    return _join([group.label for group in groups])


def _join(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
