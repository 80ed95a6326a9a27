from typing import Annotated

import typer

from baserate.analysis.glossary import glossary
from baserate.cli import flags
from baserate.cli.running import Outputs


def metrics(
    name: Annotated[
        str | None, typer.Argument(help="One metric, by name or alias.", show_default=False)
    ] = None,
    format: flags.Format = None,
    output: flags.Output = None,
) -> None:
    """What does this metric mean?"""
    outputs = Outputs(format, output)
    outputs.check()
    outputs.deliver(lambda format, _: glossary(name, format))
