"""The server's page, in Chromium."""

import re
import time

import numpy as np
import pytest
from chromium import shown, slider
from playwright.sync_api import expect
from support import serving

import baserate as br

pytestmark = pytest.mark.xdist_group("chromium")

DAY = 86_400
REFRESH = {"timeout": 60_000}


def log(store, first, cells, days_ago=0.0, models=("m",), **options):
    """`cells` are the true and false alarms, the misses, and the rest."""
    ids = first + np.arange(sum(cells))
    at = time.time() - days_ago * DAY
    with br.Monitor(store, threshold=0.5, **options) as monitor:
        for model in models:
            monitor.log_predictions(ids, np.repeat([0.9, 0.8, 0.2, 0.1], cells), at, model=model)
        monitor.log_labels(ids, np.repeat([1, 0, 1, 0], cells), at)


def test_a_refresh_brings_new_figures_and_keeps_the_readers_place(visit, tmp_path):
    log(store := tmp_path / "m.db", 0, (80, 100, 20, 800), days_ago=3)
    with serving(store) as client:
        page = visit(str(client.base_url), viewport={"width": 900, "height": 400})
        feeds = page.locator("[data-freshness]")
        expect(feeds).to_contain_text("Stale: the newest prediction is 3d old")
        expect(page.locator("[data-status]")).not_to_contain_text("Live")
        slider(page, "prevalence").fill("0")
        (box := slider(page, "typed-prevalence")).fill("7.")
        before = shown(page)
        page.evaluate("scrollTo(0, 700)")
        top = page.locator("main").bounding_box()["y"]

        log(store, 1000, (20, 100, 80, 800))
        expect(page.locator("[data-show=recall]")).to_have_text("50%", **REFRESH)
        assert before["recall"] == "80%" and box.input_value() == "7."
        expect(box).to_be_focused()
        assert page.locator("main").bounding_box()["y"] == pytest.approx(top, abs=1)
        expect(feeds).not_to_contain_text("Stale")


@pytest.mark.parametrize("new_store", ["redis"], indirect=True)  # The others here are on SQLite.
def test_an_alert_leads_on_a_phone_and_stays_when_its_model_stops(visit, new_store):
    where = new_store()

    def log_days(model, days_ago, cells):
        for day in days_ago:
            first = 10_000 * day + 5000 * (model == "v2")
            log(first=first, cells=cells, days_ago=day, models=[model], **where)

    log_days("v1", range(20, -1, -1), (120, 80, 30, 770))
    log_days("v2", range(20, 8, -1), (120, 80, 30, 770))
    options = "--alert", "precision<0.5", "--namespace", where["namespace"]
    with serving(where["store"], *options) as client:
        phone = {"width": 390, "height": 660}
        page = visit(f"{client.base_url}/?last=24h", phone, timezone_id="Asia/Tokyo")
        status = page.locator("[data-status]")
        expect(status).to_have_text(re.compile(r"Live, as of [\d-]+ [\d:]+ UTC"))  # v2 is retired.
        expect(page.locator(".answer")).to_contain_text("60% of alarms are real (95% interval 53%")
        expect(page.locator("tr", has_text="precision").first).to_contain_text("0.600 [0.529")
        expect(page.locator("[data-show=interval]")).to_contain_text("95% interval 53%")
        chart = page.locator("figure").first
        expect(chart).to_be_in_viewport()
        page.locator("summary").click()
        (recall := page.locator("abbr", has_text="recall").first).focus()

        log_days("v2", range(8, 2, -1), (60, 140, 15, 785))
        feeds = page.locator("[data-freshness]")
        expect(feeds).to_contain_text(
            re.compile(r"v2 has made no prediction for 3(\.0)?d"), **REFRESH
        )
        expect(page).to_have_title(re.compile("^Alert fired: precision<0.5"))
        expect(status).not_to_contain_text("Live")
        expect(recall).to_be_focused()
        expect(page.locator("details")).to_have_attribute("open", "")

        page.evaluate("scrollTo(0, 0)")
        began = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 8 * DAY))
        expect(page.locator(".answer")).to_have_text(
            f"Alert for v2: precision has been 30% since {began}. Its limit is 50%."
        )
        lines = page.locator(".answer span").evaluate("(date) => date.getClientRects().length")
        assert lines == 1
        expect(chart).to_be_in_viewport(ratio=0.5)
        expect(chart).to_contain_text(f"Limit: precision<0.5Began {began}")
        page.emulate_media(media="print")
        expect(feeds.locator(".stale")).to_be_visible()

        assert "v2 has made no prediction" not in client.get("/?last=1h&model=v1").text


def test_a_reader_chooses_the_step_sees_whose_panels_are_and_is_told_of_a_bad_query(
    visit, tmp_path
):
    for day in range(8):
        log(store := tmp_path / "m.db", 1000 * day, (20, 180, 20, 780), 7 - day, ("v1", "v2"))
    with serving(store, "--alert", "precision<0.4") as client:
        page = visit(str(client.base_url))
        assert page.locator("li.failed").count() == 2
        for title in page.locator("figure h3").all_inner_texts():
            figure = page.locator("figure", has=page.get_by_text(title, exact=True))
            assert "v2" in figure.first.text_content() or "v1" in title, title
        page.get_by_role("link", name="By hour").click()
        expect(page.locator("[aria-current]")).to_have_text(["All time", "By hour"])

        page.goto(f"{client.base_url}/?last=<b>soon</b>")
        expect(page.locator("header")).to_contain_text("<b>soon</b>")
        page.get_by_role("link", name="Back to the report").click()
        expect(page.locator("[data-show=precision]")).to_have_text("10%")
        assert "soon" in client.get("/report?last=soon").json()["error"]

        gauges = client.get("/metrics").text
        assert 'baserate_alert_fired{alert="precision<0.4",model="v2"} 1.0' in gauges
        asked = client.get("/metrics", params={"alert": "recall<0.2"}).text
        assert 'baserate_alert_fired{alert="recall<0.2",model="v2"} 0.0' in asked
