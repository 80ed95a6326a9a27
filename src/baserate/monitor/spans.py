"""Which hours a report reads."""

from dataclasses import dataclass

from baserate.monitor.buckets import EVERY_HOUR, TOTAL
from baserate.monitor.rules import Rules
from baserate.monitor.stores.interface import Span
from baserate.monitor.windows import Calendar, Period


@dataclass(frozen=True)
class Spans:
    """The window that was asked for, and those that the report sets beside it."""

    requested: Span
    mature: Span | None
    earlier: Span | None  # Than the mature one, if there is one.
    series: Span | None
    reference: Span | None  # For estimates and drift.

    @classmethod
    def of(cls, period: Period, rules: Rules, newest: int | None) -> "Spans":
        calendar = Calendar(newest, rules.horizon)
        requested = calendar.span(period)
        mature = calendar.mature_like(requested) if rules.unlabelled == "negative" else None
        series = None
        if period.by is not None:
            series = EVERY_HOUR if requested == TOTAL else requested
        earlier = calendar.before(mature or requested)
        return cls(
            requested, mature, earlier, series, _reference(period, calendar, requested, mature)
        )

    @property
    def young(self) -> Span | None:
        """All that is mature is the total less this, which does not grow with the store's age."""
        if self.mature and self.mature[0] == EVERY_HOUR[0]:
            return self.mature[1], EVERY_HOUR[1]
        return None

    def to_read(self) -> list[Span]:
        mature = [TOTAL, self.young] if self.young else [self.mature]
        return list(filter(None, (self.requested, *mature, self.earlier, self.series)))


def _reference(
    period: Period, calendar: Calendar, window: Span, mature: Span | None
) -> Span | None:
    """Where a missing label means a negative, only the time past the horizon has its negatives."""
    if mature is not None and window[0] > mature[1]:
        window = mature[1], window[1]
    span = calendar.reference(period, window)
    return (
        span if span is None or mature is None else (span[0], max(min(span[1], mature[1]), span[0]))
    )
