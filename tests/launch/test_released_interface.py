"""All that release 232f86a documented still imports, and takes the same arguments and flags.

`released.json` was read off that release; never make it anew. In its signatures, `*` marks a
parameter that is a keyword only, and `=` one that has a default.
"""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import pytest

from baselines import backend  # noqa: F401  Before TFDS's builders import TensorFlow.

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
