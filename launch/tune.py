"""Searches a method's hyperparameters for the lowest validation NLL.

    sip17 tune --method=mimo --output_dir=search --manual_dir=photos
    sip17 train mimo --flagfile=search/mimo.flags --manual_dir=photos

An option that you set is not searched. Stop it at any time; the same command goes on.
"""

import dataclasses
import functools
import re
import sys

from baselines import registry
from baselines.experiments.configurations import Configuration
from baselines.experiments.pool import Placement
from baselines.experiments.search import Search, run_search
from baselines.options import recipes
from baselines.options.runtime import Runtime
from sip17_core import flags
from sip17_core.errors import Sip17Error
from sip17_core.options import kinds, option
from sip17_tfds import CadSource

# A trial sees no images but those of train and validation.
_NOT_FOR_TRIALS = ("eval_shift", "shift_dir")


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `sip17 tune` that are its own."""

    method: str = option(dataclasses.MISSING, f"What to tune: {', '.join(registry.METHODS)}.")
    output_dir: str = option(
        dataclasses.MISSING, "The search's folder: a new or empty one, or one to go on with."
    )


@functools.cache
def _method_options() -> type:
    """Returns a dataclass with the options of all methods. Each method checks its own."""
    size = option(None, "Members. By default searched, if the method has sizes to search.")
    fields = {"ensemble_size": ("ensemble_size", int, size)}
    for method in [*_own_method(), *registry.METHODS.values()]:
        kind_of = kinds(method)
        for field in dataclasses.fields(method):
            copy = dataclasses.field(default=field.default, metadata=field.metadata)
            fields.setdefault(field.name, (field.name, kind_of[field.name], copy))
    return dataclasses.make_dataclass("MethodOptions", fields.values(), kw_only=True)


def _own_method() -> list[type]:
    """Returns the method in the file that `--method` names, whose options are flags too."""
    typed = re.findall(r"(?:^|\0)--?method[=\0]([^\0]+\.py[^\0]*)", "\0".join(sys.argv))
    try:
        return [Configuration.parse(name).method for name in typed[-1:]]
    except Sip17Error as error:
        sys.exit(f"Error: {error}")


def main(given: flags.Given) -> None:
    """Runs the search, and prints the first trial, the best one and the flag file's path."""
    chosen = given.build(Options)
    result = run_search(
        chosen.method,
        recipes.source_of(given.of(CadSource), given.values.get("backbone")),
        chosen.output_dir,
        given.build(Search),
        settings=given.of(_method_options()),
        runtime=given.build(Runtime),
        placement=given.build(Placement),
        log=functools.partial(print, flush=True),
    )
    print(f"\nDefaults: {result.trials[0]}\nBest:     {result.best}\nFlags:    {result.flag_file}")


def command() -> None:
    """The entry point of `sip17 tune`."""
    classes = (Options, Search, Placement, CadSource, _method_options(), Runtime)
    flags.run(main, __doc__, *classes, exclude=_NOT_FOR_TRIALS)


if __name__ == "__main__":
    command()
