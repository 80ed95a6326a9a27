"""What an option declares."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from functools import partial
from typing import Any


class Kind(Enum):
    """What follows the flag. Text stays text until the question parses it."""

    TEXT = auto()
    INTEGER = auto()
    SWITCH = auto()  # Nothing: it is on or off.


@dataclass(frozen=True)
class Option:
    """A keyword of a question. Its flag is the same name with dashes."""

    name: str
    value: str  # What to call its value in help, such as COLUMN.
    help: str
    _: KW_ONLY
    kind: Kind = Kind.TEXT
    repeats: bool = False
    by_name: bool = False  # Its values may be named, as in {"old": 0.5, "new": 0.6}.
    # The commands that read it so. With none, it is for all that have no entry of their own.
    commands: tuple[str, ...] = ()
    spellings: tuple[str, ...] = ()  # All its flags, if there are several.
    variable: str | None = None  # Of the environment, which can stand in for the flag.
    # Refuses a bad value, given the name and the value, in a mode that would never read it.
    parser: Callable[[str, Any], object] | None = None
    over_http: bool = True
    off: str | None = None  # The help of its flag --no-NAME, which makes it False.

    @property
    def flags(self) -> tuple[str, ...]:
        return self.spellings or ("--" + self.name.replace("_", "-"),)

    @property
    def description(self) -> str:
        says_repeats = self.repeats and self.kind is not Kind.SWITCH
        return self.help + (" Repeats." if says_repeats else "")


several = partial(Option, repeats=True)
named = partial(several, by_name=True)


def switch(name: str, help: str, **traits: Any) -> Option:
    return Option(name, "", help, kind=Kind.SWITCH, **traits)
