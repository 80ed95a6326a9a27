"""A recommender's matrices. All are simulated.

RecTools pins old libraries, so it runs in an environment of its own: set RECTOOLS_PYTHON to that
one's interpreter.
"""

import json
import os
import subprocess
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
from harness import best_time, check_same
from scipy import sparse

import baserate as br

USERS, ITEMS, DEPTH = 1_000_000, 50_000, 100
SIDE = 20_000
METRICS = [f"{name}@{DEPTH}" for name in ("ndcg", "map", "mrr", "precision", "recall")]

_RECTOOLS = """
import json, sys, time
import numpy as np, pandas as pd
from rectools import metrics as m
top, users, items = np.load(sys.argv[1]).values()
k = top.shape[1]
lists = pd.DataFrame({
    "user_id": np.arange(len(top)).repeat(k),
    "item_id": top.ravel(),
    "rank": np.tile(np.arange(1, k + 1), len(top)),
})
test = pd.DataFrame({"user_id": users, "item_id": items})
five = [m.NDCG(k, divide_by_achievable=True), m.MAP(k), m.MRR(k), m.Precision(k), m.Recall(k)]
start = time.perf_counter()
values = m.calc_metrics({str(i): metric for i, metric in enumerate(five)}, lists, test)
print(json.dumps([time.perf_counter() - start, [values[str(i)] for i in range(5)]]))
"""


def interactions(items_of_users, items):
    users, each = items_of_users.shape
    pairs = np.arange(users, dtype=np.int32).repeat(each), items_of_users.ravel().astype(np.int32)
    return sparse.csr_matrix((np.ones(users * each, bool), pairs), (users, items))


def five_metrics(**given):
    report = br.rank(**given, metrics=METRICS)
    return [report[name].value for name in METRICS]


def check_all(peer, ours, theirs):
    for name, value, other in zip(METRICS, ours, theirs, strict=False):
        check_same(f"{name} against {peer}", value, other, 1e-6)


def by_implicit(top, test):
    """It has only two of the five, so it need only be matched. It asks a model for the lists."""
    from implicit.evaluation import ranking_metrics_at_k

    class Stored:
        def recommend(self, users, seen, N):
            return top[np.asarray(users)], None

    train = sparse.csr_matrix(test.shape, dtype=bool)
    time, values = best_time(lambda: ranking_metrics_at_k(Stored(), train, test, DEPTH, False), 3)
    return time, [values["ndcg"], values["map"]]


def by_ranx(top, test):
    import ranx

    def work():
        rows = zip(top.tolist(), test.tolil().rows, strict=True)
        run, qrels = {}, {}
        for user, (shown, liked) in enumerate(rows):
            run[str(user)] = {str(item): -float(at) for at, item in enumerate(shown)}
            qrels[str(user)] = dict.fromkeys(map(str, liked), 1)
        return list(ranx.evaluate(ranx.Qrels(qrels), ranx.Run(run), METRICS).values())

    with warnings.catch_warnings(action="ignore"):
        return best_time(work, 2)


def by_rectools(top, test):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "lists.npz"), top, *test.nonzero())
        command = [os.environ["RECTOOLS_PYTHON"], "-W", "ignore", "-c", _RECTOOLS, path]
        return json.loads(subprocess.check_output(command))


def top_lists(board):
    board.start("Five metrics from the top 100 of 1M users")
    rng = np.random.default_rng(0)
    steps = rng.integers(1, ITEMS // DEPTH, (USERS, DEPTH), np.int32)
    top = rng.permutation(ITEMS).astype(np.int32)[steps.cumsum(axis=1, dtype=np.int32)]
    from_list = np.take_along_axis(top, rng.integers(DEPTH, size=(USERS, 5)), axis=1)
    is_found = rng.random((USERS, 5)) < 0.3
    test = interactions(np.where(is_found, from_list, rng.integers(ITEMS, size=(USERS, 5))), ITEMS)
    ours, _ = best_time(lambda: five_metrics(retrieved=top, relevant=test))

    peers = [("implicit, for two of the five,", by_implicit, 1), ("ranx", by_ranx, 100)]
    if "RECTOOLS_PYTHON" in os.environ:
        peers.append(("RecTools", by_rectools, 10))
    for peer, measure, times in peers:
        some = top[: USERS // times], test[: USERS // times]
        theirs, values = measure(*some)
        check_all(peer, five_metrics(retrieved=some[0], relevant=some[1]), values)
        scaled = f" ({times} × its time on 1/{times})" if times > 1 else ""
        board.faster(
            "`rank`", ours, peer + scaled, theirs * times, 1 if measure is by_implicit else 3
        )


def by_argpartition(scores, test, train):
    """A thousand users at a time, which is quicker than all at once."""
    hits = []
    for start in range(0, len(scores), 1000):
        users = slice(start, start + 1000)
        block = -scores[users]
        block[train[users].nonzero()] = np.inf
        top = np.argpartition(block, DEPTH, axis=1)[:, :DEPTH]
        top = np.take_along_axis(top, np.take_along_axis(block, top, 1).argsort(axis=1), 1)
        hits.append(test[users][np.arange(len(top))[:, None], top].toarray())
    hits = np.concatenate(hits)
    discounts = 1 / np.log2(np.arange(DEPTH) + 2)
    return [(hits @ discounts / discounts.cumsum()[test.getnnz(axis=1) - 1]).mean()]


def dense_scores(board):
    board.start("Dense float32 scores, 20,000 users × 20,000 items")
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((SIDE, SIDE), np.float32)
    train = interactions(rng.integers(SIDE // 2, size=(SIDE, 50)) * 2, SIDE)
    test = interactions(rng.integers(SIDE // 2, size=(SIDE, 10)) * 2 + 1, SIDE)
    scores[test.nonzero()] += 1.5

    def work():
        return five_metrics(score=scores, relevant=test, seen=train)

    ours, values = best_time(work)
    theirs, their_values = best_time(lambda: by_argpartition(scores, test, train), 2)
    check_all("argpartition", values, their_values)
    board.faster("Five metrics", ours, "masking and `np.argpartition`", theirs, 5)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    against = f"input {scores.nbytes / 1e6:,.0f} MB"
    board.at_most(
        "Peak beyond the input", f"{peak / 1e6:.0f} MB", against, peak / scores.nbytes, 0.25
    )


PARTS = {"top_lists": top_lists, "dense_scores": dense_scores}
