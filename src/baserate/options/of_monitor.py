"""The monitor's options."""

from baserate.options.option import Kind, Option, several, switch

SHOW = ("monitor show",)

MONITOR = (
    several("predictions", "FILE", "A file of scores, or - for stdin."),
    several("labels", "FILE", "A file of labels, or - for stdin."),
    several("id", "COLUMN", "What a prediction and its label share."),
    Option(
        "time",
        "COLUMN",
        "Times; in a file, add :dmy, :mdy or :Europe/Berlin if needed. Default: the clock.",
    ),
    Option("label_time", "COLUMN", "The labels' times, if not named as --time."),
    Option("model", "NAME", "A column of models' names, or else the model's name."),
    Option("model", "NAME", "Only this model.", commands=SHOW),
    Option("horizon", "SPAN", "For a new store: forget an id after this, such as 60d."),
    Option(
        "unlabelled",
        "HOW",
        "For a new store: an id forgotten with no label is to drop (default), or negative.",
    ),
    Option("namespace", "NAME", "Keeps several monitors in one Redis apart."),
    Option("last", "SPAN", "So long back from the newest event, such as 24h or 7d."),
    Option("since", "TIME", "From this time on, such as 2024-04-03. In UTC."),
    Option("until", "TIME", "Up to this time, without it."),
    Option(
        "reference",
        "SPAN",
        "The earlier time that estimates and drift go by, such as 30d or SINCE..UNTIL. Default: all.",
    ),
    several("alert", "RULE", "Exit 1 while a rate is surely past a limit, as in 'precision<0.3'."),
    Option("false_alerts", "RATE", "The chance of any false alert in a year. Default: 5%."),
    Option("stale_after", "SPAN", "The page calls predictions stale after this. Default: 1h."),
    switch("watch", "Show it again and again, until Ctrl-C."),
    Option("every", "N", "Seconds between reports, with --watch. Default: 2."),
    Option("host", "ADDRESS", "Default: 127.0.0.1. Beyond loopback it needs a token."),
    Option("port", "N", "Default: 8000. 0 takes a free one.", kind=Kind.INTEGER),
    Option(
        "token",
        "TEXT",
        "The bearer token. Prefer the variable, which `ps` does not show.",
        variable="BASERATE_TOKEN",
    ),
)
