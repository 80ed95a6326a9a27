"""The page, in real Chromium."""

import re
from decimal import Decimal

import httpx
import numpy as np
import pytest
from chromium import PHONE, cut_off, in_first_screen, shown, slider
from gallery import MAKERS, report_of, rows
from playwright.sync_api import expect
from support import serving, simulated

import baserate as br
from baserate.report.names import as_asked
from baserate.text import amount, percent

pytestmark = pytest.mark.xdist_group("chromium")

HOSTILE = ["</script><img src=x onerror=alert(1)>", "'\"><script>alert(2)</script>{{7*7}}$x$"]


# What a reader came for, beside the answer.
WANTED = {
    "runs": ".queries tbody tr:nth-child(5)",
    "models of classes": "[aria-label='accuracy by slice']",
    "leaderboard": "[aria-label='Leaderboard']",
    "monitor without labels": "[aria-label='The alert, day by day']",
    "clicks of two": "[aria-label='What the curve decides']",
    "project": "[name=typed-prevalence]",
}
NUMBER = r"([-+]?[\d,]*\.?\d+%?)"
LIMITS = rf"interval {NUMBER} to {NUMBER}"


def reads_as(texts, values):
    """Whether each text is its value, rounded."""
    for text, value in zip(texts, values, strict=True):
        number = Decimal(text.replace(",", "").removesuffix("%")).scaleb(-2 * text.endswith("%"))
        if not abs(float(number) - value) <= 0.5001 * 10.0 ** number.as_tuple().exponent:
            return False
    return True


def assert_agrees_with_itself(page, report):
    """The answer and the untouched sliders quote the report's estimates, as its tables show them."""
    answer = " ".join(page.locator("header > p").all_text_contents())
    texts = shown(page)
    tables = " ".join(page.locator("td").all_text_contents())
    cells = re.findall(rf"{NUMBER} \[?{NUMBER}(?:,| to) {NUMBER}", tables)
    held = [row for rows in report._results.by_suffix.values() for row in rows]
    held = [(row.value, row.low, row.high) for row in held if row.low is not None]
    for limits in re.findall(LIMITS, f"{answer} {texts.get('interval')}"):
        sources = [figures for figures in held if reads_as(limits, figures[1:])]
        assert sources, limits
        is_shown = [any(reads_as(cell, figures) for cell in cells) for figures in sources]
        is_absent = [not any(reads_as(cell[:1], each[:1]) for cell in cells) for each in sources]
        assert any(is_shown) or any(is_absent), limits
    quoted = re.findall(
        r"((?:at least )?[\d.]+%) of alarms (?:are|to be) real(?: \((.*?)\))?", answer
    )
    if texts and quoted:
        assert {(texts["precision"], texts["interval"]), (texts["precision"], "")} & {*quoted}
    if texts and (caught := re.findall(r"([\d.]+%) of (?:positives|those) (?:are|to be)", answer)):
        assert texts["recall"] in caught or "labelled rows" in page.inner_text(".caveat")
    if texts and (real := re.search(r"screened: ([\d,.]+) real", answer)) and "pool" not in answer:
        assert texts["real"] == real[1]


@pytest.mark.parametrize("kind", MAKERS)
def test_every_kind_of_report_is_one_small_page_that_fits_a_phone(visit, kind, tmp_path):
    report = report_of(kind)
    page = visit(report, viewport={"width": 360, "height": 740})
    assert (tmp_path / "0.html").stat().st_size < 200_000
    answer = report.to_dict()["summary"][kind == "monitor"]  # That one opens with its window.
    assert page.locator(".answer").inner_text() == as_asked(answer, report._results)
    assert page.locator("svg").count() and page.locator("footer pre").inner_text().endswith(")")
    assert not cut_off(page)
    assert not page.locator("thead th:first-child").filter(visible=False).count()  # Such as "UTC".
    assert all(in_first_screen(page, each) for each in (".answer", WANTED.get(kind, ".contents")))
    assert page.evaluate("[...document.links].every((link) => document.querySelector(link.hash))")
    assert_agrees_with_itself(page, report)
    if kind == "segments":  # Its chart has 30%, under an answer of 29%.
        assert "before allowing for luck" in page.locator("header h2").inner_text()
    if report.to_dict()["conventions"].get("audited"):  # Its figures are estimates for the pool.
        figures = " ".join(page.locator("figure, .explorer, table").all_text_contents())
        assert not re.search(r"(?i)\bsample\b", figures)
    order = ["What to know", "Pictures", "Figures", "How this was made"]
    headings = [heading for heading in page.locator("h2").all_inner_texts() if heading in order]
    assert headings == sorted(headings, key=order.index) and headings[-1] == order[-1]
    text = " ".join(page.locator("main").inner_text().split())
    assert all(" ".join(finding.message.split()) in text for finding in report.findings)


def test_its_size_does_not_grow_with_the_rows():
    assert (
        len(br.evaluate(simulated(100_000, 900_000), prevalence="0.1%").to_text("html")) < 200_000
    )


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("field", {"score": "new"}),
        ("weights", {"score": "new", "weight": "weight"}),
        ("models", {"score": "old"}),
    ],
)
def test_the_sliders_give_the_librarys_figures(visit, kind, options):
    page, rng = visit(report_of(kind)), np.random.default_rng(0)
    if kind == "models":
        page.select_option("select", "old")
    for _ in range(8):
        for name in "prevalence", "threshold":
            slider(page, name).fill(str(rng.integers(int(slider(page, name).get_attribute("max")))))
        texts = shown(page)
        if "sample" in texts["rateRemark"]:
            continue
        report = br.evaluate(
            rows(),
            prevalence=texts["prevalence"] + "%",
            threshold=texts["threshold"],
            metrics=["precision", "recall", "real_alarms", "false_alarms", "misses"],
            **options,
        )
        precision = report["precision"]
        if precision.value == 1:
            assert texts["precision"] == f"at least {percent(precision.low)}"
            continue
        assert texts["precision"] == percent(precision.value)
        assert texts["interval"].endswith(f" {percent(precision.low)} to {percent(precision.high)}")
        assert texts["recall"] == percent(report["recall"].value)
        assert [texts[name] for name in ("real", "false", "missed")] == [
            amount(report[name].value) for name in ("real_alarms", "false_alarms", "misses")
        ]
        assert page.locator(".alarms i").count() == 100
        assert page.locator(".alarms i.real").count() == round(100 * precision.value)


def test_the_sliders_move_by_mouse_and_keyboard_and_reset(visit):
    page = visit(report_of("field"))
    start = shown(page)
    assert start["precision"] == percent(report_of("field")["precision"].value)
    page.get_by_label("Positives are", exact=False).first.focus()
    page.keyboard.press("Tab")
    expect(slider(page, "prevalence")).to_be_focused()
    page.keyboard.press("ArrowRight")
    assert shown(page)["prevalence"] == "1.2" and shown(page)["real"] != start["real"]
    assert slider(page, "prevalence").get_attribute("aria-valuetext") == "1.2%"
    slider(page, "threshold").drag_to(slider(page, "threshold"), target_position={"x": 2, "y": 9})
    assert shown(page)["recall"] == "100%"
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert shown(page) == start


def test_a_reader_types_a_prevalence_and_a_threshold_in_the_first_screen(visit):
    page = visit(report_of("field"), viewport=PHONE)
    assert in_first_screen(page, ".assumption") and in_first_screen(page, "[aria-live]")
    rate_box, cut_box = slider(page, "typed-prevalence"), slider(page, "typed-threshold")
    rate_box.fill("7")
    cut_box.fill("0.8")
    alarms, label = rows()["new"] >= 0.8, rows()["label"]
    real, false = 0.07 * alarms[label].mean(), 0.93 * alarms[~label].mean()
    texts = shown(page)
    assert (texts["precision"], texts["real"]) == (
        percent(real / (real + false)),
        amount(real * 1e5),
    )
    assert texts["cutRemark"] == ""

    rate_box.fill("700")
    assert shown(page)["real"] == texts["real"] and page.locator(".hint").first.is_visible()
    rate_box.fill("0.01%")
    cut_box.fill("0.123456")
    assert "the nearest that this page holds" in shown(page)["cutRemark"]
    assert shown(page)["realIn100"] == "fewer than 1"

    # Where the script has no false alarm, it says what the report of that threshold says.
    rate_box.fill("1")
    cut_box.fill("0.99")
    report = br.evaluate(rows(), score="new", threshold=0.99, prevalence="1%")
    least = report["precision"].low
    assert shown(page)["precision"] == f"at least {percent(least)}"
    assert shown(page)["realIn100"] == f"at least {percent(least)[:-1]}"
    own = visit(report)
    assert shown(page) == shown(own)
    assert_agrees_with_itself(own, report)


def test_sliders_claim_nothing_of_a_field_that_the_answer_does_not(visit):
    page = visit(report_of("no labels"))
    start = shown(page)
    slider(page, "typed-prevalence").fill("7")
    slider(page, "typed-prevalence").fill(start["prevalence"])
    assert shown(page) == start and start["interval"]
    slider(page, "typed-threshold").fill("0.8")
    assert shown(page)["interval"] == ""
    assert "unknown of the field" in page.locator("figcaption", has_text="The band").inner_text()
    moved = br.evaluate(rows(), score="new", field={"new": 0.25 + 0.6 * rows()["new"] ** 0.5})
    assert "rule out same_classes" in " ".join(moved.to_dict()["summary"])
    assert "data-explorer=" not in moved.to_text("html")


@pytest.mark.parametrize("kind", ["field", "plain", "threshold", "project"])
def test_it_reads_the_same_without_javascript(visit, kind):
    with_script, without = visit(report_of(kind)), visit(report_of(kind), java_script_enabled=False)
    assert shown(without) == shown(with_script)
    assert (
        not slider(without, "prevalence").is_visible() and without.locator("svg").first.is_visible()
    )


def contrast(page, selector, part):
    def luminance(selector, name):
        colour = page.locator(selector).first.evaluate(f"(own) => getComputedStyle(own).{name}")
        levels = np.array(re.findall(r"\d+", colour)[:3], float) / 255
        return ((levels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    return luminance(selector, part) / luminance(".baserate", "backgroundColor")


def test_dark_mode_is_legible_and_prints_dark_on_white(visit):
    page = visit(report_of("field"), color_scheme="dark")
    parts = ("p", "color"), ("figcaption", "color"), ("svg text", "fill")
    assert all(contrast(page, *part) > 4.5 for part in parts)
    page.emulate_media(media="print")
    assert all(contrast(page, *part) < 1 / 4.5 for part in parts)
    assert not slider(page, "prevalence").is_visible()
    assert 2 <= len(re.findall(rb"/Type /Page\b", page.pdf())) <= 8


def test_users_text_stays_text(visit):
    table = rows()
    report = br.evaluate(
        label=np.where(table["label"], *HOSTILE),
        positive=HOSTILE[0],
        score=dict(zip(HOSTILE, (table["old"], table["new"]), strict=True)),
        by={HOSTILE[1]: np.where(table["id"] % 2, *HOSTILE)},
    )
    page = visit(report)
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert page.locator("option").all_inner_texts() == HOSTILE
    page.select_option("select", index=0)
    assert shown(page)["model"] == HOSTILE[0] and not page.locator("img").count()


def test_two_reports_in_a_notebook_keep_apart(browser):
    page = browser.new_page()
    cells = "".join(report_of(kind)._repr_html_() for kind in ("field", "project"))
    page.set_content(f"<h1 id=own>Notebook</h1>{cells}")
    first, second = page.locator("[data-show=precision]").all_inner_texts()
    slider(page, "prevalence").first.fill("0")
    after = page.locator("[data-show=precision]").all_inner_texts()
    assert after[0] != first and after[1] == second
    assert page.locator("#own").evaluate("(own) => getComputedStyle(own).fontSize") == "32px"
    page.close()


def test_the_command_and_call_are_shown_without_rows_or_passwords(cli, own_redis, tmp_path):
    cli("monitor", "ingest", own_redis.url, stdin=b'{"id": 1, "score": 0.9, "label": 1}')
    assert cli("monitor", "show", own_redis.url, "-o", tmp_path / "r.html").code == 0
    text = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "baserate monitor show redis://127.0.0.1" in text and "s3cret" not in text
    text = br.evaluate(label=[1, 0], score=[0.9, 0.1], prevalence=[0.1]).to_text("html")
    assert "evaluate(label=&lt;list&gt;, score=&lt;list&gt;, prevalence=[0.1])" in text


def test_the_servers_page_follows_the_store_and_says_when_it_cannot(visit, tmp_path):
    with serving(tmp_path / "m.db", BASERATE_TOKEN="a-long-token") as client:
        as_browser = httpx.BasicAuth("anyone", "a-long-token")
        assert client.get("/").status_code == 401
        assert client.post("/labels", json=[], auth=as_browser).status_code == 401
        client.headers["Authorization"] = "Bearer a-long-token"
        login = {"username": "anyone", "password": "a-long-token"}
        page = visit(str(client.base_url), http_credentials=login)
        client.post("/predictions", json={"ids": [1, 2, 3, 4], "scores": [0.9, 0.8, 0.7, 0.1]})
        client.post("/labels", json={"ids": [1, 2, 3, 4], "labels": [1, 0, 0, 0]})
        expect(page.locator("[data-show=precision]")).to_have_text("33%", timeout=60_000)
        slider(page, "prevalence").fill("0")
        assert shown(page)["precision"] != "33%"
    expect(page.locator("[data-status]")).to_contain_text("Not live", timeout=60_000)


def test_the_words_of_the_answer_are_explained_beneath_it(visit):
    def terms(kind):
        return {
            term[:-1] for term in visit(report_of(kind)).locator(".terms b").all_text_contents()
        }

    assert terms("field") == {"precision", "AUC", "alarm", "prevalence", "interval"}
    assert terms("runs") == {"ndcg@10", "interval", "p"}


def test_sliders_that_start_at_no_answer_say_so(visit):
    report = br.threshold(rows(), score="new", prevalence=1e-3, min_precision=0.5, guarantee=0.95)
    page = visit(report)
    assert float(shown(page)["threshold"]) == report["plain_threshold"].value
    assert "with no guarantee" in page.locator(".caveat").inner_text()
    published = br.cascade(tpr=[0.9, 0.8], fpr=[0.1, 0.05], prevalence=0.01)
    assert "independently" in visit(published).locator(".caveat").inner_text()
    assert not visit(report_of("field")).locator(".caveat").count()


def test_each_model_of_a_monitor_has_a_headline_and_the_latest_leads(visit):
    with br.Monitor() as monitor:
        for model, scores in ("v10", [0.9, 0.1]), ("v9", [0.9, 0.8]):
            monitor.log_predictions([1, 2], scores, model=model)
        monitor.log_labels([1, 2], [1, 0])
        page = visit(monitor.report())
    assert page.locator(".answer").count() == 2 and shown(page)["model"] == "v10"
