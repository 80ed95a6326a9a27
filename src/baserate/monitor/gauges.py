"""A monitor's figures for Prometheus."""

import math
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from baserate.monitor.monitor import Monitor

_EXPORTED = (
    "precision",
    "recall",
    "fpr",
    "roc_auc",
    "average_precision",
    "log_loss",
    "brier",
    "tp",
    "fp",
    "fn",
    "tn",
)


class Gauges(Collector):
    """Gauges throughout: a correction or an expiry can make any count fall."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        gauges: dict[str, GaugeMetricFamily] = {}

        def add(name: str, value: float | None, *labels: str) -> None:
            if value is not None and not math.isnan(value):
                family = GaugeMetricFamily(
                    f"baserate_{name}", name.replace("_", " "), labels=["model", "window"]
                )
                gauges.setdefault(name, family).add_metric(labels, value)

        for window, last in ("all", None), ("24h", "24h"):
            results = self._monitor.report(last=last, metrics=_EXPORTED, interval=False)._results
            for row in results.metrics:
                labels = row.model or "", f"{window}_mature" if row.slice else window
                for suffix, value in (
                    ("", row.value),
                    ("_bound_low", row.bound_low),
                    ("_bound_high", row.bound_high),
                ):
                    add(row.metric + suffix, value, *labels)
            for model, counts in results.counts["models"].items():
                for name, value in counts.items():
                    for suffix, number in (
                        value.items() if isinstance(value, dict) else [("", value)]
                    ):
                        add(name.replace("_seconds", f"_{suffix}_seconds"), number, model, window)
        yield from gauges.values()
