"""The short form of a report: the parts of its sections that are worth most, in one screen.

Each row of a table, item of a list and note has a `Worth`. The essential ones are always shown, however
many they are. The others are added in order of worth while they fit, and the last line names the rest.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from baserate.core.results import Assumption, Detail, Results, Worth
from baserate.errors import on_command_line
from baserate.report.layouts import layout_of, sections_of
from baserate.report.plain_text import WIDTH, is_too_wide, to_terminal
from baserate.report.sections import Grid, Items, Lead, Notes, OnScreen, Section
from baserate.text import counted

HEIGHT = 25  # Lines, for one or two models. Each further model gets one more.
_KEY_FIGURES = 3
_INTERVAL = re.compile(r" \[[^\[\]]*\]")


def key_rows(results: Results, metrics: Sequence[str]) -> OnScreen:
    """What a screen shows of a table whose rows are of these metrics: those asked for, or a few."""
    few = layout_of(results).key_metrics(results)
    if few is None:
        return OnScreen()
    names = dict.fromkeys([*(verdict.metric for verdict in results.verdicts), *few])
    rows = [at for name in names for at, metric in enumerate(metrics) if metric == name]
    first = dict.fromkeys(rows[:_KEY_FIGURES] or [0], Worth.KEY)
    return OnScreen(first | dict.fromkeys(rows[_KEY_FIGURES:], Worth.IF_ROOM))


def one_screen(results: Results) -> str:
    """The report's text, cut to a screen."""
    sections = sections_of(results)
    worths = list(map(_worths, sections))
    kept = [{at for at, worth in own.items() if worth is Worth.ESSENTIAL} for own in worths]
    heights = list(map(_height, sections, kept))
    further_models = max(len(results.conventions.models) - 2, 0)
    room = HEIGHT + further_models - 1  # The last line takes one.

    for level in Worth.KEY, Worth.IF_ROOM:
        for number, parts in _offers(sections, worths, level, room):
            key = {at for at, worth in worths[number].items() if worth is Worth.KEY}
            if level is Worth.IF_ROOM and isinstance(sections[number], Grid):
                parts = parts | key  # A lesser row never stands in for those that did not fit.
            height = _height(sections[number], kept[number] | parts)
            if sum(heights) - heights[number] + height <= room:
                kept[number] |= parts
                heights[number] = height

    shown = list(map(_cut, sections, kept))
    last_line = _what_full_adds(sections, shown)
    return "\n\n".join(filter(None, (to_terminal([*filter(None, shown)]), last_line)))


def _worths(section: Section) -> Mapping[int, Worth]:
    """The worth of each part of a section, by its index, with the most telling first."""
    if isinstance(section, Lead):
        return {
            at: Worth.IF_ROOM if isinstance(line, Detail) else Worth.ESSENTIAL
            for at, line in enumerate(section.lines)
        }
    if isinstance(section, Notes):
        return dict(enumerate(map(_worth_of_note, section.lines)))
    if section.on_screen.parts is not None:
        return section.on_screen.parts
    parts = section.rows if isinstance(section, Grid) else section.items
    return dict.fromkeys(range(len(parts)), Worth.ESSENTIAL)


def _worth_of_note(note: str) -> Worth:
    """A plain note is never cut, since it may tell of a guess, or of rows that were left out."""
    if isinstance(note, Detail):
        return Worth.DETAIL
    return Worth.IF_ROOM if isinstance(note, Assumption) else Worth.ESSENTIAL


def _offers(
    sections: Sequence[Section], worths: Sequence[Mapping[int, Worth]], level: Worth, turns: int
) -> Iterator[tuple[int, set[int]]]:
    """The parts of one worth, after their section's number. Sections take turns, words before tables.

    A table that cannot say which of its rows are left offers them all at once.
    """
    queues = {}
    for number, section in sorted(enumerate(sections), key=lambda each: isinstance(each[1], Grid)):
        parts = [at for at, worth in worths[number].items() if worth is level]
        is_one_piece = isinstance(section, Grid) and not section.on_screen.which
        queues[number] = [set(parts)] if is_one_piece else [{at} for at in parts[:turns]]
    for turn in range(turns):
        for number, queue in queues.items():
            if turn < len(queue):
                yield number, queue[turn]


def _height(section: Section, kept: set[int]) -> int:
    """The lines that these parts of a section take, with the blank one that follows."""
    shown = _cut(section, kept)
    return 0 if shown is None else to_terminal([shown]).count("\n") + 2


def _cut(section: Section, kept: set[int]) -> Section | None:
    """A section with only these parts, in their own order."""
    places = sorted(kept)
    if not places:
        return None
    if isinstance(section, Lead | Notes):
        return replace(section, lines=[section.lines[at] for at in places])
    if isinstance(section, Items):
        commands = {
            new: section.commands[old] for new, old in enumerate(places) if old in section.commands
        }
        return replace(section, items=[section.items[at] for at in places], commands=commands)
    title = section.title
    if (which := section.on_screen.which) and len(places) < len(section.rows):
        title = f"{title}: {len(places)} of {len(section.rows):,}, {which}"
    return _narrowed(replace(section, rows=[section.rows[at] for at in places], title=title))


def _narrowed(grid: Grid) -> Grid:
    """A table that is too wide loses all intervals but the main ones, and then its spare columns."""
    columns = dict(enumerate(map(list, zip(grid.header, *grid.rows, strict=True))))

    def as_grid() -> Grid:
        header, *rows = zip(*columns.values(), strict=True)
        return replace(grid, header=header, rows=rows)

    if is_too_wide(grid):
        for at in columns.keys() - {0, grid.on_screen.main_column}:
            columns[at][1:] = [_INTERVAL.sub("", cell) for cell in columns[at][1:]]
    for at in grid.on_screen.spare_columns:
        if is_too_wide(as_grid()):
            del columns[at]
    return as_grid()


def _what_full_adds(sections: Sequence[Section], shown: Sequence[Section | None]) -> str | None:
    """One line that names what was cut, if anything was."""
    lists, tables, notes = [], [], 0
    for whole, short in zip(sections, shown, strict=True):
        if isinstance(whole, Items):
            if cut := len(whole.items) - (len(short.items) if isinstance(short, Items) else 0):
                lists.append(counted(cut, whole.on_screen.topic))
        elif isinstance(whole, Grid):
            if not isinstance(short, Grid) or [*map(tuple, whole.rows)] != short.rows:
                tables.append(whole.on_screen.topic)
        else:
            notes += len(whole.lines) - (len(short.lines) if isinstance(short, Lead | Notes) else 0)
    topics = list(dict.fromkeys([*lists, *tables, *([counted(notes, "note")] if notes else [])]))
    if not topics:
        return None

    way = "--full" if on_command_line.get() else "to_text(full=True)"
    while True:
        *first, last = topics
        line = f"{way} adds {', '.join(first)}{' and ' if first else ''}{last}."
        if len(line) <= WIDTH:
            return line
        topics = [*topics[:-2], "the rest"]
