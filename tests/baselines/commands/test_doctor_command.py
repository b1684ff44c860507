import re

from baselines.experiments import doctor
from sip17_core.flags import Given
from sip17_launch.doctor import main


def test_the_compiled_step_agrees_with_the_stock_layers(capsys):
    assert main(Given({}, [])) == 0
    printed = capsys.readouterr().out
    assert re.search(r"tensorflow +2\.", printed) and "Device: " in printed
    assert printed.count(" agrees ") == len(doctor.CASES)


def test_other_numbers_fail_the_check(capsys, monkeypatch):
    monkeypatch.setattr(doctor, "differences", lambda compute: [("a", float("nan")), ("b", 0.0)])
    assert main(Given({}, [])) == 1
    assert capsys.readouterr().out.count("DIFFERS") == 1
