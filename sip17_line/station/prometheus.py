"""`/metrics`."""

from collections.abc import Iterator

import prometheus_client
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric

from sip17_line.station.alarms import NAMES
from sip17_line.station.log import Record, outcome
from sip17_line.station.station import Station

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class Metrics:
    """Counts decisions as they are made, and reads the rest from the station at each scrape."""

    def __init__(self, station: Station) -> None:
        self._station = station
        registry = self._registry = prometheus_client.CollectorRegistry()
        self._decisions = prometheus_client.Counter(
            "sip17_decisions",
            "Decisions since the start.",
            ["decision", "label"],
            registry=registry,
        )
        self._parts = prometheus_client.Counter(
            "sip17_parts", "Parts since the start.", ["decision", "label"], registry=registry
        )
        self._seconds = prometheus_client.Histogram(
            "sip17_decision_seconds", "To decide and record.", buckets=_SECONDS, registry=registry
        )
        self.refusals = prometheus_client.Counter(
            "sip17_refusals", "Requests that were refused.", ["status"], registry=registry
        )
        prometheus_client.ProcessCollector(registry=registry)
        registry.register(self)
        station.listeners.append(self._count)

    def text(self) -> bytes:
        """Returns all metrics in Prometheus's text format."""
        return prometheus_client.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """Yields the gauges, as a collector of `prometheus_client` does."""
        status = self._station.status()
        yield InfoMetricFamily("sip17_model", "The live export.", {"id": status.model or ""})
        yield GaugeMetricFamily("sip17_image_bytes", "Kept images.", status.image_bytes)
        is_running = status.flow.state == "running"
        yield GaugeMetricFamily("sip17_running", "1 while parts arrive and are judged.", is_running)
        yield GaugeMetricFamily("sip17_backlog", "Files that wait to be decided.", status.backlog)
        standing, error = {alarm.name for alarm in status.alarms}, status.audit.error
        for name, text, label, values in (
            ("alarm", "1 while it stands.", "name", {name: name in standing for name in NAMES}),
            ("waiting", "Parts that wait for a person.", "queue", dict(status.waiting)),
            ("audit_error", "Its 95% interval.", "bound", {"low": error.low, "high": error.high}),
        ):
            gauge = GaugeMetricFamily(f"sip17_{name}", text, labels=[label])
            for key, value in values.items():
                gauge.add_metric([key], value)
            yield gauge

    def _count(self, record: Record, seconds: float) -> None:
        self._decisions.labels(outcome(record), record["label"] or "").inc()
        for part in record["parts"] or [record]:
            if part["label"] is not None:
                self._parts.labels(outcome(part), part["label"]).inc()
        self._seconds.observe(seconds)
