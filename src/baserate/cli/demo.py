from typing import Annotated

import typer

from baserate.analysis.demo import base_rate_demo, gauc_demo
from baserate.cli import flags
from baserate.cli.running import Outputs, run_report
from baserate.errors import InputError
from baserate.monitor.demo import stream_demo
from baserate.text import listed, quoted

DEMOS = {"precision": base_rate_demo, "gauc": gauc_demo, "stream": stream_demo}


def demo(
    name: Annotated[
        str,
        typer.Argument(
            help="precision: AUC 0.978, yet 12% precision. gauc: a lift in AUC that no user feels. "
            "stream: live precision falls with the base rate."
        ),
    ] = "precision",
    format: flags.Format = None,
    output: flags.Output = None,
    plot: flags.Plot = None,
) -> None:
    """Show me, on simulated data."""
    if name not in DEMOS:
        raise InputError(f"There is no demo {quoted(name)}. There are {listed(DEMOS)}.")
    run_report(DEMOS[name], Outputs(format, output, plot))
