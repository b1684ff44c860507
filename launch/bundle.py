"""Gathers all that a line PC without internet needs: the tested wheels and the backbone.

    sip17 bundle --output_dir=bundle

Run it in a clone, on the line PC's kind of system and version of Python. Carry the folder over, and
there, in a virtual environment:

    pip install --no-deps --force-reinstall -r bundle/requirements.txt
"""

import dataclasses
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from sip17_core import flags
from sip17_core.errors import UsageError
from sip17_core.options import check, option
from sip17_line.backbones import weights

_FOLDERS = ("baselines", "launch", "metrics", "sip17_core", "sip17_line", "sip17_tfds")


@dataclasses.dataclass(frozen=True)
class Options:
    """What to gather, and where."""

    output_dir: str = option(dataclasses.MISSING, "A new folder.")
    extras: tuple[str, ...] = option((), "What to add.", choices=("cad", "genicam"))
    backbones: tuple[str, ...] = option(
        (), f"Backbones to add to {weights.DEFAULT}.", choices=weights.NAMES
    )

    def __post_init__(self) -> None:
        check(self)


def main(given: flags.Given) -> None:
    """Writes the folder, whole or not at all."""
    options = given.build(Options)
    output = Path(options.output_dir).absolute()
    if not all(Path(name).exists() for name in ("constraints.txt", *_FOLDERS)):
        raise UsageError(f"{Path.cwd()} is not a clone of the project; run this in one.")
    if output.exists() and any(output.iterdir()):
        raise UsageError(f"--output_dir={options.output_dir} is not empty; name a new folder.")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        source, bundle = Path(scratch, "source"), Path(scratch, "bundle")
        _copy_project(source, {weights.DEFAULT, *options.backbones})
        _pip("wheel", "--no-deps", f"--wheel-dir={bundle / 'wheels'}", str(source))
        lists = [f"--requirement=requirements-{name}.txt" for name in ("line", *options.extras)]
        pinned = ["--constraint=constraints.txt", "--only-binary=:all:"]
        _pip("download", *pinned, *lists, f"--dest={bundle / 'wheels'}")
        pins = sorted("==".join(wheel.name.split("-")[:2]) for wheel in bundle.glob("wheels/*.whl"))
        system = "Python {}.{} on {} {}".format(
            *sys.version_info[:2], platform.system(), platform.machine()
        )
        lines = [f"# For {system}.", "--no-index", "--find-links wheels", *pins, ""]
        (bundle / "requirements.txt").write_text("\n".join(lines))
        if output.exists():
            output.rmdir()
        bundle.rename(output)
    print(f"{output} holds {len(pins)} wheels for {system}. Copy it to the line PC, and there run:")
    print(f"  pip install --no-deps --force-reinstall -r {Path(output.name, 'requirements.txt')}")


def _copy_project(source: Path, backbones: set[str]) -> None:
    """The weights go inside the package, where a service's own user finds them too."""
    for folder in _FOLDERS:
        shutil.copytree(folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    lists = map(str, Path().glob("requirements-*.txt"))
    for file in ("README.md", "pyproject.toml", "setup.cfg", *lists):
        shutil.copy(file, source)
    for name in backbones:
        weights.pack(name, source / "sip17_line" / "backbones")


def _pip(*arguments: str) -> None:
    if subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments]).returncode:
        raise UsageError(f"`pip {arguments[0]}` failed, for the reason above; nothing was written.")


def command() -> None:
    """The entry point of `sip17 bundle`."""
    flags.run(main, __doc__, Options)
