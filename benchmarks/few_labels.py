"""With most labels hidden: do intervals cover, and how many labels does a good choice save?

Name parts to run only those. An interval that is not given, as for recall where no positive was
found, is no miss; the tables say how often that happens.
"""

import math
from functools import cache
from itertools import product

import numpy as np
from audit_populations import (
    JUDGES,
    REFERENCE_DATA,
    SHAPES,
    binormal,
    hidden,
    real_pool,
    simulated_pool,
)
from harness import markdown, run_studies
from page import publish_study
from sklearn.metrics import average_precision_score, roc_auc_score

import baserate as br
from baserate.core.conflicts import noted_modes
from baserate.data.columns.spec import RowSpec
from baserate.labels.sample.pool import PoolScores
from baserate.labels.sample.question import RowChoice
from baserate.labels.sample.strata import PoolStrata

TRIALS = 500
SAVING_TRIALS = 200
LEAST_COVERED = 0.93
FIGURES = ("precision", "recall", "prevalence", "roc_auc", "average_precision")
PREVALENCES = (0.1, 0.01, 0.001)
BUDGETS = (300, 5000)
# By AUC and prevalence: how many times fewer labels each figure must take.
SAVINGS = {
    (0.99, 0.01): {"precision": 20, "prevalence": 5, "recall": 2.5},
    (0.99, 0.001): {"precision": 100, "prevalence": 2.5, "recall": 2},
    (0.5, 0.01): {"precision": 0.5, "prevalence": 0.5, "recall": 0.5},
}


def truths(label, score, threshold):
    alarms = score >= threshold
    values = label[alarms].mean(), alarms[label].mean(), label.mean()
    return np.array([*values, roc_auc_score(label, score), average_precision_score(label, score)])


def limits_of(report, names=FIGURES):
    return np.array([[report[name].low, report[name].high] for name in names], float)


def chooser(scores, threshold, budget):
    """`sample` for any seed, less the passes that the seed does not change, and the forecast."""
    noted_modes.set([])  # As a question does, before it reads any rows.
    pool = PoolScores.of(RowSpec(score=scores))
    models = len(pool.models)
    strata = PoolStrata.of(pool, [threshold] * models, [False] * models)
    return lambda seed: RowChoice.of(pool, strata, budget, None, None, seed).rows


def evaluated(rows, label, **options):
    """The truths here are those of one pool."""
    columns = {column.name: column for column in rows} | {"label": label[rows["row"]]}
    return br.evaluate(columns, label="label", finite_pool=True, **options)


def coverage_cell(pool, way, budget):
    label, score, threshold = simulated_pool(*pool) if isinstance(pool, tuple) else real_pool(pool)
    grade = JUDGES["good"](np.random.default_rng(0), label) if way == "a judge" else None
    truth = truths(label, score, threshold)
    options = {"threshold": threshold, "metrics": FIGURES}
    choose = chooser(score, threshold, budget)
    alarms, others = np.flatnonzero(score >= threshold), np.flatnonzero(score < threshold)
    found = []
    for seed in range(TRIALS):
        if way == "sample":
            report = evaluated(choose(seed), label, score="score", seed=seed, **options)
        else:  # A third of the labels on alarms, and the rest at random.
            rng = np.random.default_rng(seed)
            chosen = rng.choice(alarms, min(budget // 3, len(alarms)), replace=False)
            chosen = np.append(chosen, rng.choice(others, budget - len(chosen), replace=False))
            shown = hidden(label, chosen)
            report = br.evaluate(
                label=shown,
                score=score,
                audited=True,
                finite_pool=True,
                judge=grade,
                seed=seed,
                **options,
            )
        found.append(limits_of(report))
    low, high = np.moveaxis(found, 2, 0)
    missed = (low > truth + 1e-9) | (high < truth - 1e-9)
    return 1 - missed.mean(axis=0), np.nanmedian(high - low, axis=0), np.isnan(low).mean(axis=0)


def coverage(workers):
    pools = list(product(SHAPES, PREVALENCES))
    pools += ["census", "toxicity"] if REFERENCE_DATA.is_dir() else []
    cells = list(product(pools, ("sample", "audited"), BUDGETS))
    cells += [
        (("heavy tails", share), "a judge", gold) for share in (0.1, 0.01) for gold in (30, 300)
    ]
    outcomes = workers.starmap(coverage_cell, cells, chunksize=1)
    rows = [
        [
            pool if isinstance(pool, str) else f"{pool[0]}, {pool[1]:.1%}",
            way,
            f"{budget:,}",
            *(f"{c:.1%} ({w:.2g})" for c, w in zip(covered, widths, strict=True)),
            f"{lacking.max():.0%}",
        ]
        for (pool, way, budget), (covered, widths, lacking) in zip(cells, outcomes, strict=True)
    ]
    print(f"\nCoverage (and median width) of 95% intervals, in {TRIALS} trials\n")
    print(markdown(["Pool", "Rows by", "Labels", *FIGURES, "No interval"], rows))
    publish_study(
        "few_labels coverage",
        f"Audits and judges, in {len(cells)} settings of {TRIALS} trials: "
        "10% to 0.1% positive, 30 to 5,000 labels",
        (
            "Least coverage of five figures",
            f"{min(min(cell[0]) for cell in outcomes):.1%}",
            f"≥ {LEAST_COVERED:.0%}",
        ),
    )
    return [
        row[:3] for row, cell in zip(rows, outcomes, strict=True) if min(cell[0]) < LEAST_COVERED
    ]


@cache
def saving_pool(auc, prevalence):
    rng = np.random.default_rng(round(1 / prevalence))
    label = rng.random(1_000_000) < prevalence
    score = binormal(rng, label, auc, prevalence) if auc > 0.5 else rng.beta(1, 30, len(label))
    return label, score, float(np.quantile(score, 1 - prevalence))


def median_widths(reports, names):
    limits = np.array([limits_of(report, names) for report in reports])
    return np.median(np.nan_to_num(limits[..., 1] - limits[..., 0], nan=1.0), axis=0)


def uniform_widths(auc, prevalence, labels):
    """Of one stratum, so that these too allow for the pool's size."""
    label, score, threshold = saving_pool(auc, prevalence)

    def report(seed):
        chosen = np.random.default_rng(seed).choice(len(label), labels, replace=False)
        rows = {"label": label[chosen], "score": score[chosen]}
        design = {"stratum": np.zeros(labels, int), "weight": np.full(labels, len(label) / labels)}
        return br.evaluate(**rows, **design, finite_pool=True, threshold=threshold, metrics=FIGURES)

    return median_widths(map(report, range(SAVING_TRIALS if labels < 10**5 else 25)), FIGURES)


def chosen_widths(auc, prevalence):
    label, score, threshold = saving_pool(auc, prevalence)
    choose = chooser(score, threshold, 5000)
    options = {"score": "score", "threshold": threshold, "metrics": FIGURES}
    reports = (evaluated(choose(seed), label, **options) for seed in range(SAVING_TRIALS))
    forecast = br.sample(score, threshold=threshold, budget=5000)
    return median_widths(reports, FIGURES), [forecast[f"{name}_width"].value for name in FIGURES]


def savings(workers):
    sizes = np.array([1250, 2500, 5000, 10_000, 20_000, 40_000, 100_000, 250_000, 600_000, 950_000])
    rows = []
    missed = []
    for (pool, targets), (widths, forecast) in zip(
        SAVINGS.items(), workers.starmap(chosen_widths, SAVINGS), strict=True
    ):
        uniform = np.array(workers.starmap(uniform_widths, [(*pool, size) for size in sizes], 1))
        row = [f"AUC {pool[0]}, {pool[1]:.1%}"]
        for at, name in enumerate(FIGURES):
            falling = np.minimum.accumulate(uniform[:, at])
            times = math.exp(np.interp(-np.log(widths[at]), -np.log(falling), np.log(sizes))) / 5000
            row.append(f"{times:.3g}× ({widths[at]:.2g}; {forecast[at]:.2g})")
            if times < targets.get(name, 0):
                missed.append([row[0], name])
        rows.append(row)
    print("\nTimes fewer labels than at random, for 5,000 of 1M rows (median width; forecast)\n")
    print(markdown(["Pool", *FIGURES], rows))
    publish_study(
        "few_labels savings",
        f"`sample` takes 5,000 of 1M rows: times fewer labels than at random, for {', '.join(FIGURES)}",
        *(
            (
                name,
                ", ".join(cell.partition(" ")[0] for cell in cells),
                ", ".join(f"{figure} ≥ {least}×" for figure, least in targets.items()),
            )
            for (name, *cells), targets in zip(rows, SAVINGS.values(), strict=True)
        ),
    )
    return missed


def pair_cell(shape, prevalence, noise):
    """Two models that see the same evidence, the first through more noise."""
    label, score, _ = simulated_pool(shape, prevalence)
    rng = np.random.default_rng(0)
    rank = score.argsort().argsort() + 0.5
    evidence = np.log(rank / (len(rank) - rank))
    scores = {
        name: evidence + spread * rng.standard_normal(len(label))
        for name, spread in (("old", noise), ("new", 0.5))
    }
    threshold = math.log((1 - prevalence) / prevalence)
    names = [name for name in FIGURES if name != "prevalence"]
    before, after = (np.delete(truths(label, each, threshold), 2) for each in scores.values())
    choose = chooser(scores, threshold, 2000)
    options = {"score": list(scores), "threshold": threshold, "metrics": names}
    deltas = [f"{name}.delta" for name in names]
    found = [
        limits_of(evaluated(choose(seed), label, seed=seed, **options), deltas)
        for seed in range(TRIALS)
    ]
    low, high = np.moveaxis(found, 2, 0)
    gain = after - before
    return 1 - ((low > gain) | (high < gain)).mean(axis=0), gain[-1], (low[:, -1] > 0).mean()


def pairs(workers):
    cells = list(product(("blind spot", "heavy tails"), (0.1, 0.01), (0.5, 1.0)))
    outcomes = workers.starmap(pair_cell, cells, chunksize=1)
    rows = [
        [f"{shape}, {share:.0%}", *(f"{c:.1%}" for c in covered), f"{gain:+.3f}", f"{found:.0%}"]
        for (shape, share, _), (covered, gain, found) in zip(cells, outcomes, strict=True)
    ]
    print(f"\nTwo models and 2,000 chosen labels: coverage of differences, in {TRIALS} trials\n")
    print(markdown(["Pool", "precision", "recall", "roc_auc", "AP", "Gain in AP", "Found"], rows))
    publish_study(
        "few_labels pairs",
        f"Two models and 2,000 chosen labels, in {len(cells)} settings of {TRIALS} trials",
        (
            "Least coverage of a difference",
            f"{min(min(cell[0]) for cell in outcomes):.1%}",
            f"≥ {LEAST_COVERED:.0%}",
        ),
    )
    return [
        row[0] for row, cell in zip(rows, outcomes, strict=True) if min(cell[0]) < LEAST_COVERED
    ]


def main():
    from judge_studies import judged_queries, judges

    run_studies(coverage, savings, pairs, judges, judged_queries)


if __name__ == "__main__":
    main()
