"""The one command, `sip17`. It imports a subcommand only to run it, so that help is instant."""

import difflib
import importlib
import sys

from sip17_core import optional
from sip17_core.errors import UsageError

# Each name is a module of this package with a function `command`.
COMMANDS = {
    "Sort your own parts": {
        "fit": "Make a model from a folder of photos: sip17 fit PHOTOS --output_dir=model",
        "check": "See what is understood of your photos, before any training",
        "export": "Turn a finished run into a model that names a part or asks for a person",
        "evaluate": "Measure an export on labelled photos, or compare two",
        "calibrate": "Give an export a new threshold from new photos",
        "predict": "Accept or reject each image with an export",
        "serve": "Run an export on a line: HTTP, alarms, and pages for the operator",
        "backup": "Save a station as one file, while it runs",
        "restore": "Bring a station back from a backup",
        "bundle": "Gather all that a line PC without internet needs",
    },
    "Study the methods": {
        "train": "Train one method: sip17 train batchensemble --ensemble_size=8",
        "study": "Rerun the paper: every method over several seeds, and the report",
        "tune": "Search a method's hyperparameters",
        "report": "Compare finished runs, or another framework's predictions, in one page",
        "doctor": "Print versions and devices, and check the GPU against the CPU",
    },
}
# What a command needs, where that is not a line PC's install.
_REQUIREMENTS: dict[str, tuple[str, ...]] = {"report": ("metrics",)}
_REQUIREMENTS |= dict.fromkeys(("export", "train", "study", "tune"), ("line", "paper"))


def usage() -> str:
    """Returns the map of the product."""
    lines = [
        "Classify industrial parts from images, and know when not to trust the answer.",
        "",
        "    sip17 COMMAND [FLAGS]",
    ]
    for title, commands in COMMANDS.items():
        lines += ["", f"{title}:", *(f"  {name:<11}{text}" for name, text in commands.items())]
    return "\n".join([*lines, "", "`sip17 COMMAND --help` gives a command's flags."])


def command() -> None:
    """The entry point of `sip17`."""
    name = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    names = [name for commands in COMMANDS.values() for name in commands]
    if name in names:
        try:
            with optional.imports(f"sip17 {name}", *_REQUIREMENTS.get(name, ())):
                importlib.import_module(f"sip17_launch.{name}").command()
        except UsageError as error:
            sys.exit(f"Error: {error}")
    elif name in ("-h", "--help", "help"):
        print(usage())
    else:
        near = difflib.get_close_matches(name, names, n=1)
        fix = f"did you mean {near[0]}?" if near else f"use {', '.join(names)}."
        sys.exit(f"Error: {name!r} is not a command; {fix}")


if __name__ == "__main__":
    command()
