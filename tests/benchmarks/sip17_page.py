"""Runs each command of docs/paper/sip17.md, briefly, on a mock of the archive with its counts.

It shows that they run, and nothing about their figures.
"""

import io
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from sip17_tfds.sip17.layout import USE_CASES

PAGE = Path(__file__).resolve().parents[2] / "docs/paper/sip17.md"
# Only the paper's own study has all five methods.
BRIEFLY = ["--seeds=1", "--train_epochs=1", "--noprogress"]
FEWER = {"paper": [], "check": ["--methods=single"], "tuned": ["--methods=single", "--trials=2"]}


def write_mock(path):
    rng = np.random.default_rng(0)
    parts = [(case, part) for case, names in USE_CASES.items() for part in names]
    with zipfile.ZipFile(path, "w") as archive:
        for case, part in parts:
            outline, train = rng.uniform(8, 40, (6, 2)), 1200 if case == 1 else 5
            counts = {f"{variant}/train": train for variant in ("Syn_O", "Syn_R")}
            counts |= {"Syn_O/val": 300, "Syn_R/val": 300, "Real/test": 20}
            for folder, count in counts.items():
                for i in range(count):
                    ground = 255 if "Syn_O" in folder else int(rng.integers(120, 255))
                    image, file = Image.new("L", (48, 48), ground), io.BytesIO()
                    ImageDraw.Draw(image).polygon(
                        (outline + rng.normal(0, 3, (6, 2))).ravel().tolist(), 40
                    )
                    image.save(file, "JPEG")
                    archive.writestr(
                        f"SIP-17/Use_case_{case}/{folder}/{part}/{i}.jpg", file.getvalue()
                    )


def run(scratch):
    write_mock(scratch / "sip17.zip")
    for line in re.findall(r"^sip17 .*", PAGE.read_text("utf-8"), re.MULTILINE):
        command = line.split()
        if command[1] == "study":
            folder = command[-1].removeprefix("--output_dir=")
            command += [*BRIEFLY, "--data_dir=cache", *FEWER.get(folder, ["--methods=mimo"])]
        print(f"\n$ {' '.join(command)}", flush=True)
        subprocess.run(command, cwd=scratch, check=True)
