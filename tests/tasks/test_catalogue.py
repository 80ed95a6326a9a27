"""One positive among sampled negatives, corrected to the catalogue."""

import math

import numpy as np
import pytest
from scipy import stats
from support import codes

import baserate as br

CATALOGUE, NEGATIVES = 1200, 100


def sampled(users=3000, shape=(0.45, 3), seed=0):
    """The rows, and each positive's true rank."""
    rng = np.random.default_rng(seed)
    truly_above = rng.binomial(CATALOGUE - 1, rng.beta(*shape, users))
    above = rng.hypergeometric(truly_above, CATALOGUE - 1 - truly_above, NEGATIVES)
    place = np.tile(np.arange(NEGATIVES + 1), users)
    rows = {
        "query": np.arange(users).repeat(NEGATIVES + 1),
        "label": (place == above.repeat(NEGATIVES + 1)).astype(int),
        "score": -place,
    }
    return rows, truly_above + 1


ROWS, RANKS = sampled()


def test_the_estimate_is_krichene_and_rendles():
    """Their equation for the trade of bias against variance, with a uniform prior."""
    true = np.arange(CATALOGUE)[:, None]
    chances = stats.hypergeom.pmf(np.arange(NEGATIVES + 1), CATALOGUE - 1, true, NEGATIVES)
    system = 0.99 * chances.T @ chances + 0.01 * np.diag(chances.sum(axis=0))
    worth = np.linalg.solve(system, chances.T @ (true.ravel() < 10))
    expected = worth[-ROWS["score"][ROWS["label"] == 1]].mean()
    assert br.rank(ROWS, catalogue=CATALOGUE)["hit@10"].value == pytest.approx(expected)


def test_the_interval_holds_the_catalogues_figure_where_the_sampled_one_is_far_off():
    report = br.rank(ROWS, catalogue=CATALOGUE)
    truths = {"hit@10": RANKS <= 10, "ndcg@10": (RANKS <= 10) / np.log2(1 + RANKS)}
    for name, values in truths.items():
        assert report[name].low < values.mean() < report[name].high < br.rank(ROWS)[name].low
    assert "the catalogue's top 119" in str(report)
    assert "negatives_sampled" not in codes(report)


def test_a_cut_off_that_the_sample_cannot_see_is_undefined_and_fails_a_gate():
    report = br.rank(ROWS, catalogue=50_000, require="hit@10>0")
    assert math.isnan(report["hit@10"].value)
    assert "250" in report["hit@10"].note
    assert report["hit@500"].value > 0
    assert not report.passed


def test_two_models_are_compared_at_the_catalogue():
    better, ranks = sampled(shape=(0.35, 4), seed=1)
    place = -ROWS["score"]
    above = place[better["label"] == 1].repeat(NEGATIVES + 1)
    among_negatives = place - (place > place[ROWS["label"] == 1].repeat(NEGATIVES + 1))
    new = np.where(ROWS["label"] == 1, 0.5 - above, -among_negatives)
    report = br.rank(ROWS | {"new": new}, score=["score", "new"], catalogue=CATALOGUE)
    row = report["hit@10.delta"]
    assert 0 < row.low < np.mean(ranks <= 10) - np.mean(RANKS <= 10) < row.high
    assert report.verdicts[0].code == "better"


def test_the_chunked_engine_agrees():
    chunked = br.rank(ROWS, catalogue=CATALOGUE, engine="chunked")["ndcg@10"]
    whole = br.rank(ROWS, catalogue=CATALOGUE)["ndcg@10"]
    assert (chunked.value, chunked.high) == pytest.approx((whole.value, whole.high))


def test_lists_of_another_shape_are_refused():
    two_positives = ROWS | {"label": ROWS["label"] | (ROWS["score"] == -100)}
    with pytest.raises(br.InputError, match="2 of its 2 positives"):
        br.rank(two_positives, catalogue=CATALOGUE)
    with pytest.raises(br.InputError, match="each list has 101 items"):
        br.rank(ROWS, catalogue=50)


def test_a_catalogue_that_could_mean_two_things_is_refused():
    rows = {name: cells[:-1] for name, cells in (ROWS | {"item": -ROWS["score"]}).items()}
    with pytest.raises(br.InputError, match="coverage apart"):
        br.rank(rows, catalogue=CATALOGUE, metrics=["hit@10", "coverage@10"])
    assert (
        br.rank(rows, catalogue=CATALOGUE, metrics="coverage@10")["coverage@10"].value == 10 / 1200
    )


def test_a_matrix_with_every_positive_in_one_column_looks_sampled():
    scores = np.random.default_rng(0).random((50, 101))
    assert "negatives_sampled" in codes(br.rank(score=scores, relevant=np.zeros(50, int)))
    assert "negatives_sampled" not in codes(br.rank(score=scores, relevant=np.arange(50)))
