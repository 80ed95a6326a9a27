"""A policy on a simulated log, against the bootstrap that one would write in NumPy."""

import time

import numpy as np
from harness import best_time, check_same

import baserate as br

ROWS = 10_000_000
REPLICATES = 1000
TIMED_REPLICATES = 50  # Each takes the same time, and all would take minutes.


def policy(board):
    board.start("A policy on 10M rows, with 1% rewarded")
    rng = np.random.default_rng(0)
    propensity, target = rng.uniform(0.05, 0.5, (2, ROWS))
    reward = rng.random(ROWS) < 0.01
    ours, report = best_time(lambda: br.policy(reward=reward, propensity=propensity, target=target))

    weight = target / propensity
    weighted = weight * reward
    start = time.perf_counter()
    draws = (rng.integers(ROWS, size=ROWS) for _ in range(TIMED_REPLICATES))
    replicates = [weighted[rows].sum() / weight[rows].sum() for rows in draws]
    theirs = (time.perf_counter() - start) * REPLICATES / TIMED_REPLICATES

    row = report["reward"]
    check_same("reward", row.value, weighted.sum() / weight.sum())
    check_same("its standard error", row.se, np.std(replicates), 0.3 * row.se)
    peer = f"{REPLICATES:,} replicates, scaled from {TIMED_REPLICATES}:"
    board.faster("The whole report", ours, peer, theirs, 50)


PARTS = {"policy": policy}
