"""A monitor over HTTP."""

import hmac
import math
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any

from baserate._version import __version__
from baserate.data import events
from baserate.data.event_fields import Event, EventFields, parse_json
from baserate.data.frames import at_index
from baserate.errors import InputError, UnavailableError, needs_extra
from baserate.monitor.monitor import Monitor
from baserate.monitor.rules import MOST_MODELS
from baserate.text import listed, quoted

with needs_extra("server", "The server"):
    from fastapi import FastAPI, HTTPException, Query, Request, Response
    from fastapi.concurrency import run_in_threadpool
    from fastapi.responses import JSONResponse
    from prometheus_client import CollectorRegistry, generate_latest
    from prometheus_client.core import GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
    from starlette.exceptions import HTTPException as Refusal
    from starlette.requests import ClientDisconnect

MOST_BODY_BYTES = 4 << 20
MOST_EVENTS = 10_000
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_LIMITS = (
    f"A request has at most {MOST_BODY_BYTES >> 20} MiB and {MOST_EVENTS:,} events (else 413). An "
    "id has at most "
    f"{events.LONGEST_ID} characters, and a store {MOST_MODELS} models (else 400). A refused batch "
    "changes "
    "nothing. After a 503, send it again."
)
_REPORT_OPTIONS = (
    "last",
    "since",
    "until",
    "by",
    "model",
    "prevalence",
    "threshold",
    "volume",
    "metrics",
    "require",
    "confidence",
)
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
Several = Annotated[list[str] | None, Query()]


def make_app(monitor: Monitor, token: str | None, host: str) -> FastAPI:
    # The interactive pages would load their scripts from elsewhere.
    app = FastAPI(
        title="baserate monitor",
        version=__version__,
        description=_LIMITS,
        docs_url=None,
        redoc_url=None,
    )
    for kind, status in (InputError, 400), (UnavailableError, 503):
        app.add_exception_handler(
            kind, lambda _, error, status=status: _refusal(status, str(error))
        )
    app.add_exception_handler(Refusal, lambda _, error: _refusal(error.status_code, error.detail))

    @app.middleware("http")
    async def guard(
        request: Request, proceed: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        if token is None:  # A web page could otherwise reach it through a name that points here.
            named = request.headers.get("host", "").lower()
            if not any(
                named.removesuffix(f":{named.rpartition(':')[2]}") == own or named == own
                for own in _host_names(host)
            ):
                return _refusal(403, "With no token, this server answers only to a loopback name.")
        elif request.url.path != "/health":
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                given.encode("latin-1"), token.encode()
            ):
                return _refusal(401, "Send the token, as Authorization: Bearer TOKEN.")
        return await proceed(request)

    async def accept(request: Request, kind: str) -> dict[str, int]:
        body = await _body(request)
        return {"accepted": await run_in_threadpool(_log, monitor, body, kind)}

    @app.post("/predictions", openapi_extra=_body_schema("score"))
    async def log_predictions(request: Request) -> dict[str, int]:
        """Store a batch of predictions, whole or not at all."""
        return await accept(request, "score")

    @app.post("/labels", openapi_extra=_body_schema("label"))
    async def log_labels(request: Request) -> dict[str, int]:
        """Store a batch of labels, whole or not at all."""
        return await accept(request, "label")

    @app.get("/report")
    def report(
        request: Request,
        last: str | None = None,
        since: str | None = None,
        until: str | None = None,
        by: str | None = None,
        model: str | None = None,
        prevalence: Several = None,
        threshold: str | None = None,
        volume: str | None = None,
        metrics: Several = None,
        require: Several = None,
        confidence: str | None = None,
    ) -> Response:
        """What `baserate monitor show --format json` prints."""
        given = {
            key: value
            for key, value in locals().items()
            if key in _REPORT_OPTIONS and value is not None
        }
        if unknown := set(request.query_params) - set(_REPORT_OPTIONS):
            raise InputError(
                f"There is no option {listed(sorted(unknown))}. There are {listed(_REPORT_OPTIONS)}."
            )
        return Response(monitor.report(**given).to_text("json"), media_type="application/json")

    @app.get("/metrics", response_class=Response)
    def prometheus() -> Response:
        """All time and the last 24 hours, in Prometheus's text format."""
        registry = CollectorRegistry()
        registry.register(_Gauges(monitor))
        return Response(
            generate_latest(registry), media_type="text/plain; version=0.0.4; charset=utf-8"
        )

    @app.get("/health")
    def health() -> dict[str, str]:
        """200 while the store answers, and 503 while it does not. It needs no token."""
        try:
            monitor._store.snapshot([], journal=False)
        except UnavailableError:
            raise HTTPException(503, "The store does not answer.") from None
        return {"status": "ok"}

    return app


def _host_names(host: str) -> list[str]:
    return [f"[{name}]" if ":" in name else name for name in (*LOOPBACK_NAMES, host.lower())]


def _refusal(status: int, message: str) -> JSONResponse:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    return JSONResponse({"error": message}, status, headers)


async def _body(request: Request) -> bytes:
    # A browser sends this type to another site only after asking, so no web page can post events.
    if (
        request.headers.get("content-type", "").partition(";")[0].strip().lower()
        != "application/json"
    ):
        raise HTTPException(415, "Send JSON, with Content-Type: application/json.")
    too_large = HTTPException(
        413, f"The body is over {MOST_BODY_BYTES >> 20} MiB. Send smaller batches."
    )
    if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > MOST_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut off.") from None
    return bytes(body)


def _log(monitor: Monitor, body: bytes, kind: str) -> int:
    records, fields, clock = _records(parse_json(body), kind), EventFields(), events.now()
    other = "label" if kind == "score" else "score"

    def in_record(record: Any) -> list[Event]:
        own = fields.events_in(record, [kind], clock)
        return own + (
            fields.events_in(record, [other], clock) if record.get(other) is not None else []
        )

    batch = events.Events.of_rows(
        [event for own in events.each(records, in_record, at_index) for event in own]
    )
    events.check_times(batch.time, monitor._rules.most_ahead)
    monitor._log(batch)
    return len(records)


def _records(document: Any, kind: str) -> list[Any]:
    """From a list of events, one event, or columns named as the Python methods name them."""
    is_columns = isinstance(document, dict) and "ids" in document
    listing = (
        document["ids"] if is_columns else [document] if isinstance(document, dict) else document
    )
    if not isinstance(listing, list):
        raise InputError(f'Send a list of events, such as [{{"id": "a1", "{kind}": 1}}].')
    if len(listing) > MOST_EVENTS:
        raise HTTPException(
            413, f"The batch has {len(listing):,} events; the limit is {MOST_EVENTS:,}."
        )
    if not is_columns:
        return listing
    known = ["ids", f"{kind}s", "times", *["model"] * (kind == "score")]
    if unknown := [key for key in document if key not in known]:
        raise InputError(f"There is no field {listed(unknown)}. There are {listed(known)}.")
    columns = {"id": listing, kind: document.get(f"{kind}s"), "time": document.get("times")}
    if not isinstance(columns["time"], list):
        columns["time"] = [columns["time"]] * len(listing)
    for name, column in columns.items():
        if not isinstance(column, list) or len(column) != len(listing):
            raise InputError(f"{quoted(name + 's')} must be a list as long as 'ids'.")
    return [
        dict(zip(columns, row, strict=True), model=document.get("model"))
        for row in zip(*columns.values(), strict=True)
    ]


def _body_schema(kind: str) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "id": {"type": ["string", "integer"], "maxLength": events.LONGEST_ID},
        kind: {"type": "number"} if kind == "score" else {"enum": [0, 1, -1, True, False]},
        "time": {
            "type": ["string", "number"],
            "description": "ISO 8601, or seconds since 1970. Default: now.",
        },
    }
    model = (
        {"model": {"type": "string", "maxLength": events.LONGEST_MODEL}} if kind == "score" else {}
    )
    event = {"type": "object", "required": ["id", kind], "properties": fields | model}
    lists = {
        f"{name}s": {"type": "array", "items": own, "maxItems": MOST_EVENTS}
        for name, own in fields.items()
    }
    columns = {"type": "object", "required": ["ids", f"{kind}s"], "properties": lists | model}
    schema = {"oneOf": [{"type": "array", "items": event, "maxItems": MOST_EVENTS}, event, columns]}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


class _Gauges(Collector):
    """Gauges throughout: a correction or an expiry can make any count fall."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        gauges: dict[str, GaugeMetricFamily] = {}

        def add(name: str, value: float | None, *labels: str) -> None:
            if value is not None and not math.isnan(value):
                own = GaugeMetricFamily(
                    f"baserate_{name}", name.replace("_", " "), labels=["model", "window"]
                )
                gauges.setdefault(name, own).add_metric(labels, value)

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
                    for suffix, own in value.items() if isinstance(value, dict) else [("", value)]:
                        add(name.replace("_seconds", f"_{suffix}_seconds"), own, model, window)
        yield from gauges.values()
