"""Commands, built from the option table."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from baserate.cli.running import Outputs
from baserate.errors import InputError
from baserate.options.config import read_config
from baserate.options.option import Kind, Option
from baserate.options.table import declared
from baserate.report.render.output import FORMATS

OUTPUT_OPTIONS = ("format", "output", "plot")
_LOWER_FOR = "--lower-for"  # What --lower-is-positive=COLUMN becomes: Typer has no optional values.


@dataclass(frozen=True)
class Argument:
    """What a command takes before its flags. A config file may give it by this name."""

    name: str
    value: str
    help: str
    repeats: bool = False
    is_required: bool = False


@dataclass(frozen=True)
class Command:
    """`run` takes the options that were given, by keyword. Its docstring is the help."""

    name: str
    run: Callable[[dict[str, Any]], None]
    keywords: Sequence[str]
    argument: Argument | None = None
    options: dict[str, Option] = field(init=False)

    def __post_init__(self) -> None:
        options = {name: declared(name, self.name) for name in (*self.keywords, "config")}
        object.__setattr__(self, "options", options)

    def add_to(self, app: typer.Typer) -> None:
        parameters = [*_argument_parameter(self.argument)]
        for option in self.options.values():
            parameters += _parameters(option)

        def callback(**typed: Any) -> None:
            self.run(self._given(typed))

        callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        callback.__annotations__ = {p.name: p.annotation for p in parameters}
        help = inspect.getdoc(self.run)
        app.command(self.name.split()[-1], cls=_StrictCommand, help=help)(callback)

    def _given(self, typed: dict[str, Any]) -> dict[str, Any]:
        given = _as_keywords(typed)
        if (file := given.pop("config", None)) is None:
            return given
        options = {name: option for name, option in self.options.items() if name != "config"}
        if (argument := self.argument) and not argument.is_required:
            options[argument.name] = Option(argument.name, "", "", repeats=argument.repeats)
        return read_config(file, options, self.name) | given


COMMANDS: list[Command] = []


def command(
    name: str, keywords: Iterable[str], argument: Argument | None = None
) -> Callable[[Callable[[dict[str, Any]], None]], Command]:
    def register(run: Callable[[dict[str, Any]], None]) -> Command:
        COMMANDS.append(Command(name, run, tuple(keywords), argument))
        return COMMANDS[-1]

    return register


def take_outputs(given: dict[str, Any], formats: Sequence[str] = FORMATS) -> Outputs:
    """Takes them out of `given`, since the question itself has no such options."""
    format, output, plot = (given.pop(name, None) for name in OUTPUT_OPTIONS)
    return Outputs(format, output, plot, formats)


def _parameter(name: str, kind: Any, details: Any, default: Any = None) -> inspect.Parameter:
    annotation = Annotated[kind, details]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _argument_parameter(argument: Argument | None) -> Iterator[inspect.Parameter]:
    if argument is None:
        return
    details = typer.Argument(metavar=argument.value, help=argument.help, show_default=False)
    if argument.is_required:
        yield _parameter(argument.name, str, details, inspect.Parameter.empty)
    else:
        yield _parameter(
            argument.name, list[str] | None if argument.repeats else str | None, details
        )


def _switch(name: str, flags: Sequence[str], help: str) -> inspect.Parameter:
    return _parameter(name, bool, typer.Option(*flags, help=help), False)


def _parameters(option: Option) -> Iterator[inspect.Parameter]:
    if option.kind is not Kind.SWITCH:
        kind: Any = list[str] if option.repeats else str
        if option.kind is Kind.INTEGER:
            kind = int
        details = typer.Option(
            *option.flags,
            help=option.description,
            metavar=option.value,
            envvar=option.variable,
            show_default=False,
        )
        yield _parameter(option.name, kind | None, details)
    if option.name == "interval":
        yield _switch("no_interval", ["--no-interval"], "Skip the intervals.")
    elif option.kind is Kind.SWITCH:
        yield _switch(option.name, option.flags, option.description)
        if option.repeats:
            yield _parameter("lower_for", list[str] | None, typer.Option(_LOWER_FOR, hidden=True))


def _as_keywords(typed: dict[str, Any]) -> dict[str, Any]:
    """Only what was typed, so that every default is the question's own."""
    given = {
        name: value
        for name, value in typed.items()
        if value is not None and value is not False and value != []
    }
    if given.pop("no_interval", False):
        if "interval" in given:
            raise InputError("Give --interval or --no-interval, not both.")
        given["interval"] = False
    if models := given.pop("lower_for", None):
        given.setdefault("lower_is_positive", models)
    return given


class _StrictCommand(TyperCommand):
    """A flag that takes one value would otherwise keep the last, in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if any(_LOWER_FOR in parameter.opts for parameter in self.params):
            args = [re.sub("^--lower-is-positive(?==)", _LOWER_FOR, argument) for argument in args]
        typed = Counter(argument.partition("=")[0] for argument in args)
        for parameter in self.params:
            takes_one = not (parameter.multiple or getattr(parameter, "is_flag", True))
            if takes_one and sum(typed[name] for name in parameter.opts) > 1:
                raise InputError(f"{parameter.opts[0]} is given more than once. Give one.")
        return super().parse_args(ctx, args)
