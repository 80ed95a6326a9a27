"""The server's page."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from baserate.monitor.monitor import Monitor
from baserate.report.pictures.page import web_page
from baserate.report.render.html import to_html

_WINDOWS = {"All time": None, "30 days": "30d", "7 days": "7d", "24 hours": "24h"}
_OF_THE_WINDOW = ("last", "since", "until", "by")
_FEWEST_DAYS = 3


def live_page(monitor: Monitor, question: Mapping[str, Any]) -> str:
    report = monitor.report(**{"by": "day", **question})
    days = {step["slice"].get("time") for step in report._results.slices} - {None}
    if "by" not in question and len(days) < _FEWEST_DAYS:
        report = monitor.report(**question, by="hour")
    kept = {key: value for key, value in question.items() if key not in _OF_THE_WINDOW}
    is_range = "since" in question or "until" in question
    windows = [
        (
            name,
            "?" + urlencode(kept | ({"last": last} if last else {}), doseq=True),
            last == question.get("last") and not is_range,
        )
        for name, last in _WINDOWS.items()
    ]
    return to_html(replace(web_page(report._results, report._made_by), windows=windows))
