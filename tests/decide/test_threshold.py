"""threshold: the search against brute force, guarantees, costs, net benefit and segments."""

import itertools
import math
import shlex

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from support import GOALS, codes, full_text, merit, message, simulated

import baserate as br
from baserate.decide.guarantee import risk_of_ratio
from baserate.decide.threshold import segments as frontier
from baserate.inference.rates import Rate, ratio_limits

COUNTS = ("tp", "fp", "fn", "tn")
REVEL = ["--label", "CLASS", "--positive", "Pathogenic", "--score", "REVEL"]


def small_rows(seed, size=30):
    rng = np.random.default_rng(seed)
    label = np.append([True, False] * 3, rng.random(size - 6) < 0.4)
    return rng, label, np.round(rng.normal(label) * rng.choice([1, 3, 100])) / 7


@given(st.integers(0, 10**6), st.sampled_from(GOALS), st.sampled_from([None, 0.1]), st.booleans())
def test_the_search_equals_brute_force(backend, seed, goal, prevalence, weighted):
    rng, label, score = small_rows(seed)
    weight = rng.choice([0.5, 1, 3], len(label)) if weighted else np.ones(len(label))
    rows = {"label": label, "score": score, "weight": weight if weighted else None}
    report = br.threshold(**rows, prevalence=prevalence, interval=False, **goal)
    best = max(merit(goal, label, score >= cut, weight, prevalence) for cut in [*score, math.inf])
    cut = report["threshold"].value
    if best == -math.inf:
        assert math.isnan(cut) and "target_out_of_reach" in codes(report)
    else:
        assert merit(goal, label, score >= cut, weight, prevalence) == approx(best)
        assert report["tp"].value == approx(weight[label & (score >= cut)].sum())
    assert full_text(report) and report.to_text("markdown") and report.to_text("csv")


@pytest.mark.parametrize("seed", range(8))
def test_cost_columns_price_each_row(backend, seed):
    rng, label, score = small_rows(seed)
    amount, handling = rng.choice([0, 1, 5, 40], len(label)), rng.choice([0.5, 2], len(label))
    data = {"y": label, "s": score, "amount": np.where(label, amount, np.nan), "handling": handling}
    report = br.threshold(
        data, label="y", score="s", cost_fn="amount", cost_fp="handling", prevalence=0.2, volume=100
    )
    costs = [
        20 * (amount * (score < cut))[label].mean()
        + 80 * (handling * (score >= cut))[~label].mean()
        for cut in [*score, math.inf]
    ]
    assert report["cost"].value == approx(min(costs))
    assert report["cost_none"].value == approx(costs[-1])
    assert report["cost"].low <= report["cost"].value <= report["cost"].high


def test_never_alarming_can_cost_least():
    report = br.threshold(label=[1, 0, 0], score=[0.2, 0.9, 0.1], cost_fp=100, cost_fn=1)
    assert report["threshold"].value == math.inf and full_text(report).startswith("Never alarm")


@pytest.mark.parametrize(
    "score",
    [
        np.array([1, np.nextafter(1, 2)]),
        np.array([2**53, 2**53 + 1]),
        np.array([0.7, np.nextafter(np.float32(0.7), np.float32(1))], np.float32),
        np.array([3, np.inf]),
    ],
)
@pytest.mark.parametrize("lower", [False, True])
def test_a_printed_threshold_gives_the_same_counts(score, lower):
    rows = {"label": [0, 1], "score": -score if lower else score, "lower_is_positive": lower}
    report = br.threshold(**rows, min_precision=1)
    printed = full_text(report).split(",")[0].split()[-1]
    again = br.evaluate(**rows, threshold=printed)
    assert [report[n].value for n in COUNTS] == [again[n].value for n in COUNTS] == [1, 0, 0, 1]


def test_a_certified_fpr_of_one_percent_allows_four_false_alarms_in_a_thousand():
    score = np.concatenate((np.arange(1000) + 0.5, np.arange(1000)))
    rows = {"label": np.arange(2000) < 1000, "score": score, "max_fpr": 0.01}
    assert br.threshold(**rows, guarantee=0.95)["fp"].value == 4
    plain = br.threshold(**rows)
    assert plain["fp"].value == 10
    assert plain.get("false_alarms", threshold=plain["guaranteed_threshold"].value).value == approx(
        200
    )


def test_a_certified_recall_is_the_binomial_order_statistic():
    score = np.concatenate((np.arange(200), np.arange(1000) / 5 - 0.1))
    rows = {"label": np.arange(1200) < 200, "score": np.append(score[:200] + 150, score[200:])}
    least = next(k for k in range(201) if stats.binom.sf(k - 1, 200, 0.9) <= 0.05)
    assert br.threshold(**rows, min_recall=0.9, guarantee=0.95)["tp"].value == least


@pytest.mark.parametrize(
    "counts", [(90, 100, 5, 1000), (3, 50, 0, 10**5), (50, 50, 0, 300), (4e5, 1e6, 900, 1e7)]
)
@pytest.mark.parametrize("risk", [0.05, 0.001])
def test_the_fast_test_of_precision_agrees_with_the_melded_interval(counts, risk):
    a, m, b, n = counts
    least = ratio_limits(Rate(a, m - a, a, m - a), Rate(b, n - b, b, n - b), risk)[0]
    assert risk * 0.98 < risk_of_ratio(a, m, b, n, least) < risk * 1.1


def test_a_guaranteed_precision_holds_where_the_plain_one_often_does_not():
    rng, label, held = np.random.default_rng(0), np.arange(3300) < 300, []
    for _ in range(60):
        report = br.threshold(
            label=label,
            score=rng.normal(2.5 * label),
            prevalence=0.01,
            min_precision=0.2,
            interval=False,
        )
        cuts = np.array([report[f"{kind}_threshold"].value for kind in ("plain", "guaranteed")])
        held.append(stats.norm.sf(cuts - 2.5) / stats.norm.sf(cuts) >= 99 / 4)
    plain, sure = np.mean(held, axis=0)
    assert plain < 0.7 and sure > 0.9


def test_counts_are_rows_to_a_guarantee():
    rows = simulated(300, 3000)
    label, score = rows["label"], rows["score"].round(2)
    goal = {"min_precision": 0.2, "prevalence": 0.02, "guarantee": 0.9}
    counted = br.threshold(label=label, score=score, count=np.full(3300, 3), **goal)
    assert (
        counted["threshold"].value
        == br.threshold(label=label.repeat(3), score=score.repeat(3), **goal)["threshold"].value
    )


@pytest.mark.parametrize(
    ("keyword", "reason"), [("weight", "have weights"), ("cluster", "clusters")]
)
def test_weights_and_clusters_get_no_guarantee(keyword, reason):
    rows = simulated(100, 400) | {keyword: np.arange(500) % 50 + 1, "max_fpr": 0.1}
    with pytest.raises(br.InputError, match=reason):
        br.threshold(**rows, guarantee=0.95)
    report = br.threshold(**rows)
    assert reason in report["guaranteed_threshold"].note and report["fpr"].value <= 0.1


def test_an_uncertified_target_says_how_many_rows_would_do():
    rows = simulated(100, 400) | {"max_fpr": 0.002, "guarantee": 0.95}
    report = br.threshold(**rows, require="recall>0")
    assert math.isnan(report["threshold"].value) and not report.passed
    assert report["negatives_needed"].value == approx(math.log(0.05) / math.log(0.998), rel=0.06)
    assert "there are 100 and 400" in message(report, "target_not_guaranteed")


def test_a_target_out_of_reach_gives_the_best_that_is_not():
    rows = simulated(500, 5000) | {"prevalence": 0.01}
    report = br.threshold(**rows, min_precision=0.5, min_recall=0.9)
    best = br.evaluate(**rows, metrics="precision@recall=0.9")["precision@recall=0.9"]
    assert report["nearest_threshold"].value == best.threshold
    assert report.get("precision", threshold=best.threshold).value == approx(best.value)
    assert "unlikely to help" in message(report, "target_out_of_reach")


def test_held_out_figures_lose_the_luck_of_the_choice():
    rng, label, rows = np.random.default_rng(1), np.arange(1100) < 100, []
    for _ in range(150):
        report = br.threshold(
            label=label, score=rng.normal(2.5 * label), max_fpr=0.0015, interval=False
        )
        rows.append(
            (
                stats.norm.sf(report["threshold"].value),
                report["fpr"].value,
                report["fpr.held_out"].value,
            )
        )
    true, counted, expected = np.mean(rows, axis=0)
    assert counted < true * 0.7 and expected == approx(true, rel=0.25)


def test_every_prevalence_given_must_meet_the_target():
    rows = simulated(500, 5000) | {"min_precision": 0.2}
    both = br.threshold(**rows, prevalence=[0.1, 0.01])
    assert both["threshold"].value == br.threshold(**rows, prevalence=0.01)["threshold"].value
    assert "precision at 1%" in full_text(both)


@pytest.mark.parametrize("fields", [[0.01, 0.3], [0.3, 0.01]])
def test_a_target_out_of_reach_is_judged_where_it_is_hardest(fields):
    report = br.threshold(
        **simulated(500, 5000), prevalence=fields, min_precision=0.5, min_recall=0.9
    )
    assert "unlikely to help" in message(report, "target_out_of_reach")
    assert "precision at 1% prevalence" in " ".join(full_text(report).split())


def test_segments_reach_further_than_one_threshold_even_out_of_reach():
    rows = simulated(600, 6000) | {"by": np.arange(6600) % 2, "min_recall": 0.5}
    rows["segment_prevalence"] = {0: 0.05, 1: 0.0005}
    reached = br.threshold(**rows)["precision"].value
    points = br.threshold(**rows, min_precision=0.95).to_dict()["operating_points"]
    assert [row["value"] for row in points if row["metric"] == "precision"][-1] == approx(reached)


def test_reversed_scores_are_named():
    rows = simulated(200, 200)
    assert "scores_reversed" in codes(
        br.threshold(label=rows["label"], score=-rows["score"], min_recall=0.9)
    )


def test_net_benefit_matches_dcurves(reference):
    folder = reference / "dcurves"
    rows = pl.read_csv(folder / "df_binary.csv").hstack(
        pl.read_csv(folder / "dca_tut_bin_int_marker_risks.csv")
    )
    published = pl.read_csv(folder / "r_case3_results.csv", null_values="NA")
    risks = published["threshold"].unique().sort().to_list()
    report = br.threshold(rows, label="cancer", score="marker_risk", risk=risks, harm=0.0333)
    curve = report.curve("net_benefit")
    for ours, theirs in ("net_benefit", "marker"), ("all", "all"), ("none", "none"):
        assert curve[ours].to_list() == approx(
            published.filter(variable=theirs)["net_benefit"].to_list()
        )
    assert (
        report.get("net_benefit", threshold=0.1).value
        == curve.filter(threshold=0.1)["net_benefit"].item()
    )


def test_net_benefit_in_the_field():
    report = br.threshold(label=[1, 1, 0, 0], score=[0.9, 0.1, 0.5, 0.1], risk=0.2, prevalence=0.1)
    assert report["net_benefit"].value == approx(0.1 * 0.5 - 0.9 * 0.5 / 4)
    assert report["net_benefit_all"].value == approx(0.1 - 0.9 / 4)


RATES, SHARES = {"a": 0.3, "b": 0.05, "c": 0.1}, {"a": 0.2, "b": 0.5, "c": 0.3}


@given(st.integers(0, 10**6), st.sampled_from(GOALS))
def test_narrowing_equals_brute_force(seed, goal):
    _, label, score = small_rows(seed, 24)
    segment = np.array([*"aabbcc", *"abc" * 6])
    weight = np.array(
        [
            SHARES[s] * (RATES[s] if y else 1 - RATES[s]) / np.sum((segment == s) & (label == y))
            for s, y in zip(segment, label, strict=True)
        ]
    )

    def worth(cuts):
        return merit(
            goal, label, score >= np.array(cuts)[np.searchsorted([*"abc"], segment)], weight, None
        )

    best = max(map(worth, itertools.product(*({*score[segment == s], math.inf} for s in "abc"))))
    report = br.threshold(
        label=label,
        score=score,
        by=segment,
        segment_prevalence=RATES,
        segment_share=SHARES,
        interval=False,
        **goal,
    )
    if best == -math.inf:
        assert "target_out_of_reach" in codes(report)
        return
    each = lambda name: [report.get(name, slice={"by": s}).value for s in "abc"]  # noqa: E731
    assert worth(each("threshold")) == approx(best)
    assert each("prevalence") == approx(list(RATES.values()))
    assert sum(each("real_alarms")) == approx(report["real_alarms"].value)
    left_out = [
        1e5 * RATES[s] * SHARES[s]
        for s, cut in zip("abc", each("threshold"), strict=True)
        if cut == math.inf
    ]
    assert report["given_up"].value == approx(sum(left_out)) and full_text(report)


def test_a_thinned_search_comes_close_to_the_whole_one_and_beats_one_threshold(monkeypatch):
    rows = simulated(4500, 9000) | {"by": np.array([*"abc"])[np.arange(13_500) % 3]}
    rows |= {"segment_prevalence": {"a": 0.05, "b": 0.005, "c": 0.02}, "min_precision": 0.2}
    monkeypatch.setattr(frontier, "MOST_PAIRS", 10**9)
    whole = br.threshold(**rows, interval=False)
    monkeypatch.setattr(frontier, "MOST_PAIRS", 10_000)
    thinned = br.threshold(**rows, interval=False)
    assert "too many combinations" in full_text(thinned) and "too many" not in full_text(whole)
    assert thinned["recall"].value == approx(whole["recall"].value, rel=0.005)
    assert thinned["precision"].value >= 0.2
    assert (
        whole.get("recall", threshold=whole["single_threshold"].value).value < whole["recall"].value
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Say what the threshold is for"),
        ({"min_precision": 30}, "write 30%"),
        ({"cost_fp": 1}, "add `cost_fn`"),
        ({"cost_fp": -1, "cost_fn": 1}, "a number from 0"),
        ({"cost_fp": 1, "cost_fn": [1, -2, 1, 1]}, "the cost is -2"),
        ({"beta": 1, "guarantee": 0.9}, "needs a target"),
        ({"beta": 1, "metrics": "auc"}, "no metric at a threshold"),
        ({"beta": 1, "require": "auc>0.5"}, "this report lacks"),
        ({"beta": 1, "label": [0, 0, 0, 0]}, "no positives"),
        ({"net_benefit": True, "score": [4, 3, 2, 1]}, "no probabilities"),
        ({"beta": 1, "segment_prevalence": {"a": 0.1}}, "Name the column of segments"),
        ({"beta": 1, "by": [*"abab"], "segment_prevalence": ["a=1%"]}, "no rate for 'b'"),
        ({"beta": 1, "by": [*"abab"], "segment_prevalence": ["z=1%"]}, "segments are 'a', 'b'"),
        (
            {"beta": 1, "by": [*"aabb"], "segment_prevalence": ["a=1%", "b=1%"]},
            "'a' has no negatives",
        ),
        ({"max_fpr": 0.5, "by": [*"abab"], "guarantee": 0.9}, "no order fixed in advance"),
    ],
)
def test_bad_options_name_the_cause(options, cause):
    with pytest.raises(br.InputError, match=cause):
        br.threshold(**{"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]} | options)


def test_the_collapse_prints_a_command_that_mends_it(cli, write):
    rows = simulated(500, 2000)
    frame = pl.DataFrame({"id": range(2500), "it's": -rows["score"]})
    scores = write(frame.write_csv(), "my scores.csv")
    labels = write(
        pl.DataFrame({"id": range(2500), "y": np.where(rows["label"], "bad", "ok")}).write_csv()
    )
    given = [
        scores,
        "--join",
        labels,
        "--on",
        "id",
        "--score",
        "it's",
        "--positive",
        "bad",
        "--lower-is-positive",
    ]
    out = cli("evaluate", *given, "--threshold", -0.3, "--prevalence", "2%").out
    command = shlex.split(next(line for line in out.splitlines() if "baserate threshold" in line))
    mended = cli(*command[1:], "--require", "precision>=0.5", "--format", "json").json
    assert mended["conventions"]["prevalences"] == [0.02] and mended["held_out"] and mended["gates"]


def test_thirty_percent_precision_on_clinvar(cli, reference):
    path = reference / "clinvar_revel/variants.csv"
    report = cli(
        "threshold",
        path,
        *REVEL,
        "--prevalence",
        "1%",
        "--min-precision",
        "30%",
        "--format",
        "json",
    ).json
    found = {row["metric"]: row["value"] for row in report["metrics"]}
    rows = pl.read_csv(path)
    label, score, goal = (
        (rows["CLASS"] == "Pathogenic").to_numpy(),
        rows["REVEL"].to_numpy(),
        {"min_precision": 0.3},
    )
    best = max(merit(goal, label, score >= cut, np.ones(len(label)), 0.01) for cut in set(score))
    assert found["recall"] == approx(best) and found["guaranteed_threshold"] > found["threshold"]


def test_never_alarming_expects_no_alarms_and_the_cost_of_every_miss():
    label, score = np.arange(400) % 8 == 0, np.random.default_rng(0).random(400)
    score[:2] = 1.5, 2  # A fold that holds the top negative out will alarm on it.
    report = br.threshold(label=label, score=score, cost_fp=1000, cost_fn=1)
    assert full_text(report).startswith("Never alarm") and report["fpr.held_out"].value == 0
    assert report["cost.held_out"].value == pytest.approx(100_000 / 8)


def test_a_threshold_that_wins_only_by_luck_is_not_advised(cli, reference):
    costs = ["--prevalence", "0.1%", "--cost-fp", "1", "--cost-fn", "1"]
    shown = cli("threshold", reference / "clinvar_revel/variants.csv", *REVEL, *costs).prose
    assert shown.startswith("No threshold is expected to beat never alarming, which costs 100 per")
    assert "real (95% interval 2.8% to 100%)" in shown and "as low as 2.8%" in shown


def test_weighted_segments_keep_their_precision_as_sampled():
    rows, rng = simulated(300, 600), np.random.default_rng(1)
    weight, segment = rng.uniform(0.5, 2, 900), rng.choice(["a", "b"], 900)
    report = br.threshold(**rows, weight=weight, by=segment, min_precision=0.6)
    cuts = {
        row.slice[next(iter(row.slice))]: row.value
        for row in report._results.metrics
        if row.metric == "threshold" and row.slice
    }
    alarm = rows["score"] >= np.array([cuts[name] for name in segment])
    expected = np.average(rows["label"][alarm], weights=weight[alarm])
    assert report["precision"].value == approx(expected)
    assert "No one threshold" not in full_text(report)
    opening = report.to_dict()["summary"][0]
    assert all(f"score ≥ {cut} in by = {name}" in opening for name, cut in cuts.items())


def test_a_target_out_of_reach_calls_only_the_segments_with_no_rows_empty():
    rows = simulated(300, 900, auc=0.7)
    place = np.arange(1200)
    segment = np.where(place % 100 == 0, "lost", np.where(place % 2, "a", "b"))
    score = np.where((segment == "lost") | (place % 101 == 0), np.nan, rows["score"])
    goal = {"min_precision": 0.99, "min_recall": 0.9}
    report = br.threshold(label=rows["label"], score=score, by=segment, missing="drop", **goal)
    assert "target_out_of_reach" in codes(report)
    emptied = report.to_dict()["counts"]["emptied_slices"]
    assert [value for key in emptied for value in key.values()] == ["lost"]
