"""`/metrics`."""

import collections
from collections.abc import Callable, Iterator

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric

from sip17_line.station.core.alarms import NAMES
from sip17_line.station.core.line import Line
from sip17_line.station.core.records import OF_PARTS, Outcome
from sip17_line.station.core.status import Status
from sip17_line.station.store.counts import Counts

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class Metrics:
    """Times decisions as they are made, and reads the rest at each scrape.

    Attributes:
        refusals: Counts the requests that were refused, by their status.
    """

    def __init__(self, line: Line, counts: Counts, status: Callable[[], Status]) -> None:
        self._line, self._counts, self._status = line, counts, status
        registry = self._registry = prometheus_client.CollectorRegistry()
        seconds = prometheus_client.Histogram(
            "sip17_decision_seconds", "To decide.", buckets=_SECONDS, registry=registry
        )
        self.refusals = prometheus_client.Counter(
            "sip17_refusals", "Requests that were refused.", ["status"], registry=registry
        )
        prometheus_client.ProcessCollector(registry=registry)
        registry.register(self)
        line.listeners.append(lambda _, taken: seconds.observe(taken))

    def text(self) -> bytes:
        """Returns all metrics in Prometheus's text format."""
        return prometheus_client.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """Yields the counters and the gauges, as a collector of `prometheus_client` does."""
        status = self._status()
        yield from self._outcomes()
        yield InfoMetricFamily("sip17_model", "The live export.", {"id": status.model or ""})
        yield GaugeMetricFamily("sip17_image_bytes", "Kept images.", status.image_bytes)
        is_running = status.flow.state == "running"
        yield GaugeMetricFamily("sip17_running", "1 while parts arrive and are judged.", is_running)
        yield GaugeMetricFamily("sip17_ready", "1 while a part would get a result.", status.ready)
        yield GaugeMetricFamily("sip17_backlog", "Files that wait to be decided.", status.backlog)
        standing, error = {alarm.name for alarm in status.alarms}, status.audit.error
        for name, text, label, values in (
            ("alarm", "1 while it stands.", "name", {name: name in standing for name in NAMES}),
            ("waiting", "Parts that wait for a person.", "queue", vars(status.waiting)),
            ("audit_error", "Its 95% interval.", "bound", {"low": error.low, "high": error.high}),
        ):
            gauge = GaugeMetricFamily(f"sip17_{name}", text, labels=[label])
            for key, value in values.items():
                gauge.add_metric([key], value)
            yield gauge

    def _outcomes(self) -> Iterator[Metric]:
        """A result that waits for the PLC is counted once it has its outcome, so none falls."""
        counts = [count for count in self._counts.ever() if count.outcome != Outcome.WAITING]
        classes = self._line.setup.classes
        for name, text, own in (
            ("decisions", "Frames by outcome.", [c for c in counts if not c.crowded]),
            ("parts", "Parts by outcome.", [c for c in counts if c.outcome in OF_PARTS]),
        ):
            sums = collections.Counter[tuple[str, str]]()
            for count in own:
                sums[count.outcome, classes.name_of(count.class_id) or ""] += count.number
            family = CounterMetricFamily(f"sip17_{name}", text, labels=["decision", "label"])
            for labels, number in sums.items():
                family.add_metric(labels, number)
            yield family
