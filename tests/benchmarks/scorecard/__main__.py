"""Prints every quality figure of the line, on all the shared data.

    python tests/benchmarks/scorecard --scratch=FOLDER [SECTION...]

Each figure is the mean over the seeds, beside its lowest and highest value. The scratch folder
keeps each fit and each result by commit and seed, so an interrupted run goes on where it stopped.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))  # The films are shared with the speed benchmarks.

import finding  # noqa: E402
import judging  # noqa: E402
from runs import Run  # noqa: E402

SECTIONS = {section.__name__: section for section in (*finding.SECTIONS, *judging.SECTIONS)}


def figures(section, run):
    saved = run.results / f"{section.__name__}.json"
    if not saved.exists():
        saved.write_text(json.dumps(section(run), default=float))
    return json.loads(saved.read_text())


def show(section, seeds):
    print(f"\n## {section.__name__}\n\n{section.__doc__.splitlines()[0]}\n")
    print("| Figure | Mean | Lowest | Highest |\n|---|---|---|---|")
    for name in seeds[0]:
        values = [seed[name] for seed in seeds]
        cells = sum(values) / len(values), min(values), max(values)
        print(f"| {name} | {' | '.join(f'{round(cell, 3):g}' for cell in cells)} |", flush=True)


def main():
    head = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=HERE, text=True)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"by default all: {', '.join(SECTIONS)}")
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=HERE.parents[3] / "shared/data")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--commit", default=head.strip(), help="the name to keep results under")
    given = parser.parse_args()
    if unknown := set(given.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}; use {', '.join(SECTIONS)}")
    data, scratch = given.data.resolve(), given.scratch.resolve()
    runs = [Run(data, scratch, given.commit, seed) for seed in range(given.seeds)]
    for name in given.sections or SECTIONS:
        show(SECTIONS[name], [figures(SECTIONS[name], run) for run in runs])


main()
