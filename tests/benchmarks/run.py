"""Runs the benchmarks and prints their tables. It needs Linux and an otherwise idle machine.

python tests/benchmarks/run.py                 # all parts, about 40 minutes on two cores
python tests/benchmarks/run.py steps serving   # some of them
"""

import sys
import tempfile
from pathlib import Path

import commands
import photos
import release
import report
import sip17_page
import steps

PARTS = {
    "steps": lambda _: steps.run(steps.HEADLINE, rounds=9),
    "sizes": lambda _: steps.run(steps.OTHERS, rounds=3),
    "bfloat16": steps.bfloat16,
    "release_steps": release.steps,
    "release_runs": release.runs,
    "report": report.run,
    "sip17": sip17_page.run,
    "start_up": commands.start_up,
    "floors": commands.floors,
    "serving": commands.serving,
    "runs": commands.runs,
    "photos": photos.run,
    "scoring": commands.scoring,
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(PARTS)
    if set(names) - set(PARTS):
        sys.exit(f"{__doc__}\nThe parts are {', '.join(PARTS)}.")
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            PARTS[name](Path(scratch))
