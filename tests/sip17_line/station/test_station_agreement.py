"""Whatever people and the PLC do, in any order, all counts agree and each photo keeps its class."""

import collections
import contextlib
import random

import pytest
from pymodbus.client import ModbusTcpClient

CODES = {1: "accept", 2: "reject", 6: "late", 7: "overrun"}


class Shift:
    """Takes one step at a time, and keeps its own account of what the station should hold."""

    def __init__(self, serve, parts, rng):
        self.serve, self.parts, self.rng, self.plc = serve, parts, rng, None
        self.names = {name: name for name in ("bar", "disc", "ring")}  # By the first that each had.
        self.into, self.retired, self.labels, self.took = {}, set(), {}, {}
        self.unsent = [path for name in ("bar", "disc", "ring", "cross") for path in parts(name)]
        rng.shuffle(self.unsent)
        self.sent, self.fresh, self.guesses = 0, 0, {}
        self.restart()

    def head(self, key):
        return self.head(self.into[key]) if key in self.into else key

    def sorted(self):
        return [key for key in self.names if key not in self.into and key not in self.retired]

    def new_name(self):
        self.fresh += 1
        return f'Part, {self.fresh}/4"'

    def restart(self):
        self.drop_plc()
        self.client = self.serve(modbus="0")

    def drop_plc(self):
        if self.plc:
            self.plc.close()
        self.plc = None

    def send(self):
        for _ in range(min(self.rng.choice([1, 2, 3, 12]), len(self.unsent))):
            (record,) = self.client.feed([self.unsent.pop()])
            self.guesses[record["id"]] = ("bar", "disc", "ring")[record["class_id"] - 1]
            self.sent += 1

    def take(self):
        self.plc = self.plc or ModbusTcpClient("127.0.0.1", port=self.client.plc.address[1])
        self.plc.write_register(0, 0)
        for _ in range(self.rng.choice([1, 10, 10])):
            status, _, number, bin_, code = self.plc.read_holding_registers(10, count=5).registers
            if status & 4:
                self.took[number] = (CODES[code], bin_)
                self.plc.write_register(0, 2)
                self.plc.write_register(0, 0)

    def label(self):
        if self.sent >= 3:
            ids, key = (
                self.rng.sample(range(1, self.sent + 1), 3),
                self.rng.choice([*self.sorted(), 0]),
            )
            if not key:
                key = self.new_name()
                self.names[key] = key
            self.client.label(ids, self.names[key])
            for number in ids:  # Of merged classes, a part stays with the one that it had.
                had = self.labels.get(number), self.guesses[number]
                self.labels[number] = next((k for k in had if k and self.head(k) == key), key)

    def rename(self):
        for key in self.rng.sample(self.sorted(), min(len(self.sorted()), 1)):
            self.client.tell(
                "/v1/classes/rename", name=self.names[key], to=(new := self.new_name())
            )
            self.names[key] = new

    def merge(self):
        if len(self.sorted()) > 1:
            one, other = self.rng.sample(self.sorted(), 2)
            if self.is_used(other):
                given = {"name": self.names[one], "to": self.names[other], "merge": True}
                self.client.tell("/v1/classes/rename", **given)
                self.into[one] = other

    def is_used(self, key):
        return key in {*map(self.head, ("bar", "disc", "ring", *self.labels.values()))}

    def retire(self):
        for key in self.rng.sample(self.sorted(), min(len(self.sorted()), 1)):
            self.client.tell("/v1/classes/retire", name=self.names[key])
            self.retired.add(key)

    def restore(self):
        if given_up := sorted({*self.into, *self.retired}):
            self.client.tell(
                "/v1/classes/restore", name=self.names[key := self.rng.choice(given_up)]
            )
            self.into.pop(key, None)
            self.retired.discard(key)

    def check_photos(self, history):
        said = {r["id"]: r["review"]["label"] for r in history if r["review"]}
        assert said == {number: self.names[self.head(key)] for number, key in self.labels.items()}
        counts = collections.Counter(self.labels.values())
        rows = self.client.examples()["examples"]
        assert {int(row["file"].rpartition("/")[2][:-4]): row["label"] for row in rows} == {
            number: self.names[key]
            for number, key in self.labels.items()
            if self.head(key) not in self.retired
            and (counts[key] >= 3 or key in ("bar", "disc", "ring"))
        }

    def check_counts(self, history):
        assert len(history) == self.sent
        assert {
            r["id"]: (r["outcome"], r["bin"]) for r in history if r["plc"] == "taken"
        } == self.took
        others = {r["outcome"] for r in history if r["id"] not in self.took}
        assert others <= {"waiting", "overrun"}
        outcomes = collections.Counter(record["outcome"] for record in history)
        bins = collections.Counter(str(r["bin"]) for r in history if r["outcome"] != "waiting")
        live, report = self.client.json("/v1/live"), self.client.json("/v1/report")
        for counted in (live, report):
            assert (counted["outcomes"], counted["bins"]) == (outcomes, bins)
        assert [(r["id"], r["outcome"], r["class_name"]) for r in live["latest"]] == [
            (r["id"], r["outcome"], r["class_name"]) for r in history[:9]
        ]
        by_class = collections.Counter((r["class_name"], r["outcome"]) for r in history)
        assert {
            (n, o): k for n, own in report["classes"].items() for o, k in own.items()
        } == by_class
        lines = self.client.get("/metrics").text.splitlines()
        counted = (
            float(line.split()[-1]) for line in lines if line.startswith("sip17_parts_total")
        )
        assert sum(counted) == self.sent - outcomes["waiting"]


@pytest.mark.parametrize("seed", range(2))
def test_after_each_step_no_photo_has_changed_its_class_and_all_counts_agree(
    serve, parts, photos, seed
):
    shift = Shift(lambda **flags: serve(photos=str(photos), **flags), parts, random.Random(seed))
    steps = "send send take take label label rename merge retire restore restore drop_plc restart"
    with contextlib.ExitStack() as stack:
        stack.callback(shift.drop_plc)
        for step in shift.rng.sample(steps.split() * 4, 52):
            getattr(shift, step)()
            shift.client.event_hooks = {}  # Other tests hold the answers to their description.
            history = shift.client.json("/v1/decisions", limit=1000)["decisions"]
            shift.check_photos(history)
            shift.check_counts(history)
    assert shift.took and shift.labels
