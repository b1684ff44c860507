"""The scorecard's sections on finding and counting parts."""

from runs import shares


def belt(run):
    """Whole frames of a real belt: taught in May, and judged in June."""
    folder = run.data / "belt_frames"
    return shares(run.fit(folder / "train", "--frames"), folder / "later")


SECTIONS = [belt]
