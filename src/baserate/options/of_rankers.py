"""The options of ranked lists and of policies."""

from baserate.options.option import Option, named, several, switch

LISTS = (
    Option("qrels", "FILE", "Judgments for a run: TREC, BEIR, JSON or a table."),
    Option(
        "queries", "FILE", "A row for each query, with columns for --by, --weight or --cluster."
    ),
    Option("average", "HOW", "The mean is over queries (default), or over slices."),
    several("query", "COLUMN", "Query or user ids; :row for each row, :file for each file."),
    Option("item", "COLUMN", "Document or item ids; in lists of objects, the field that has them."),
    Option("system", "COLUMN", "Which system each row is from, where a file holds several."),
    named("retrieved", "COLUMN", "Each query's list of ids, best first."),
    Option("relevant", "COLUMN", "Each query's relevant ids."),
    Option("seen", "FILE", "Each user's items from training, which leave the ranking."),
    Option("catalogue", "N", "How many items there are; corrects for sampled negatives."),
    Option("position", "COLUMN", "Where each row was shown; --label is then its clicks."),
    Option(
        "examination",
        "CURVE",
        "The chance that each position is looked at, as 1,0.5,0.33; or an exponent.",
    ),
    Option("min_grade", "GRADE", "The least relevant grade. Default: 1."),
    Option("ties", "HOW", "average (default), best, worst, trec or input."),
    Option("absent", "HOW", "A judged query not in the run: zero (default) or skip."),
    Option("empty", "HOW", "A query with nothing relevant: skip (default) or zero."),
    Option(
        "duplicates",
        "HOW",
        "A repeated item: error (default), first or zero. Chunks take first or zero (default).",
    ),
    Option("chunk_separator", "TEXT", "Ids are of chunks: DOCUMENT, this text, and the chunk."),
    Option("unjudged", "HOW", "An item with no judgment: zero (default) or skip."),
    switch("trec_eval", "Use the conventions of trec_eval -c."),
    switch("per_query", "Give each query's figures too."),
)

POLICIES = (
    Option("reward", "COLUMN", "What each logged action earned, such as a click."),
    Option("propensity", "COLUMN", "The logging policy's chance of that action."),
    named("target", "COLUMN", "A new policy's chance of that action."),
    Option("predicted_reward", "COLUMN", "A model's prediction of the logged action's reward."),
    several("target_reward", "COLUMN", "That prediction, averaged over a target's own actions."),
    Option(
        "unlogged", "N", "Actions that the log lacks earn at most so many times more. Default: 5."
    ),
    Option("max_weight", "N", "The most that target / propensity can be, logged or not."),
)
