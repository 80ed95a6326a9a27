"""How often is a verdict or a weak slice reported where there is none? The target is 6%."""

import multiprocessing
import os
import sys

import numpy as np
from scipy import special

import baserate as br

TRIALS, BATCH, TARGET = 10_000, 250, 0.06


def equal_models(rng, clustered):
    """1,000 rows, 20% positive; if clustered, 50 users whom each model suits to its own degree."""
    label, user = rng.random(1000) < 0.2, np.arange(1000) // 20
    shared = rng.standard_normal(1000) + clustered * rng.standard_normal(50)[user]

    def scores():
        skill = 1.5 + clustered * 0.7 * rng.standard_normal(50)[user]
        return special.expit(shared + skill * label + 0.6 * rng.standard_normal(1000) - 1.5)

    return {"label": label, "score": {"old": scores(), "new": scores()}} | (
        {"group": user} if clustered else {}
    )


def false_verdict(metric, clustered, rng):
    report = br.evaluate(**equal_models(rng, clustered), metrics=metric)
    return report.verdicts[0].code in ("better", "worse")


def false_weak_slice(metric, clustered, rng):
    """50 slices of 200 rows, 20% positive."""
    label = rng.random(10_000) < 0.2
    report = br.evaluate(
        label=label, score=rng.normal(1.5 * label), by=np.arange(10_000) % 50, metrics=metric
    )
    return any(finding.code == "weak_slice" for finding in report.findings)


SETTINGS = {
    "Better or worse on `roc_auc`, independent rows": (false_verdict, "roc_auc", False),
    "Better or worse on `average_precision`, independent rows": (false_verdict, "ap", False),
    "Better or worse on `roc_auc`, clustered rows": (false_verdict, "roc_auc", True),
    "Better or worse on `gauc`, clustered rows": (false_verdict, "gauc", True),
    "`weak_slice` among 50 equal slices": (false_weak_slice, "roc_auc", False),
}


def run_batch(setting, batch):
    (trial, *options), rng = (
        SETTINGS[setting],
        np.random.default_rng([list(SETTINGS).index(setting), batch]),
    )
    return sum(trial(*options, rng) for _ in range(BATCH))


def main():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    print(f"| False report | Share of {TRIALS:,} trials |\n|---|---|")
    shares = []
    with multiprocessing.get_context("spawn").Pool() as pool:
        for setting in SETTINGS:
            shares.append(
                sum(pool.starmap(run_batch, [(setting, i) for i in range(TRIALS // BATCH)]))
                / TRIALS
            )
            print(f"| {setting} | {shares[-1]:.1%} |", flush=True)
    sys.exit(max(shares) > TARGET)


if __name__ == "__main__":
    main()
