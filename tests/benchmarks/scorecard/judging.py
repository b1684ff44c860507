"""The scorecard's sections on naming parts, and on catching unknown and damaged ones."""

from runs import shares


def sorter(run):
    """Close-ups of five bricks, and of ten that were never taught."""
    folder = run.data / "sorter_photos"
    classifier = run.fit(folder)
    missed = shares(classifier, folder / "ood")["accepted, wrong name"]
    return shares(classifier, folder / "test") | {"unknown parts caught": 1 - missed}


SECTIONS = [sorter]
