"""Blocks as GitHub-flavoured Markdown."""

import re
from collections.abc import Sequence

from baserate.report.render.blocks import Block, Grid, Items, Lead
from baserate.text import visible

# Underscores inside a word, and an interval's brackets, are already plain text.
_MARKUP = re.compile(
    r"[\\`*|~$&]|(?<![^\W_])_|_(?![^\W_])|\[(?![-\d][^\[\]]*\d\](?![(\[:]))|(?<=\])\(|^[#+=>-]"
    r"|(?<=www)\.|:(?=//)"
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)]) ")
_MENTION = re.compile(r"(?<!\w)([@#])(?=\w)")


def to_markdown(blocks: Sequence[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks)))


def escaped(text: str) -> str:
    text = _MARKUP.sub(lambda found: "\\" + found[0], visible(text).strip())
    text = _LIST_NUMBER.sub(r"\1\\\2 ", text).replace("<", "&lt;")
    return _MENTION.sub("\\1\u2060", text)  # A backslash does not stop a mention in a comment.


def _block(block: Block) -> str:
    if isinstance(block, Lead):
        first, *rest = map(escaped, block.lines)
        return "  \n".join((f"**{first}**", *rest))
    if isinstance(block, Grid):
        rule = ["---", *["---:" if block.align_right else "---"] * (len(block.header) - 1)]
        header, *rows = ([escaped(cell) for cell in row] for row in (block.header, *block.rows))
        table = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        return f"**{escaped(block.title)}**\n\n{table}" if block.title else table
    if isinstance(block, Items):
        commands = {
            place: f"\n\n      {visible(command)}\n" for place, command in block.commands.items()
        }
        items = "\n".join(
            f"- **{escaped(name)}**: {escaped(text)}{commands.get(place, '')}"
            for place, (name, text) in enumerate(block.items)
        ).rstrip()
        return f"**{escaped(block.title)}**\n\n{items}"
    return "  \n".join(map(escaped, block.lines))
