"""Long work says what it is doing. Only the command line listens."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str, float | None], None] | None] = ContextVar(
    "listener", default=None
)


def announce(step: str, done: float | None = None) -> None:
    """`done` is the share of the step that is over, where that is known."""
    if (tell := listener.get()) is not None:
        tell(step, done)
