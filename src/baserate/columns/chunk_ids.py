"""Ids of chunks, such as `manual#3`, as the ids of their documents."""

from dataclasses import replace
from typing import Any

import numpy as np

from baserate._polars import pl
from baserate.columns.keys import required_ids
from baserate.columns.listings import Listing
from baserate.errors import InputError, option
from baserate.text import listed, quoted


def as_documents(run: Listing, qrels: Listing, separator: Any) -> tuple[Listing, Listing, bool]:
    """With whether the judgments were of chunks too. A document's own id may hold the separator."""
    if not isinstance(separator, str) or not separator:
        raise InputError(
            f"{option('chunk_separator')} is the text between a document's id and its chunk's, such "
            f"as #, not {quoted(separator)}."
        )
    retrieved, judged = (required_ids(each.item).cast(pl.String) for each in (run, qrels))
    in_run, in_qrels = (
        ids.str.count_matches(separator, literal=True).to_numpy() for ids in (retrieved, judged)
    )
    if len(in_run) and not in_run.any():
        raise InputError(
            f"No id in {run.origin} has the {option('chunk_separator')} {quoted(separator)}. It has "
            f"{listed(retrieved.head(3))}."
        )
    # By the ids' form, and not by what was retrieved, so that every run has the same judgments.
    judges_chunks = bool(in_run.any() and in_qrels.any()) and bool(
        np.median(in_qrels) >= np.median(in_run[in_run > 0])
    )
    if judges_chunks:
        qrels = _without_chunks(qrels, judged, separator)
    return _without_chunks(run, retrieved, separator), qrels, judges_chunks


def _without_chunks(listing: Listing, ids: pl.Series, separator: str) -> Listing:
    documents = ids.str.replace(f"(?s)^(.+){pl.escape_regex(separator)}.*$", "${1}")
    return replace(listing, item=replace(listing.item, values=documents))
