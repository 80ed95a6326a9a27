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

    @classmethod
    def of(cls, period: Period, rules: Rules, newest: int | None) -> "Spans":
        calendar = Calendar(newest, rules.horizon)
        requested = calendar.span(period)
        mature = calendar.mature_like(requested) if rules.unlabelled == "negative" else None
        series = None
        if period.by is not None:
            series = EVERY_HOUR if requested == TOTAL else requested
        return cls(requested, mature, calendar.before(mature or requested), series)

    @property
    def young(self) -> Span | None:
        """All that is mature is the total less this, which does not grow with the store's age."""
        if self.mature and self.mature[0] == EVERY_HOUR[0]:
            return self.mature[1], EVERY_HOUR[1]
        return None

    def to_read(self) -> list[Span]:
        mature = [TOTAL, self.young] if self.young else [self.mature]
        return list(filter(None, (self.requested, *mature, self.earlier, self.series)))
