"""How often do 95% intervals miss a known truth?

A cell is one population and sample size; each metric at each prevalence is judged in every cell.
The target: at most 7% of intervals miss with no finding that warns of it.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import sys
import zlib

import numpy as np
import polars as pl
from populations import SHAPES, Population

import baserate as br

TARGET = 0.07
# Multiples of --trials, and the miss rate above which an interval goes on to the next stage.
STAGES = ((1, 0.045), (4, 0.06), (16, 1))
# Expected positives, and rows.
SIZES = {20: 1_000, 60: 3_000, 200: 2_000, 1_000: 20_000, 5_000: 10_000}
AUCS = (0.7, 0.9, 0.99)
TOP_CHANCES, QUERIES = (0.1, 0.6, 0.95), (20, 60, 200)
PREVALENCES = (0.01, 1e-4)
AT_A_THRESHOLD = ("precision", "recall", "fpr", "npv", "accuracy", "f1", "mcc")
NEEDS_NEGATIVES = ("average_precision", "precision@", "recall@precision")


def is_warned(row, codes, negatives):
    """A finding excuses only the intervals that it speaks of."""
    if "too_few_groups" in codes:
        return True
    if row["metric"] in AT_A_THRESHOLD:
        return False
    rare = row["prevalence"] and negatives * row["prevalence"] / (1 - row["prevalence"]) < 10
    unresolved = rare and row["metric"].startswith(NEEDS_NEGATIVES) and "too_few_negatives" in codes
    return bool(unresolved) or "too_few_positives" in codes


def classifier_cell(shape, auc, positives):
    """The truths by prevalence, and a function that draws a sample and reports on it."""
    population = Population(shape, auc, positives / SIZES[positives])

    def report(metrics, rng):
        columns, cut = population.draw(SIZES[positives], rng), population.threshold
        return br.evaluate(**columns, threshold=cut, prevalence=PREVALENCES, metrics=metrics)

    return {p: population.truth(p or population.share) for p in (None, *PREVALENCES)}, report


def query_cell(shape, top_chance, queries):
    """Lists of 20 with one relevant item, at a geometric rank. There is one positive a query."""
    ranks = np.arange(1, 21)
    chances = top_chance * (1 - top_chance) ** (ranks - 1)
    chances /= chances.sum()
    gains = {"mrr": 1 / ranks, "hit@3": ranks <= 3, "ndcg@10": (ranks <= 10) / np.log2(1 + ranks)}

    def report(metrics, rng):
        label = (rng.choice(ranks, (queries, 1), p=chances) == ranks).ravel()
        columns = {"query": np.arange(queries).repeat(20), "score": np.tile(-ranks, queries)}
        return br.rank(**columns, label=label, metrics=metrics)

    return {None: {name: chances @ gain for name, gain in gains.items()}}, report


def run_cell(cell):
    """Every interval gets some trials; any that comes near the target is judged afresh on more."""
    shape, quality, positives, trials, only = cell
    truths, report = (query_cell if shape == "queries" else classifier_cell)(*cell[:3])
    rng = np.random.default_rng(zlib.crc32(repr(cell[:3]).encode()))
    metrics, settled = only or list(truths[None]), []
    for multiple, doubtful_from in STAGES:
        judged = judge((report(metrics, rng).to_dict() for _ in range(trials * multiple)), truths)
        metrics = (
            judged.filter(pl.col("silent") > doubtful_from)["metric"].unique().sort().to_list()
        )
        settled.append(judged.filter(~pl.col("metric").is_in(metrics)))
        if not metrics:
            break
    return pl.concat(settled).with_columns(
        shape=pl.lit(shape), quality=quality, positives=positives
    )


def judge(reports, truths):
    outcomes = []
    for report in reports:
        codes, counts = {finding["code"] for finding in report["findings"]}, report["counts"]
        negatives = counts.get("effective_negatives", counts.get("negatives"))
        for row in (row for row in report["metrics"] if row["low"] is not None):
            low, high = float(row["low"]), float(row["high"])
            missed = not low - 1e-9 <= truths[row["prevalence"]][row["metric"]] <= high + 1e-9
            facts = row["value"], high - low, missed, is_warned(row, codes, negatives)
            outcomes.append((row["metric"], row["prevalence"] or 0.0, *facts))
    names = "metric", "prevalence", "value", "width", "missed", "warned"
    return (
        pl.DataFrame(outcomes, schema=names, orient="row")
        .group_by("metric", "prevalence", maintain_order=True)
        .agg(
            silent=(pl.col("missed") & ~pl.col("warned")).mean(),
            missed=pl.col("missed").mean(),
            warned=pl.col("warned").mean(),
            width=pl.col("width").median(),
            spread=pl.col("value").quantile(0.975) - pl.col("value").quantile(0.025),
        )
    )


def summary(cells, key):
    ratio = (pl.col("width") / pl.col("spread")).filter(pl.col("spread") > 1e-9)
    rows = cells.group_by(key, maintain_order=True).agg(
        pl.col("silent").max().alias("worst"),
        pl.col("missed").max().alias("worst, warned or not"),
        pl.col("missed").mean().alias("mean miss"),
        pl.col("warned").mean().alias("warned"),
        ratio.median().alias("width / spread"),
        pl.col("width").median().alias("median width"),
    )
    lines = [rows.columns, ["---"] * rows.width]
    for name, *shares, times, width in rows.iter_rows():
        shown = (f"{share:.1%}" for share in shares)
        lines.append([str(name), *shown, f"{times or math.nan:.2f}", f"{width:.2g}"])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=120)
    parser.add_argument("--shape", action="append", choices=(*SHAPES, "queries"))
    parser.add_argument("--positives", action="append", type=int, choices=SIZES)
    parser.add_argument("--metric", action="append")
    parser.add_argument("--csv", help="write every cell here")
    args = parser.parse_args()
    grid = [
        cell
        for shape in args.shape or (*SHAPES, "queries")
        for cell in itertools.product(
            [shape],
            *((TOP_CHANCES, QUERIES) if shape == "queries" else (AUCS, args.positives or SIZES)),
        )
    ]
    work = [(*cell, args.trials, args.metric) for cell in grid]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool() as pool:
        done = []
        for cell, judged in zip(work, pool.imap(run_cell, work), strict=True):
            done.append(judged)
            worst = judged.sort("silent").row(-1, named=True)
            print(*cell[:3], f"worst {worst['silent']:.1%} {worst['metric']}", file=sys.stderr)
    cells = pl.concat(done)
    if args.csv:
        cells.write_csv(args.csv)
    print(
        f"{len(work)} cells, at least {args.trials:,} trials each; {cells.height:,} intervals judged.\n"
    )
    print("\n\n".join(summary(cells, key) for key in ("metric", "positives", "shape")))
    over = cells.filter(pl.col("silent") > TARGET)
    print(f"\n{over.height} over the target of {TARGET:.0%}.")
    for row in over.iter_rows(named=True):
        print(
            ", ".join(
                f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items()
            )
        )
    sys.exit(bool(over.height))


if __name__ == "__main__":
    main()
