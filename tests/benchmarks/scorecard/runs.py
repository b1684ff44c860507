"""What a section of the scorecard is given: the data, a seed, and fits that are made only once."""

import dataclasses
import hashlib
import subprocess
import sys
from pathlib import Path

import numpy as np

from sip17_line import Classifier
from sip17_tfds.files import find_images


@dataclasses.dataclass(frozen=True)
class Run:
    """One seed at one commit. `scratch` is for derived data, which outlives both."""

    data: Path
    scratch: Path
    commit: str
    seed: int

    @property
    def results(self):
        folder = self.scratch / "results" / self.commit / str(self.seed)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def fit(self, *arguments):
        """Returns the export that `sip17 fit` makes with these arguments."""
        words = [*map(str, arguments)]
        out = self.results / hashlib.sha256(repr(words).encode()).hexdigest()[:8]
        if not (out / "report.html").exists():
            command = [sys.executable, "-m", "sip17_launch.main", "fit", *words]
            with out.with_suffix(".log").open("w") as log:
                flags = [f"--seed={self.seed}", f"--output_dir={out}"]
                if subprocess.run([*command, *flags], stdout=log, stderr=log).returncode:
                    sys.exit(f"The fit of {' '.join(words)} failed; see {log.name}.")
        return Classifier.load(out)


def shares(classifier, folder):
    """Returns the shares of a folder of classes that are accepted under each kind of name."""
    rows = classifier.predict(find_images(Path(folder)))
    right = np.array([row.label == Path(row.path).parent.name for row in rows])
    accepted = np.array([row.decision == "accept" for row in rows])
    return {
        "accepted, right name": np.mean(accepted & right),
        "accepted, wrong name": np.mean(accepted & ~right),
    }
