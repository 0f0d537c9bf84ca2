"""The metrics and their text format. Workers count in plain integers, which become Prometheus's types at a scrape."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from prometheus_client import Metric

Samples = dict[tuple[str, ...], int]
"""By a metric's name and then its labels' values. A histogram adds a bucket's bound, or `sum`."""

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
BOUNDS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0)
BUCKETS = (*map(str, BOUNDS_S), "+Inf")
NANO = 10**9


class _Family(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str
    per_unit: int = 1
    operator_only: bool = False


_MODEL = ("project", "provider", "model")
FAMILIES = {
    "open_streams": _Family("gauge", ("project",), "Requests that are being relayed, streamed or not."),
    "requests": _Family("counter", (*_MODEL, "outcome", "reason"), "Admitted requests that have ended."),
    "fallbacks": _Family("counter", _MODEL, "Requests that ended on a target other than their route's first."),
    "failed_attempts": _Family("counter", (*_MODEL, "failure"), "Calls to a provider that failed."),
    "time_to_first_event_seconds": _Family("histogram", _MODEL, "From a stream's arrival to its first event.", NANO),
    "request_duration_seconds": _Family("histogram", _MODEL, "From a request's arrival to its settlement.", NANO),
    "tokens": _Family("counter", (*_MODEL, "direction", "source"), "Tokens on receipts."),
    "cost_usd": _Family("counter", _MODEL, "Cost on receipts.", NANO),
    "unpriced_requests": _Family("counter", _MODEL, "Requests that used tokens of a model with no known price."),
    "ledger_backlog": _Family("gauge", (), "Openings and settlements that wait for the database."),
    "workers": _Family("gauge", (), "Workers that are alive."),
    "refusals": _Family("counter", ("status", "code"), "Errors answered before admission.", operator_only=True),
    "log_lines_dropped": _Family("counter", (), "Log lines lost to a full or closed output.", operator_only=True),
}


class _Collector:
    def __init__(self, parts: Iterable[Samples], project: str | None) -> None:
        self._project = project
        self._values: defaultdict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
        for part in parts:
            for (name, *labels), value in part.items():
                if project is None or FAMILIES[name].labels[:1] != ("project",) or labels[0] == project:
                    self._values[name][tuple(labels)] += value
        if project is not None:
            self._values["open_streams"][project,] += 0

    def collect(self) -> Iterator["Metric"]:
        for name, family in FAMILIES.items():
            if self._project is None or not family.operator_only:
                yield _metric(f"roadie_{name}", family, self._values[name])


def _metric(name: str, family: _Family, values: Counter[tuple[str, ...]]) -> "Metric":
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

    if family.kind == "histogram":
        histogram = HistogramMetricFamily(name, family.help, labels=family.labels)
        for labels in sorted({key[:-1] for key in values}):
            counts = accumulate(values[*labels, bucket] for bucket in BUCKETS)
            total = values[*labels, "sum"] / family.per_unit
            histogram.add_metric(labels, list(zip(BUCKETS, counts, strict=True)), total)
        return histogram
    metric = (CounterMetricFamily if family.kind == "counter" else GaugeMetricFamily)(
        name, family.help, labels=family.labels
    )
    for labels, value in sorted(values.items()):
        metric.add_metric(labels, value / family.per_unit)
    return metric


def render(parts: Iterable[Samples], project: str | None) -> bytes:
    """The sum of the parts. With a `project`, nothing that other projects did."""
    from prometheus_client import generate_latest

    return generate_latest(_Collector(parts, project))
