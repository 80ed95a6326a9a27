"""Write metrics.md from the registry. `make docs` runs this, and a test checks that it was run."""

from pathlib import Path

from baserate.analysis.glossary import glossary

PAGE = Path(__file__).with_name("metrics.md")
INTRODUCTION = """\
# Metrics

<!-- Made from the registry by `make docs`. -->

A name is spelled the same in Python, on the command line and in output, in any letter case.
`baserate metrics NAME` shows one entry. The number after `=` is an example: give your own.
A name shown with `@k` takes a cut-off, or none for the whole list.
A metric at a prevalence needs both classes. An undefined metric is `nan` (`null` in JSON) with a
note that says why. [Methods](methods.md) has the intervals.
"""


def page():
    return f"{INTRODUCTION}\n{glossary(None, 'markdown')}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
