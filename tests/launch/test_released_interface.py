"""All that release 232f86a documented still imports, and takes the same arguments and flags.

`released.json` was read off that release; never make it anew. In its signatures, `*` marks a
parameter that is a keyword only, and `=` one that has a default.
"""

import importlib
import inspect
import json
import pkgutil
import re
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from baselines import backend  # noqa: F401  Before TFDS's builders import TensorFlow.
from metrics import _aliases

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


@pytest.mark.parametrize(("name", "signature"), RELEASED["names"].items(), ids=RELEASED["names"])
def test_a_name_takes_its_fewest_and_all_of_its_arguments(name, signature):
    found = pkgutil.resolve_name(name)
    if words := signature.split():
        now = inspect.signature(found)
        now.bind(**{word.strip("*"): None for word in words if not word.endswith("=")})
        now.bind(**{word.strip("*="): None for word in words})
        in_order = [word.strip("=") for word in words if not word.startswith("*")]
        assert now.bind_partial(*in_order).arguments == {word: word for word in in_order}


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_has_its_flags(command, sip17):
    status, printed, _ = sip17(*command.split(), "--help")
    listed = re.findall(r"^  --(?:\[no\])?(\w+):", printed, re.MULTILINE)
    assert (status, set(RELEASED["flags"][command].split()) - set(listed)) == (0, set())


@pytest.mark.parametrize("name", ["study", "tune", "report", "export", "predict"])
def test_a_hyphenated_command_is_the_subcommand(name):
    (script,) = metadata.entry_points(group="console_scripts", name=f"sip17-{name}")
    assert script.load() is sys.modules[f"sip17_launch.{name}"].command


def test_a_moved_module_is_todays_module_and_works(photos):
    for old, new in _aliases.MOVED.items():
        assert importlib.import_module(old) is importlib.import_module(new)
    from baselines.models.lenet import LeNets
    from baselines.models.network import Spec
    from baselines.serving import export
    from sip17_tfds import files, images, shifts

    assert export.export.__module__ == "baselines.exporting.export"
    paths = files.find_images(photos / "test/bar")
    pixels = shifts.corrupt(np.stack([images.read_image(p, 16, False) for p in paths]), "blur", 1)
    assert LeNets(Spec((16, 16, 1), 3), [np.random.SeedSequence(0)])(pixels).shape == (9, 1, 3)
