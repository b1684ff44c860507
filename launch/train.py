"""Trains and evaluates one method.

    sip17 train METHOD [FLAGS]

`sip17 train METHOD --help` explains the method and lists its flags. METHOD is a Python file with
a method of your own, or one of:
"""

import sys

from baselines import binary, registry
from sip17_core.errors import Sip17Error


def command() -> None:
    """The entry point of `sip17 train`."""
    name = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help"):
        lines = (
            f"  {key:<15}{str(cls.__doc__).splitlines()[0]}"
            for key, cls in registry.METHODS.items()
        )
        print(__doc__, *lines, sep="\n")
        return
    try:
        method = registry.method_class(name)
    except Sip17Error as error:
        sys.exit(f"Error: {error}")
    binary.run(method, sys.modules[method.__module__].__doc__)
