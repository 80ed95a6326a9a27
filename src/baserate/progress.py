"""Long work says what it is doing. Only the command line listens."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def announce(step: str) -> None:
    if (tell := listener.get()) is not None:
        tell(step)
