"""Long work says what it is doing. Only the command line listens."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

PATIENT_SECONDS = 30.0

listener: ContextVar[Callable[[str, float | None], None] | None] = ContextVar(
    "listener", default=None
)


def announce(step: str, done: float | None = None) -> None:
    """`done` is the share of the step that is over, where that is known."""
    if (tell := listener.get()) is not None:
        tell(step, done)


@contextmanager
def waiting(step: str, advice: str) -> Iterator[None]:
    """Announces a step that may never end. If it lasts, Python's log gets a warning too."""
    announce(step)
    warn = logging.getLogger("baserate").warning
    timer = threading.Timer(PATIENT_SECONDS, warn, [f"{step}. {advice}"])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
