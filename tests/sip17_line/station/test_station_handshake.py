"""The handshake in simulated time, also against the manual's own Structured Text."""

import random
import re
import types
from pathlib import Path

import pytest

from sip17_line.reasons import Code, Reason
from sip17_line.station.core.alarms import Alarms
from sip17_line.station.core.records import Arrival, Outcome, Record
from sip17_line.station.outputs.handshake import Caller, Handshake, Memory

MANUAL = Path(__file__).resolve().parents[3] / "docs" / "line" / "plc.md"
PLC, SCREEN = Caller("10.0.0.5", 1), Caller("10.0.0.9", 1)
RESULT, ACK, VALID = range(10, 15), 2, 4


class Line:
    """Stands in for the line, and keeps each part's latest record."""

    is_ready = True

    def __init__(self, deadline=1e9, memory=Memory()):  # noqa: B008
        self.deadline = lambda since: since + deadline
        self.alarms, self.records, self.triggers = Alarms([], lambda *_: None), {}, []
        self.journal = types.SimpleNamespace(remember=lambda _, value: setattr(self, "kept", value))
        self.trigger = lambda: self.triggers.append(None)
        self.plc = Handshake(self, memory, 0)

    def revise(self, record):
        self.records[record.id] = record

    def decide(self, now, **fields):
        number = len(self.records) + 1
        fields = {"decision": "accept", "outcome": Outcome.ACCEPT, "bin": number} | fields
        self.revise(
            self.plc.offer(Record(id=number, time="", **fields), Arrival("http", since=now), now)
        )

    def take(self, now, reader=PLC):
        told = self.plc.read(reader, RESULT, now)[2:]
        self.plc.write(PLC, ACK, now)
        self.plc.write(PLC, 0, now)
        return told

    def alarm(self, now):
        self.plc.attend(now)
        return next((alarm.message for alarm in self.alarms.of("plc")), None)

    @property
    def outcomes(self):
        return [record.outcome for record in self.records.values()]


@pytest.mark.parametrize("caller", [SCREEN, PLC._replace(port=2), PLC])
@pytest.mark.parametrize("wanted", [RESULT, range(11, 12)])
def test_only_taking_a_result_stops_its_deadline(caller, wanted):
    line = Line(deadline=0.3)
    line.decide(0)
    line.plc.read(caller, wanted, 0.1)
    assert line.outcomes == ["waiting"]
    assert (line.take(1), line.outcomes) == ([1, 0, 6], ["late"])


def test_the_outcome_is_what_the_plc_was_told():
    line = Line(deadline=0.3)
    for _ in range(3):
        line.decide(0)
    line.plc.read(PLC, RESULT, 0.29)
    line.plc.read(SCREEN, RESULT, 0.31)
    line.plc.attend(0.31)
    assert line.outcomes == ["waiting", "late", "late"]
    assert (line.take(0.35), line.take(0.4)) == ([1, 1, 1], [2, 0, 6])
    line.plc.write(PLC, ACK, 0.5)  # It has not read the third.
    assert [(r.outcome, r.plc) for r in line.records.values()] == [
        ("accept", "taken"),
        ("late", "taken"),
        ("late", "queued"),
    ]


def test_neither_a_stalled_link_nor_a_screen_keeps_a_result_in_time():
    line = Line(deadline=0.3)
    line.decide(0)
    assert line.plc.read(PLC, RESULT, 0.1)[3:] == line.plc.read(SCREEN, RESULT, 0.2)[3:] == [1, 1]
    line.plc.attend(1)
    assert line.outcomes == ["late"]
    line.plc.write(PLC, ACK, 1.6)
    assert (line.plc.read(PLC, RESULT, 1.6)[3:], line.outcomes) == ([0, 6], ["late"])


def test_a_screen_hides_no_missing_plc_and_results_that_are_never_taken_are_an_alarm():
    line = Line()
    line.plc.write(PLC, 0, 0)
    line.plc.read(SCREEN, RESULT, 4)
    line.plc.read(PLC, range(11, 12), 4)
    assert "does not poll" in line.alarm(4)
    line.decide(4)
    for now, words in ((5, None), (7.1, "The PLC does not take its results")):
        line.plc.read(PLC, RESULT, now)
        assert line.alarm(now) == words
    line.take(8)
    assert line.alarm(8) is None


def test_an_ack_that_is_held_across_a_restart_takes_nothing():
    before = Line()
    before.plc.write(PLC, ACK, 0)
    line = Line(memory=before.kept)
    line.decide(0)
    assert line.take(0) == [1, 1, 1] and line.outcomes == ["waiting"]
    assert line.take(0) == [1, 1, 1] and line.outcomes == ["accept"]


def test_damage_and_a_wrong_size_have_codes_of_their_own():
    line = Line()
    for code in (Code.UNFAMILIAR, Code.DAMAGED, Code.OUT_OF_LIMITS):
        line.decide(0, decision="reject", outcome=Outcome.REJECT, bin=0, why=Reason(code))
    assert [line.take(0)[1:] for _ in range(3)] == [[0, 2], [0, 8], [0, 9]]


def manuals_program():
    """Translates the few forms of Structured Text that the manual uses into Python."""
    (text,) = re.findall(r"```iecst\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    for form, python in {
        r" *\(\*.*?\*\)": "",
        r"Silent\(IN := (.*?), PT := T#2S\);": r"Silent.Q := timer(\1)",
        r"Control\.(\d)": r"Control[\1]",
        r"Registers\[10\]\.(\d)": r"bool(Registers[10] >> \1 & 1)",
        r"END_IF|;": "",
        r" = ": " == ",
        r":=": "=",
        r" THEN": ":",
        r"ELSIF": "elif",
        r"\b(IF|AND|OR|NOT)\b": lambda word: word[0].lower(),
        r"\b(TRUE|FALSE)\b": lambda word: word[0].title(),
    }.items():
        text = re.sub(form, python, text, flags=re.DOTALL)
    return compile(text, "plc.md", "exec")


def run_belt(cycle, arrivals):
    """Runs a PLC that scans every 2 ms, until a fault. Returns the bins it got, and any fault."""
    line, program, bins, due = Line(), manuals_program(), [], []
    names = dict.fromkeys(program.co_names, 0) | {"bool": bool, "timer": lambda _: False}
    names |= {"Control": [False, False], "Registers": {}, "Silent": types.SimpleNamespace()}
    edges = {round(time / 2) for time in arrivals}
    for scan in range(max(edges) + 1000):
        now = scan / 500
        if 2 * scan % cycle == 0:  # It reads first, which is the slower order.
            wanted = range(10, 23)
            names["Registers"] = dict(zip(wanted, line.plc.read(PLC, wanted, now), strict=True))
            line.plc.write(PLC, names["Control"][0] + 2 * names["Control"][1], now)
        due += [now + 0.04] * len(line.triggers)
        line.triggers.clear()
        while due and due[0] <= now:
            line.decide(due.pop(0))
        names["PartSensor"] = scan in edges
        exec(program, names)
        bins += [names["Bin"]] if names["NewResult"] else []
        if names["StopBelt"]:
            return bins, 2 * scan
    assert set(line.outcomes) == {"accept"}
    return bins, None


@pytest.mark.parametrize("cycle", [10, 20, 50, 100])
def test_the_manuals_program_loses_no_part_at_the_rate_that_the_manual_gives(cycle):
    (rate,) = re.findall(rf"\| {cycle} ms \| ([\d.]+) ", MANUAL.read_text())
    rng, gap = random.Random(cycle), 1000 / float(rate)
    arrivals = [gap * (number + 1 + rng.uniform(-0.4, 0.4)) for number in range(100)]
    assert run_belt(cycle, arrivals) == ([*range(1, 101)], None)


@pytest.mark.parametrize("cycle", [10, 50, 100])
@pytest.mark.parametrize("seed", range(3))
def test_a_part_that_the_manuals_program_cannot_trigger_stops_the_belt(cycle, seed):
    rng, arrivals = random.Random(seed), [100.0]
    while len(arrivals) < 100:
        arrivals.append(arrivals[-1] + 6 + rng.expovariate(1 / (3 * cycle)))
    bins, stopped = run_belt(cycle, arrivals)
    assert stopped in [2 * round(time / 2) for time in arrivals]
    assert bins == [*range(1, len(bins) + 1)]
    assert sum(time < stopped for time in arrivals) - len(bins) <= 5  # Those are on their way.
