import io
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, cast

import typer

from baserate.cli import flags
from baserate.cli.flags import Text, Texts, described
from baserate.cli.running import Outputs, run_report
from baserate.data import options
from baserate.data.event_fields import EventFields
from baserate.data.event_stream import starts_json_lines
from baserate.data.stdin import open_stdin
from baserate.errors import InputError, UnavailableError
from baserate.monitor import ingest as intake
from baserate.monitor.monitor import Monitor, existing_monitor, rules_at
from baserate.report import Report

Store = Annotated[
    str,
    typer.Argument(metavar="STORE", help="A SQLite file, or a redis:// URL.", show_default=False),
]
Namespace = Annotated[Text, described("Keeps several monitors in one Redis apart.", "NAME")]
Threshold = Annotated[Text, described("For a new store: alarm at this score and above.", "SCORE")]
Horizon = Annotated[
    Text, described("For a new store: forget an id after this, such as 60d.", "SPAN")
]
Unlabelled = Annotated[
    Text,
    described(
        "For a new store: an id forgotten with no label is to drop (default), or negative.", "HOW"
    ),
]


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def ingest(
    store: Store,
    predictions: Annotated[
        Texts, described("A file of scores, or - for stdin. Repeats.", "FILE")
    ] = None,
    labels: Annotated[
        Texts, described("A file of labels, or - for stdin. Repeats.", "FILE")
    ] = None,
    id: Annotated[
        Texts, described("What a prediction and its label share. Repeats.", "COLUMN")
    ] = None,
    score: flags.Score = None,
    label: flags.Label = None,
    time: Annotated[
        Text,
        described(
            "Times; in a file, add :dmy, :mdy or :Europe/Berlin if needed. Default: the clock.",
            "COLUMN",
        ),
    ] = None,
    label_time: Annotated[
        Text, described("The labels' times, if not named as --time.", "COLUMN")
    ] = None,
    model: Annotated[
        Text, described("A column of models' names, or else the model's name.", "NAME")
    ] = None,
    positive: flags.Positive = None,
    negative: flags.Negative = None,
    missing: flags.Missing = "error",
    threshold: Threshold = None,
    horizon: Horizon = None,
    unlabelled: Unlabelled = None,
    lower_is_positive: flags.Lower = False,
    namespace: Namespace = None,
    format: flags.Format = None,
    output: flags.Output = None,
    plot: flags.Plot = None,
) -> None:
    """Store predictions and labels. Running it again is harmless.

    \b
    baserate monitor ingest fraud.db --predictions scores.parquet --labels chargebacks.csv
    consumer | baserate monitor ingest fraud.db

    With no file, stdin is JSON Lines: an id with a score, a label or both on each line.
    """
    fields = EventFields(
        id or (), score, label, time, label_time, model, positive or (), negative or ()
    )
    sources = {kind: files for kind, files in (("score", predictions), ("label", labels)) if files}
    if not sources and open_stdin().isatty():
        raise InputError("Give --predictions FILE, --labels FILE or both; or pipe JSON Lines in.")
    if predictions and not labels:
        reason = "needs --labels FILE, which may be the same file"
        options.refuse_unused(reason, label=label, label_time=label_time, positive=positive)
    if labels and not predictions:
        reason = "needs --predictions FILE, which may be the same file"
        options.refuse_unused(reason, score=score, model=model)
    settings = {
        "threshold": threshold,
        "horizon": horizon,
        "unlabelled": unlabelled,
        "lower_is_positive": lower_is_positive or None,
    }
    taken = intake.Intake()

    def work() -> Report:
        rules, newest = rules_at(store, namespace, settings)
        stream = _event_stream(sources)
        if stream is None:  # Read first, so that a bad file leaves no store behind.
            found, taken.notes = intake.read_files(sources, fields, missing, rules, newest)
        with Monitor(store, namespace=namespace, **settings) as monitor:  # type: ignore[arg-type]
            if stream is None:
                intake.ingest_events(monitor, found, taken)
            else:
                intake.ingest_stream(
                    monitor, stream, [*sources] or ["score", "label"], fields, taken, _tell
                )
            results = monitor.report()._results
        return Report(
            replace(
                results,
                summary=[taken.words, *results.summary],
                notes=[*taken.notes, *results.notes],
            )
        )

    run_report(
        work,
        Outputs(format, output, plot),
        [store, *(predictions or ()), *(labels or ())],
        quiet=not sources or ["-"] in sources.values(),
    )
    if taken.bad_lines:
        raise InputError(f"{taken.words} Any others are stored; mend those and send them again.")


def _event_stream(sources: dict[str, list[str]]) -> io.BufferedReader | None:
    if any(files != ["-"] for files in sources.values()):
        return None
    if not hasattr(open_stdin().buffer, "peek"):
        sys.stdin = io.TextIOWrapper(io.BufferedReader(cast(Any, sys.stdin).detach()))
    stream = cast(io.BufferedReader, sys.stdin.buffer)
    return stream if not sources or starts_json_lines(stream) else None


def show(
    store: Store,
    last: Annotated[
        Text, described("So long back from the newest event, such as 24h or 7d.", "SPAN")
    ] = None,
    since: Annotated[
        Text, described("From this time on, such as 2024-04-03. In UTC.", "TIME")
    ] = None,
    until: Annotated[Text, described("Up to this time, without it.", "TIME")] = None,
    by: Annotated[Text, described("Add a series, by hour or day.", "UNIT")] = None,
    model: Annotated[Text, described("Only this model.", "NAME")] = None,
    prevalence: flags.FieldRate = None,
    threshold: Annotated[Text, described("Another threshold than the store's.", "SCORE")] = None,
    volume: flags.Volume = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Show it again and again, until Ctrl-C.")
    ] = False,
    every: Annotated[
        str, described("Seconds between reports, with --watch. Default: 2.", "N")
    ] = "2",
    namespace: Namespace = None,
    metric: flags.Metrics = None,
    require: flags.Require = None,
    require_each: flags.RequireEach = None,
    fail_on: flags.FailOn = None,
    mute: flags.Mute = None,
    interval: flags.Interval = None,
    no_interval: flags.NoInterval = False,
    confidence: flags.Confidence = "0.95",
    replicates: flags.Replicates = None,
    seed: flags.Seed = 0,
    format: flags.Format = None,
    output: flags.Output = None,
    plot: flags.Plot = None,
) -> None:
    """Does it still hold, live?

    \b
    baserate monitor show fraud.db --last 7d --by day --require 'precision.low>=0.3'
    """
    given = {
        k: v
        for k, v in flags.keywords(locals()).items()
        if k not in ("store", "watch", "every", "namespace")
    }
    pause = min(options.amount("every", every), 86_400)
    with existing_monitor(store, namespace) as monitor:
        show_once = partial(
            run_report, partial(monitor.report, **given), Outputs(format, output, plot), [store]
        )
        if watch:
            _watch(show_once, pause)
        else:
            show_once()


def _watch(show_once: Callable[[], None], pause: float) -> None:
    with suppress(KeyboardInterrupt):
        while True:
            if sys.stdout.isatty():
                print("\x1b[H\x1b[2J", end="")
            try:
                with suppress(SystemExit):  # A failed gate has been shown, and may pass next time.
                    show_once()
            except UnavailableError as error:
                _tell(f"Error: {error}")
            time.sleep(pause)


def serve(
    store: Store,
    host: Annotated[
        str, described("Default: 127.0.0.1. Beyond loopback it needs a token.", "ADDRESS")
    ] = "127.0.0.1",
    port: Annotated[int, described("Default: 8000. 0 takes a free one.", "N")] = 8000,
    token: Annotated[
        Text,
        typer.Option(
            envvar="BASERATE_TOKEN",
            metavar="TEXT",
            help="The bearer token. Prefer the variable, which `ps` does not show.",
            show_default=False,
        ),
    ] = None,
    threshold: Threshold = None,
    horizon: Horizon = None,
    unlabelled: Unlabelled = None,
    lower_is_positive: flags.Lower = False,
    namespace: Namespace = None,
) -> None:
    """Take events and give reports over HTTP. / is a live page; /openapi.json has the rest.

    \b
    baserate monitor serve fraud.db --threshold 0.9 --horizon 60d
    """
    from baserate.monitor import serving

    with (
        serving.listen(host, port, token or None) as listener,
        Monitor(
            store,
            threshold=threshold,
            horizon=horizon,
            unlabelled=unlabelled,
            lower_is_positive=lower_is_positive or None,
            namespace=namespace,
        ) as monitor,
    ):
        serving.serve(monitor, listener, token or None, _tell)
