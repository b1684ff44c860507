"""Help and typing mistakes answer at once, since they import nothing heavy."""

import json
import subprocess
import sys

from baselines import registry

# Runs each `python -m ...` in turn, in one process, and tells what it has imported by then.
IN_TURN = """
import contextlib, io, json, runpy, sys
for line in sys.argv[1:]:
    sys.argv, text = line.split(), io.StringIO()
    with contextlib.redirect_stdout(text), contextlib.redirect_stderr(text):
        try:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        except SystemExit as stop:
            print(json.dumps([stop.code, text.getvalue(), list(sys.modules)]), file=sys.__stdout__)
"""
HEAVY = {"tensorflow", "keras_tuner", "dask", "matplotlib", "sklearn", "ai_edge_litert"}
EXPECTED = {
    "sip17_launch.export --help": (0, "  --max_error:", "  --check_cost:", "  --score:"),
    "sip17_launch.report --help": (0, "--output_dir", "0.7,0.2,0.1"),
    "sip17_launch.tune --help": (0, "--random_sign_init", "--batch_repetitions"),
    "sip17_launch.study --help": (0, "--seeds"),
    "sip17_launch.study --output_dir=x --sedes=3": (1, "--seeds"),
    "sip17_launch.study --output_dir=x --methods=mimmo": (1, "mimo"),
    "baselines.single --sead=1": (1, "--seed"),
    **{f"baselines.{name} --help": (0, "--seed") for name in registry.METHODS},
}


def test_help_lists_the_flags_and_neither_it_nor_a_mistake_imports_anything_heavy(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", IN_TURN, *EXPECTED], cwd=tmp_path)
    answers = dict(zip(EXPECTED, map(json.loads, printed.splitlines()), strict=True))
    for line, (wanted, *words) in EXPECTED.items():
        status, text, imported = answers[line]
        assert status == wanted and all(word in text for word in words), line
        assert "numpy" in imported and not HEAVY & set(imported), line
    assert "scipy" not in answers["sip17_launch.export --help"][2]
