from baserate.analysis.demo import base_rate_demo
from baserate.cli import flags
from baserate.cli.running import run


def demo(format: flags.Format = None, output: flags.Output = None) -> None:
    """Show a simulated model with AUC 0.978 and 12% precision."""
    run(lambda: base_rate_demo().to_text, format, output)
