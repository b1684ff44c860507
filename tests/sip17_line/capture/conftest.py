"""Videos from FFmpeg's own program."""

import shutil
import subprocess

import pytest


@pytest.fixture
def ffmpeg(tmp_path):
    """Gives a file of 50 frames in two seconds, or what the flags make of another source."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed.")

    def make(
        name,
        flags="-c:v libx264 -g 10 -pix_fmt yuv420p",
        source="-f lavfi -i testsrc=160x120:25:d=2",
    ):
        command = f"ffmpeg -v error -y {source} -threads 1 {flags} file:{name}"
        subprocess.run(command.split(), check=True, cwd=tmp_path)
        return tmp_path / name

    return make
