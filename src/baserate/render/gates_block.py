"""The gates of any report."""

import math
from collections.abc import Sequence

from baserate.render.blocks import Block, Items
from baserate.results import GateResult
from baserate.text import counted, exact, rate, slice_name


def gate_line(gate: GateResult) -> str:
    """The gate, where it was judged and what was found; and why it failed, if it did."""
    whose = "" if gate.model is None else f" for {gate.model}"
    at = "" if gate.prevalence is None else f" at {rate(gate.prevalence)} prevalence"
    where = f" where {slice_name(gate.slice)}" if gate.slice else ""
    when = f" {gate.window}" if gate.window else ""
    line = f"{gate.gate}{whose}{at}{where}{when}: {_finding(gate)}"
    return f"{line}. {gate.explanation.removesuffix('.')}" if gate.explanation else line


def _finding(gate: GateResult) -> str:
    if gate.is_on_finding:
        return gate.note or ("it was not found" if gate.passed else "it was found")
    if gate.value is None or math.isnan(gate.value):
        return "undefined" if gate.explanation else f"undefined, as {gate.note}"
    # With enough digits to show on which side of the bound it lies.
    fewest = max(3, len(f"{abs(gate.value):.0f}"))
    texts = (f"{gate.value:.{digits}g}" for digits in range(fewest, 18))
    shown = next(
        (t for t in texts if (float(t) - gate.bound) * (gate.value - gate.bound) > 0),
        exact(gate.value),
    )
    return f"it is {shown}{f' {gate.note}' if gate.note else ''}"


def gates_block(gates: Sequence[GateResult]) -> Block:
    failed = [gate for gate in gates if not gate.passed]
    title = f"Gates: {len(failed)} of {len(gates)} FAILED" if failed else "Gates: all passed"
    items = [("FAILED", gate_line(gate)) for gate in failed]
    items += (("passed", gate_line(gate)) for gate in gates if gate.passed and not gate.slice)
    slices_passed: dict[str, set[str]] = {}
    for gate in gates:
        if gate.passed and gate.slice:
            slices_passed.setdefault(gate.gate, set()).add(slice_name(gate.slice))
    for text, names in slices_passed.items():
        names -= {slice_name(gate.slice) for gate in failed if gate.gate == text}
        items += [("passed", f"{text} in {counted(len(names), 'slice')}")] * bool(names)
    return Items(title, items)
