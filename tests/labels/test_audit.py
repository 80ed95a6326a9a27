"""Strata and audits: figures against scikit-learn, and intervals against exact ones."""

import itertools
import math

import numpy as np
import polars as pl
import pytest
from audits import audit, covers, pool, truths, with_labels
from scipy import stats
from sklearn import metrics as sk
from support import codes, full_text, message

import baserate as br
from baserate.core.metrics import ACROSS_THRESHOLDS, AT_THRESHOLD, CALIBRATION, all_metrics

OF_ROWS = [
    metric.example
    for metric in all_metrics()
    if metric.family in (AT_THRESHOLD, ACROSS_THRESHOLDS, CALIBRATION)
    and "rows_per_day" not in metric.needs
]
FIVE = list(truths(pool()))


def audited(table, **options):
    return br.evaluate(table, **{"label": "label", "score": "score", "audited": True, **options})


def stratified(labels=(150, 100, 80), seed=0):
    """Anyone's sample: so many rows from each of three bands of score."""
    table = pool()
    band = np.searchsorted([0.02, 0.5], table["score"], "right")
    rng = np.random.default_rng(seed)
    drawn = [rng.choice(np.flatnonzero(band == at), n, False) for at, n in enumerate(labels)]
    rows = np.concatenate(drawn)
    weight = (np.bincount(band) / labels)[band]
    sample = {name: column[rows] for name, column in table.items()}
    return sample | {"label": sample["truth"], "band": band[rows], "w": weight[rows]}


def of_sample(table, **options):
    design = {"label": "label", "score": "score", "weight": "w", "stratum": "band"}
    return br.evaluate(table, **{**design, **options})


def one_stratum(label, score, population, **options):
    design = {"stratum": [0] * len(label), "weight": [population / len(label)] * len(label)}
    return br.evaluate(label=label, score=score, replicates=20_000, **design, **options)


def test_a_stratified_samples_figures_are_the_weighted_ones():
    table = stratified()
    report = of_sample(table)
    y, s, w = table["label"], table["score"], {"sample_weight": table["w"]}
    expected = {
        "precision": sk.precision_score(y, s >= 0.5, **w),
        "recall": sk.recall_score(y, s >= 0.5, **w),
        "roc_auc": sk.roc_auc_score(y, s, **w),
        "average_precision": sk.average_precision_score(y, s, **w),
        "log_loss": sk.log_loss(y, s, **w),
        "prevalence": np.average(y, weights=table["w"]),
    }
    assert {name: report[name].value for name in expected} == pytest.approx(expected)
    assert report.to_dict()["counts"]["pool"] == 40_000


@pytest.mark.parametrize("positives", [0, 1, 7, 60])
@pytest.mark.slow
def test_one_large_stratum_has_clopper_and_pearsons_interval(positives):
    label = np.arange(200) < positives
    rate = one_stratum(label, np.linspace(0, 1, 200), 1e9)["prevalence"]
    exact = stats.binomtest(positives, 200).proportion_ci()
    assert (rate.low, rate.high) == pytest.approx(exact, abs=0.02 * (exact.high - exact.low))


@pytest.mark.slow
def test_a_half_labelled_stratum_has_the_hypergeometric_interval():
    rate = one_stratum(np.arange(500) < 100, np.linspace(0, 1, 500), 1000, finite_pool=True)[
        "prevalence"
    ]
    totals = np.arange(100, 600)
    chances = stats.hypergeom(1000, totals, 500)
    possible = totals[(chances.cdf(100) > 0.025) & (chances.sf(99) > 0.025)] / 1000
    assert (rate.low, rate.high) == pytest.approx((possible[0], possible[-1]), abs=0.002)


@pytest.mark.parametrize("labels", [2, 4, 30])
def test_many_small_strata_have_the_textbook_variance(labels):
    rng = np.random.default_rng(0)
    label = rng.random((400, labels)) < rng.uniform(0.2, 0.8, (400, 1))
    design = {"stratum": np.arange(400).repeat(labels), "weight": np.full(label.size, 1e4)}
    rate = br.evaluate(label=label.ravel(), score=rng.random(label.size), **design)["prevalence"]
    se = math.sqrt((label.var(axis=1, ddof=1) / labels).sum()) / 400
    assert rate.high - rate.low == pytest.approx(2 * 1.96 * se, rel=0.15)


def test_strata_of_one_label_each_still_show_doubt():
    label = np.arange(300) % 3 == 0
    report = br.evaluate(label=label, score=np.ones(300), stratum=range(300), weight=[100] * 300)
    assert report["prevalence"].high - report["prevalence"].low >= 2 * 1.96 * (2 / 9 / 300) ** 0.5


def test_a_fully_labelled_pool_has_its_plain_figures_and_no_error():
    table = audit(1, 1, table=pool(2000))
    plain = br.evaluate(table, label="truth", score="score", metrics=OF_ROWS, interval=False)
    report = audited(table, metrics=OF_ROWS, finite_pool=True)
    for name in OF_ROWS:
        row = report[name]
        assert row.value == pytest.approx(plain[name].value), name
        if name not in ("miscalibration", "discrimination") and row.low is not None:
            assert row.high - row.low < 1e-9 * max(row.value, 1), name


@pytest.mark.parametrize("prevalence", [None, 0.005])
def test_every_metric_of_an_audit_covers_the_pools(prevalence):
    options = {"metrics": OF_ROWS, "prevalence": prevalence}
    plain = br.evaluate(pool(), label="truth", score="score", interval=False, **options)
    report = audited(audit(0.6, 0.1), confidence=0.99, **options)
    missed = [
        name
        for name in OF_ROWS
        if name not in ("tp", "fp", "fn", "tn")
        and not covers(report.get(name, prevalence=prevalence), plain[name].value)
    ]
    assert not missed


def test_a_prevalence_adds_figures_and_replaces_none():
    report = audited(audit(), prevalence=0.5, require="precision>0.9")
    assert report["precision"].value == audited(audit())["precision"].value
    assert [(gate.prevalence, gate.passed) for gate in report.gates] == [(None, False), (0.5, True)]


def test_an_audit_knows_its_alarm_rate_exactly():
    rate = audited(audit(), finite_pool=True)["alarm_rate"]
    assert (rate.low, rate.value, rate.high) == pytest.approx([(pool()["score"] >= 0.5).mean()] * 3)


def test_no_positive_among_the_heavy_rows_is_no_proof_of_recall():
    """500 clean rows of 996,200 leave room for 7,300 misses, beside 700 positives caught."""
    label = np.arange(1000) < 92
    is_alarm = np.arange(1000) < 500
    report = br.evaluate(
        label=label,
        score=np.where(is_alarm, 0.9, 0.1),
        weight=np.where(is_alarm, 7.6, 1992.4),
        stratum=is_alarm,
        require="recall.low>=0.9",
    )
    assert report["recall"].low == pytest.approx(699 / (699 + 7323), rel=0.1)
    assert not report.passed


def test_intervals_cover_when_few_rows_are_labelled():
    true = truths(pool())
    reports = [audited(audit(0.1, 0.008, seed), metrics=FIVE, replicates=400) for seed in range(60)]
    for name in FIVE:
        assert sum(covers(report[name], true[name]) for report in reports) >= 54, name


def test_the_unlabelled_scores_narrow_the_interval():
    table = audit(0.3, 0.05, table=pool(40_000, 0.3))
    known = ~np.isnan(table["label"])
    is_alarm = table["score"] >= 0.5
    weight = (np.bincount(is_alarm) / np.bincount(is_alarm[known]))[is_alarm * 1]
    sample = {
        name: column[known] for name, column in (table | {"w": weight, "band": is_alarm}).items()
    }
    with_pool, without = audited(table)["recall"], of_sample(sample)["recall"]
    assert with_pool.high - with_pool.low < 0.97 * (without.high - without.low)


def test_low_scores_and_hard_predictions_are_audited_alike():
    table = audit()
    expected = audited(table, metrics="precision")["precision"]
    flipped = audited(table | {"score": -table["score"]}, lower_is_positive=True, threshold=-0.5)
    assert flipped["precision"].value == pytest.approx(expected.value)
    assert flipped["precision"].low == pytest.approx(expected.low, abs=0.005)
    hard = audited(table, score=None, predicted=table["score"] >= 0.5)
    labelled_alarms = table["label"][table["score"] >= 0.5]
    assert hard["precision"].value == pytest.approx(np.nanmean(labelled_alarms))
    assert covers(hard["recall"], truths(table)["recall"])


def test_weights_of_an_audit_say_what_each_row_is_worth():
    amount = np.random.default_rng(0).uniform(1, 9, 40_000) * (1 + 2 * pool()["truth"])
    report = audited(audit(0.7, 0.1) | {"amount": amount}, weight="amount")
    assert covers(report["prevalence"], np.average(pool()["truth"], weights=amount))
    assert report["prevalence"].low > pool()["truth"].mean()


class TestAStratumWithNoLabel:
    def test_bounds_are_the_extremes_over_every_way_to_label_it(self):
        rng = np.random.default_rng(1)
        score, label = rng.random(40), rng.random(40) < 0.4
        is_open = np.arange(40) < 7
        table = {"score": score, "label": np.where(is_open, np.nan, label), "band": is_open}
        formulas = {
            "recall": lambda y: sk.recall_score(y, score >= 0.5),
            "prevalence": np.mean,
            "roc_auc": lambda y: sk.roc_auc_score(y, score),
            "average_precision": lambda y: sk.average_precision_score(y, score),
        }
        report = audited(table, stratum="band", metrics=list(formulas), interval=False)
        ways = [np.append(way, label[7:]) for way in itertools.product((0, 1), repeat=7)]
        for name, formula in formulas.items():
            values = [formula(way) for way in ways]
            row = report[name]
            assert math.isnan(row.value) and row.reason == "stratum_unlabelled"
            assert (row.bound_low, row.bound_high) == pytest.approx((min(values), max(values))), (
                name
            )

    def test_what_does_not_depend_on_it_keeps_its_estimate(self):
        gates = ["precision.low>0.5", "recall.low>0.5", "recall>0.5", "recall<0.99", "recall>0"]
        report = audited(audit(1, 0), require=gates)
        assert report["precision"].value == pytest.approx(truths(pool())["precision"])
        assert [gate.passed for gate in report.gates] == [True, False, False, False, True]
        assert not codes(audited(audit(1, 0) | {"pred": pool()["llm"]})) - {"stratum_unlabelled"}
        assert f"{report['recall'].bound_low:.3f} to 1.000" in full_text(report)

    def test_the_labels_that_it_asks_for_would_settle_recall(self):
        (finding,) = [f for f in audited(audit(1, 0)).findings if f.code == "stratum_unlabelled"]
        needed = finding.figures["labels_needed"]["no alarm"]
        table = pool() | {"truth": pool()["truth"] & (pool()["score"] >= 0.5)}
        recall = audited(audit(1, needed / (pool()["score"] < 0.5).sum(), table=table))["recall"]
        assert recall.low == pytest.approx(0.91, abs=0.02)

    def test_no_threshold_is_chosen(self):
        with pytest.raises(br.InputError, match="needs a label in every stratum"):
            br.threshold(audit(1, 0), label="label", score="score", audited=True, min_recall=0.8)


class TestLabelsThatAreNotRandom:
    def test_dropped_rows_get_advice_that_gives_the_right_answer(self):
        dropped = br.evaluate(audit(1, 0.05), label="label", score="score", missing="drop")
        (finding,) = [f for f in dropped.findings if f.code == "labels_biased"]
        assert "at random within each stratum" in finding.message
        mended = br.evaluate(
            audit(1, 0.05), label="label", score="score", missing="drop", **finding.advice[0]
        )
        true = truths(pool())["recall"]
        assert not covers(dropped["recall"], true) and covers(mended["recall"], true)
        assert "labels_biased" not in codes(mended)

    def test_labelling_from_the_top_keeps_the_finding_and_fails_a_gate(self):
        table = pool()
        is_random = np.random.default_rng(0).random(40_000) < 0.02
        has_label = (table["score"] > 0.9) | (is_random & (table["score"] < 0.5))
        report = audited(with_labels(table, has_label), require="precision.low>0.5")
        assert "(alarms)" in message(report, "labels_biased") and not report.passed

    def test_an_audit_at_another_threshold_is_told_which(self):
        table = pool()
        chance = np.where(table["score"] >= 0.1, 1, 0.02)
        table = with_labels(table, np.random.default_rng(0).random(40_000) < chance)
        (finding,) = [f for f in audited(table).findings if f.code == "labels_biased"]
        assert finding.advice[0]["threshold"] == pytest.approx(0.1, abs=0.002)
        assert "labels_biased" not in codes(audited(table, **finding.advice[0]))
        named = audited(table, stratum=table["score"] >= 0.1)
        assert "labels_biased" not in codes(named)
        assert named["precision"].value == pytest.approx(truths(table)["precision"])

    def test_filling_in_only_the_positives(self):
        table = audit()
        table["label"] = np.where(table["label"] == 1, 1, np.nan)
        assert "labels are positive" in message(audited(table), "labels_biased")

    def test_random_audits_are_left_alone(self):
        reports = (
            audited(audit(seed=seed), interval=False, metrics="recall") for seed in range(30)
        )
        assert not any("labels_biased" in codes(report) for report in reports)


def test_rows_with_no_partner_in_a_join_stay_in_the_pool():
    table = audit()
    labels = pl.DataFrame(table).select("id", "label").drop_nans()
    scores = {name: table[name] for name in ("id", "score")}
    for options in {}, {"unmatched": "drop"}:
        joined = audited(scores, join=labels, on="id", **options)
        assert joined["recall"] == audited(table)["recall"]
    stray = pl.concat([labels, pl.DataFrame({"id": [-5], "label": [1.0]})])
    with pytest.raises(br.InputError, match="'-5' is not in"):
        audited(scores, join=stray, on="id")


@pytest.mark.parametrize(
    "make", [lambda **o: audited(audit(), **o), lambda **o: of_sample(stratified(), **o)]
)
def test_slices_cover_their_own_truth(make):
    report = make(by="country", metrics=FIVE, prevalence=0.005, confidence=0.99)
    plain = br.evaluate(pool(), label="truth", score="score", by="country", prevalence=0.005)
    for country in "DE", "FR":
        key = {"slice": {"country": country}}
        for name, true in truths(pool(), among=pool()["country"] == country).items():
            assert covers(report.get(name, prevalence="sample", **key), true), name
        assert covers(
            report.get("precision", prevalence=0.005, **key), plain.get("precision", **key).value
        )


def test_a_slice_of_one_class_has_at_a_prevalence_what_all_its_labels_give():
    table = audit()
    table["country"] = np.where((table["truth"] == 0) & (table["id"] < 9000), "US", "DE")
    options = {"by": "country", "metrics": "accuracy", "prevalence": 0.005}
    key = {"prevalence": 0.005, "slice": {"country": "US"}}
    true = np.mean(table["score"][table["country"] == "US"] < 0.5)
    assert covers(audited(table, **options).get("accuracy", **key), true)


def test_a_slice_of_a_sample_is_its_weighted_rows():
    table = stratified()
    inside = table["country"] == "DE"
    y, s, w = (table[name][inside] for name in ("label", "score", "w"))
    recall = of_sample(table, by="country").get("recall", slice={"country": "DE"})
    assert recall.value == pytest.approx(sk.recall_score(y, s >= 0.5, sample_weight=w))


def test_a_slice_with_no_label_fails_a_gate_on_each():
    table = audit()
    table["country"] = np.where(
        np.isnan(table["label"]) & (table["id"] < 500), "US", table["country"]
    )
    report = audited(table, by="country", require_each="precision.low>0.1")
    assert [gate.slice["country"] for gate in report.gates if not gate.passed] == ["US"]


class TestTwoModels:
    def test_a_model_against_itself_is_identical(self):
        report = audited(audit() | {"again": pool()["score"]}, score=["score", "again"])
        assert (report["recall.delta"].low, report["roc_auc.delta"].high) == (0, 0)
        assert report.verdicts[0].code == "equivalent"

    def test_differences_cover_and_the_better_model_is_found(self):
        table = pool()
        is_suspect = np.maximum(table["score"], table["old"]) >= 0.5
        has_label = np.random.default_rng(0).random(40_000) < np.where(is_suspect, 0.8, 0.15)
        report = audited(with_labels(table, has_label), score=["old", "score"])
        before, after = truths(table, "old"), truths(table)
        for name in "precision", "recall", "roc_auc", "average_precision":
            assert covers(report[f"{name}.delta"], after[name] - before[name]), name
        assert (report.verdicts[0].code, report.verdicts[0].metric) == (
            "better",
            "average_precision",
        )
        assert covers(report["prevalence"], after["prevalence"])

    def test_a_model_that_did_not_choose_the_rows_may_alarm_in_any_stratum(self):
        """No sampled row of the lowest band alarms, though 1% of its 33,000 could."""
        table = stratified()
        nudged = table["score"] * np.random.default_rng(0).uniform(0.6, 1.4, 330)
        ours, other = (of_sample(table | {"score": s}) for s in (table["score"], nudged.clip(0, 1)))
        assert ours["precision"].low > 0.6 > 0.5 > other["precision"].low


def test_a_threshold_from_an_audit_holds_on_the_pool():
    table = audit(1, 0.2)
    report = br.threshold(table, label="label", score="score", audited=True, min_recall=0.7)
    alarms = table["score"] >= report["threshold"].value
    assert covers(report["recall.held_out"], alarms[table["truth"]].mean())
    assert covers(report["precision"], table["truth"][alarms].mean())
    assert "labels_biased" not in codes(report)
    by_segment = br.threshold(
        table, label="label", score="score", audited=True, min_recall=0.7, by="country"
    )
    assert by_segment["recall"].value == pytest.approx(0.7, abs=0.02)


def test_weights_that_are_no_counts_leave_the_pool_without_an_end():
    table = stratified()
    relative = of_sample(table | {"w": table["w"] / table["w"].max()})
    assert relative["recall"].value == pytest.approx(of_sample(table)["recall"].value)
    assert relative["precision"].low <= of_sample(table)["precision"].low
    assert relative.to_dict()["counts"]["pool"] is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"label": np.full(40_000, np.nan)}, "No row has a label"),
        ({"stratum": "id"}, "the limit is 1,000"),
        ({"engine": "chunked"}, "cannot do an audit"),
        ({"metrics": "judge_kappa"}, "a figure of a judge"),
        ({"judge_positive": 1}, "needs `judge`"),
        ({"join": {"id": [0]}, "unmatched": "negative"}, "may be of either class"),
    ],
)
def test_bad_input_names_its_cause(options, words):
    with pytest.raises(br.InputError, match=words):
        audited(audit(), **options)
