"""Decides on each image with an export: accept its label, or reject it for a person to check.

    sip17 predict --model_dir=export FILE_OR_FOLDER... --output=decisions.csv

A video file gets a row for each part that passes in it, and then the count of each class.

The exit status is 0 if every image was read, 2 if some were not, and 1 if the command failed.
"""

import collections
import concurrent.futures
import contextlib
import dataclasses
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from sip17_core import flags, folder
from sip17_core.cores import CORES
from sip17_core.errors import UsageError
from sip17_core.options import check, option
from sip17_line import Classifier, Decision
from sip17_line.capture import videos
from sip17_line.exports import rows
from sip17_line.reasons import Reason
from sip17_line.vision import marks
from sip17_tfds.errors import DataError, some
from sip17_tfds.files import find_images

SOME_UNREADABLE = 2

_MOST_THREADS = 4  # Each holds a decoded picture.
_BATCH = 8  # Waking the writer for every image would cost a tenth of the rate.

_Entry = str | Decision  # A file, or a row.


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `sip17 predict`."""

    model_dir: str = option(dataclasses.MISSING, "The folder that sip17 export wrote.")
    output: str | None = option(None, "The file to write. By default, standard output.")
    format: str | None = option(
        None, "By default jsonl if --output ends in .jsonl, and else csv.", choices=rows.FORMATS
    )
    review_dir: str | None = option(
        None, "A folder that collects the rejected images, with a gallery page."
    )
    boxes_dir: str | None = option(
        None, "A folder that gets a copy of each image with its parts' boxes and names."
    )
    heat_dir: str | None = option(None, "A folder that gets each part's heat map of damage.")
    video_dir: str | None = option(
        None, "A folder that gets a copy of each video with its parts' outlines and numbers."
    )
    examples: str | None = option(
        None, "For videos and an export of close-ups: a CSV file with boxes round a few parts."
    )

    def __post_init__(self) -> None:
        check(self)


def main(given: flags.Given) -> int:
    """Writes a row for each image, and the counts to standard error."""
    options = given.build(Options)
    if not given.paths:
        raise UsageError("No images were named; give files or folders after the flags.")
    output = Path(options.output) if options.output not in (None, "", "-") else None
    form = options.format or ("jsonl" if output and output.suffix.lower() == ".jsonl" else "csv")
    review_dir = Path(options.review_dir) if options.review_dir else None
    classifier = _load_quietly(options.model_dir)
    counts: collections.Counter[str] = collections.Counter()
    with contextlib.ExitStack() as stack:
        sinks = []
        if review_dir:
            from sip17_line.exports import review

            sinks.append(stack.enter_context(review.collector(review_dir, classifier.manifest)))
        if options.boxes_dir:
            from sip17_line.exports import boxes

            sinks.append(
                stack.enter_context(boxes.saver(Path(options.boxes_dir), classifier.manifest))
            )
        if options.heat_dir:
            from sip17_line.exports import boxes

            sinks.append(stack.enter_context(boxes.heat_saver(Path(options.heat_dir), classifier)))
        write = stack.enter_context(rows.writer(output, form))
        if options.video_dir:
            owner = {"model": classifier.id}
            stack.enter_context(
                folder.claim(Path(options.video_dir), "videos.json", owner, flag="--video_dir")
            )
        for row, still in _decisions(classifier, given.paths, options):
            counts[row.decision] += 1
            for sink in sinks:
                sink(row, still)
            write(row)  # Last, since whoever reads the row may move the file at once.
        if not counts:
            raise UsageError(f"No images were found in {some(given.paths)}; check the path.")
    gallery = f"; review them at {review_dir / review.PAGE}" if review_dir else ""
    frames = f"{counts['empty']:,} empty, {counts['multiple']:,} with several parts, "
    print(
        f"{counts['accept']:,} accepted, {counts['error']:,} unreadable, "
        f"{frames if classifier.finder or counts['empty'] else ''}"
        f"{counts['reject']:,} rejected{gallery}",
        file=sys.stderr,
    )
    return SOME_UNREADABLE if counts["error"] else 0


def _decisions(
    classifier: Classifier, paths: Sequence[str], options: Options
) -> Iterator[tuple[Decision, bytes]]:
    """Yields a row for each image and each folder that cannot be listed, and a video's rows."""
    boxed = _marks(classifier, paths, options.examples) if options.examples else []
    numbers = itertools.count(1)
    for entry in _decided(classifier, _entries(paths)):
        if isinstance(entry, Decision):
            yield entry, b""
            continue
        name = f"{next(numbers):03}_{Path(entry).stem[:50]}.mp4"
        saved = Path(options.video_dir, name) if options.video_dir else None
        yield from _filmed(classifier, entry, [mark for mark in boxed if mark.file == entry], saved)


def _decided(classifier: Classifier, entries: Iterator[_Entry]) -> Iterator[_Entry]:
    """Yields the entries in order, each image as its decision. All cores work a little ahead."""

    def decide(entry: _Entry) -> _Entry:
        if isinstance(entry, str) and not videos.is_video(entry):
            return classifier.decide(entry)
        return entry

    ahead: collections.deque[concurrent.futures.Future[list[_Entry]]] = collections.deque()
    threads = min(CORES, _MOST_THREADS)
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        while batch := list(itertools.islice(entries, _BATCH)):
            ahead.append(pool.submit(list, map(decide, batch)))
            if len(ahead) > 2 * threads:
                yield from ahead.popleft().result()
        for future in ahead:
            yield from future.result()


def _entries(paths: Sequence[str]) -> Iterator[_Entry]:
    """Yields each image and video, and an error for each folder that cannot be listed."""
    errors: list[Decision] = []

    def note(path: Path, reason: str) -> None:
        errors.append(Decision(path=str(path), decision="error", reason=reason))

    folders = set(filter(os.path.isdir, paths))  # `Path` raises where it may not look.
    for path in paths:
        yield from map(str, find_images(path, note, videos.is_video) if path in folders else [path])
        yield from errors
        errors.clear()


def _marks(classifier: Classifier, given: Sequence[str], table: str) -> list[marks.Mark]:
    if classifier.finder and classifier.finder.finds_parts:
        raise UsageError("This export has learnt its scene already; give --examples to sip17 fit.")
    filmed = [file for file in _entries(given) if isinstance(file, str) and videos.is_video(file)]
    if not filmed:
        raise UsageError(f"--examples={table} serves only videos; name one, or drop it.")
    paths = {path: Path(path).absolute() for path in filmed}
    return marks.among(marks.read(table), paths, Path(table))


def _filmed(
    classifier: Classifier, path: str, boxed: list[marks.Mark], saved: Path | None
) -> Iterator[tuple[Decision, bytes]]:
    """Yields a row for each part with the frame that decided it, or one row that says why not."""
    from sip17_line.exports import video

    recording = video.Recording(classifier, Path(path), boxed, saved)
    counts: collections.Counter[str | None] = collections.Counter()
    try:
        for sight, part in recording.parts():
            row = dataclasses.replace(part.decision, path=f"{path}#t={sight.frame.time:.3f}")
            counts[row.label if row.decision == "accept" else None] += 1
            yield row, sight.frame.jpeg
    except DataError as error:
        yield Decision(path=path, decision="error", reason=str(error), model=classifier.id), b""
        return
    if not counts:
        yield Decision(path=path, decision="empty", model=classifier.id), b""
    classes = "".join(f"{counts[name]:,} {name}, " for name in classifier.manifest.class_names)
    lines = [f"{path}: {counts.total():,} part(s): {classes}{counts[None]:,} rejected"]
    for code, seconds in recording.troubles.items():
        lines.append(
            f"Parts may be miscounted in {seconds:.1f} s of it: {Reason(code).sentence()}."
        )
    print(*lines, sep="\n", file=sys.stderr)


def _load_quietly(model_dir: str) -> Classifier:
    """Hides the line with which LiteRT's native code greets, and which has no switch."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            return Classifier.load(model_dir)
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def command() -> None:
    """The entry point of `sip17 predict`."""
    flags.run(main, __doc__, Options, takes_paths=True)


if __name__ == "__main__":
    command()
