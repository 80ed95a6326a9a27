"""A judge on every row or query, and gold on a few: coverage, and width beside ppi_py's PPI++."""

import gzip
import warnings
from collections import defaultdict
from functools import cache
from itertools import product

import numpy as np
from audit_populations import JUDGES, REFERENCE_DATA, hidden, judged_pool
from harness import markdown
from page import publish_study, spanning
from scipy import stats

import baserate as br
from baserate.core.compare import Measured
from baserate.core.estimates import at_each_prevalence
from baserate.core.metrics import parse_requests
from baserate.inference.interval import IntervalPlan
from baserate.ranking.judged import JudgedMeasurement
from baserate.ranking.means import Queries
from baserate.ranking.measurement import ListMeasurement, measured_runs
from baserate.ranking.rows.spec import ListSpec
from baserate.ranking.run import Rules

TRIALS = 1000
LEAST_COVERED = 0.93
WIDEST = 1.1  # Times PPI++, where that covers.
METRICS = ("ndcg@10", "hit@3")


def ppi_limits(gold, judged, judged_elsewhere):
    from ppi_py import ppi_mean_ci

    with warnings.catch_warnings(action="ignore"):
        return np.ravel(ppi_mean_ci(gold * 1.0, judged * 1.0, judged_elsewhere * 1.0, alpha=0.05))


def summary(limits, truth):
    """Coverage and mean width. A missing interval is a miss."""
    low, high = np.array(limits, float).T
    return float(((low <= truth + 1e-9) & (truth - 1e-9 <= high)).mean()), np.nanmean(high - low)


def judge_cell(judge, prevalence, gold):
    label, grade = judged_pool(judge, prevalence)
    ours = []
    theirs = []
    alone = []
    for seed in range(TRIALS):
        order = np.random.default_rng(seed).permutation(len(label))
        chosen, others = np.split(order, [gold])
        report = br.evaluate(label=hidden(label, chosen), judge=grade, finite_pool=True, seed=seed)
        ours.append((report["prevalence"].low, report["prevalence"].high))
        theirs.append(ppi_limits(label[chosen], grade[chosen], grade[others]))
        alone.append(stats.binomtest(int(label[chosen].sum()), gold).proportion_ci())
    return [summary(limits, label.mean()) for limits in (ours, theirs, alone)]


def table(part, title, names, outcomes):
    """Each outcome has coverage and width: ours, PPI++'s, and those of gold alone."""
    rows = []
    missed = []
    for name, (ours, theirs, alone) in zip(names, outcomes, strict=True):
        against = ours[1] / theirs[1] if theirs[0] >= LEAST_COVERED else None
        widths = "" if against is None else f"{against:.2f}×", f"{ours[1] / alone[1]:.2f}×"
        rows.append([*name, f"{ours[0]:.1%}", f"{theirs[0]:.1%}", *widths])
        if ours[0] < LEAST_COVERED or (against or 0) > WIDEST:
            missed.append(rows[-1])
    header = [
        "Judge",
        "Figure",
        "Gold",
        "Covers",
        "PPI++ covers",
        "Width to PPI++",
        "To gold alone",
    ]
    print(f"\n{title}\n\n{markdown(header, rows)}")
    least, least_of_peer = np.min([(ours[0], theirs[0]) for ours, theirs, _ in outcomes], axis=0)
    widths = [ours[1] / theirs[1] for ours, theirs, _ in outcomes if theirs[0] >= LEAST_COVERED]
    publish_study(
        f"few_labels {part}",
        f"{title} of {len(rows)} settings, beside ppi_py's PPI++",
        (
            "Least coverage (that of PPI++)",
            f"{least:.1%} ({least_of_peer:.1%})",
            f"≥ {LEAST_COVERED:.0%}",
        ),
        ("Width to PPI++, where that covers", spanning(widths, ".2f", "×"), f"≤ {WIDEST}×"),
    )
    return missed


def judges(workers):
    pools = list(product(JUDGES, (0.1, 0.01, 0.001)))
    pools += [("umbrela", None), ("gpt4o", None)] if REFERENCE_DATA.is_dir() else []
    cells = [(*pool, gold) for pool in pools for gold in (30, 100, 300)]
    names = [
        (judge, f"prevalence {judged_pool(judge, share)[0].mean():.1%}", gold)
        for judge, share, gold in cells
    ]
    outcomes = workers.starmap(judge_cell, cells, chunksize=1)
    return table("judges", f"A rate from a judge and gold, in {TRIALS:,} trials", names, outcomes)


def trec_file(name, column):
    by_query = defaultdict(dict)
    with gzip.open(REFERENCE_DATA / "llm_judges" / f"dl21.{name}.gz", "rt") as lines:
        for fields in map(str.split, lines):
            by_query[fields[0]][fields[2]] = float(fields[column])
    return by_query


@cache
def collection(name):
    """Two runs, the gold judgments, and the judge's."""
    if name == "gpt4o":
        runs = {run: trec_file(f"{run}.run", 4) for run in ("bm25", "tas-b")}
        return runs, trec_file("nist.qrels", 3), trec_file("gpt4o.qrels", 3)
    rng = np.random.default_rng(0)
    merit = rng.gumbel(size=(600, 12)) + rng.normal(size=(600, 1)) - 1.5
    style = rng.normal(size=merit.shape)  # The second run and the judge both like it.
    opinion = merit + 0.5 * style + 0.7 if name == "lenient" else rng.normal(size=merit.shape)

    def nested(values):
        return {f"q{q}": {f"d{d}": v for d, v in enumerate(row)} for q, row in enumerate(values)}

    def grades(values):
        return nested(np.round(values).clip(0, 3).astype(int).tolist())

    old, new = merit + 1.5 * rng.normal(size=(2, *merit.shape))
    runs = {"old": nested(old.tolist()), "new": nested((new + 0.6 * style).tolist())}
    return runs, grades(merit), grades(opinion)


def query_cell(name, gold):
    """For each metric, the baseline's mean and the difference: as `rank` gives them, but with the
    runs ranked once and not in every trial."""
    runs, human, judge = collection(name)
    rules = Rules.of(None, None, "zero", min_grade=1, trec_eval=False, unjudged="zero")
    metrics = parse_requests(METRICS, lists_first=True)
    requests = at_each_prevalence(metrics, (None,))
    by_gold, by_judge = (
        measured_runs(ListSpec(runs, qrels), None, rules, metrics) for qrels in (human, judge)
    )
    everyone = np.arange(len(by_gold[0].queries))

    def per_query(measured):
        pairs = ([run.values[metric][0] for run in measured] for metric in METRICS)
        return [values for first, second in pairs for values in (first, second - first)]

    def limits(measurements):
        baseline, other = (Measured.of(measurement, requests) for measurement in measurements)
        rows = zip(baseline.estimates, other.against(baseline), strict=True)
        return [(row.low, row.high) for pair in rows for row in pair]

    found = []
    for seed in range(TRIALS):
        has_gold = np.random.default_rng(seed).permutation(everyone) < gold
        place = np.where(has_gold, everyone, -1)
        ours = limits(
            JudgedMeasurement(*pair, Queries(everyone), place, has_gold, IntervalPlan())
            for pair in zip(by_gold, by_judge, strict=True)
        )
        theirs = [
            ppi_limits(true[has_gold], judged[has_gold], judged[~has_gold])
            for true, judged in zip(per_query(by_gold), per_query(by_judge), strict=True)
        ]
        of_gold = Queries(everyone[has_gold])
        alone = limits(ListMeasurement(run, of_gold, IntervalPlan()) for run in by_gold)
        found.append([ours, theirs, alone])
    by_figure = np.array(found, float).transpose(2, 1, 0, 3)
    return [
        [summary(of_method, values.mean()) for of_method in of_figure]
        for of_figure, values in zip(by_figure, per_query(by_gold), strict=True)
    ]


def judged_queries(workers):
    cells = list(product(("lenient", "useless"), (30, 100, 300)))
    cells += [("gpt4o", 15), ("gpt4o", 30)] if REFERENCE_DATA.is_dir() else []
    figures = [metric + suffix for metric in METRICS for suffix in ("", ".delta")]
    names = [(judge, figure, gold) for judge, gold in cells for figure in figures]
    outcomes = [each for cell in workers.starmap(query_cell, cells, chunksize=1) for each in cell]
    return table(
        "judged_queries",
        f"Means over queries from a judge and gold, in {TRIALS:,} trials",
        names,
        outcomes,
    )
