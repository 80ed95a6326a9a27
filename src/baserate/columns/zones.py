"""Times at a fixed offset such as +05:30, which Polars can hold but not compute with."""

import re

from baserate._polars import pl


def fixed_offset(times: "pl.Series") -> str | None:
    zone = getattr(times.dtype, "time_zone", None)
    return zone if zone and re.fullmatch(r"[-+]\d\d:\d\d", zone) else None


def in_utc(times: "pl.Series") -> "pl.Series":
    assert isinstance(times.dtype, pl.Datetime)
    return times.to_physical().cast(pl.Datetime(times.dtype.time_unit, "UTC"))


def on_the_clock(times: "pl.Series") -> "pl.Series":
    """As a clock in their zone shows them, with no zone."""
    offset = fixed_offset(times)
    if offset is None:
        return times.dt.replace_time_zone(None)
    shift = f"{offset[0].strip('+')}{int(offset[1:3])}h{int(offset[4:])}m"
    return in_utc(times).dt.replace_time_zone(None).dt.offset_by(shift)
