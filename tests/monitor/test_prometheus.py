"""The manual's alerting rules and the server's gauges, as Prometheus's own promtool reads them."""

import json
import re
import subprocess

from conftest import ROOT, program

RULES = re.search("```yaml\n(.*?)```", (ROOT / "docs/alerts.md").read_text("utf-8"), re.S)[1]
TARGET = 'job="baserate", instance="a"'
ALERT = f'{TARGET}, model="v2", alert="precision<0.38"'
UP, FIRED = f"up{{{TARGET}}}", f"baserate_alert_fired{{{ALERT}}}"
THROUGH = f"baserate_alert_judged_through_seconds{{{ALERT}}}"
NEWEST = f"baserate_newest_prediction_seconds{{{TARGET}}}"

# A sample a minute. A failed scrape sets `up` to 0 and marks the gauges stale, here at minute 10.
STANDING = {UP: "1x99", FIRED: "1x99", THROUGH: "0x99", NEWEST: "0+60x99"}
ENDED = {FIRED: "1x9 stale", THROUGH: "0x9 stale", NEWEST: "0+60x9 stale"}
HANDED_OVER = {
    9: ["ModelRateMoved"],
    14: ["ModelRateMoved"],
    15: ["ModelRateMoved", "MonitorDown"],
    90: ["MonitorDown"],
}
# Each has its series, and all the rules that fire at some minutes.
CASES = {
    "healthy": (STANDING | {FIRED: "0x99"}, {0: [], 90: []}),
    "fires and clears": (
        STANDING | {FIRED: "0x9 1x9 0x79"},
        {9: [], 10: ["ModelRateMoved"], 20: []},
    ),
    "the monitor is down": (ENDED | {UP: "1x9 0x89"}, HANDED_OVER),
    "the target is gone": (ENDED | {UP: "1x9 stale"}, HANDED_OVER),
    "it runs with no alert": (ENDED | {UP: "1x99"}, HANDED_OVER),
    "one of two is down": (
        STANDING | {FIRED: "0x99", 'up{job="baserate", instance="b"}': "0x99"},
        {9: ["MonitorDown"]},
    ),
    "a short restart": (
        STANDING | {UP: "1x9 0 0 1x87", FIRED: "1x9 stale _ 1x87"},
        {minute: ["ModelRateMoved"] for minute in range(9, 18)},
    ),
    "labels stop": (STANDING | {FIRED: "0x99", THROUGH: "-1209600x99"}, {1: ["ModelNotJudged"]}),
    "the feed stops": (
        STANDING | {FIRED: "0x99", NEWEST: "0x99"},
        {60: [], 61: ["ModelFeedStopped"]},
    ),
}


def promtool(*arguments, stdin=None):
    command = [program("promtool"), *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def unit_test(name, series, firing):
    return {
        "name": name,
        "interval": "1m",
        "input_series": [{"series": key, "values": values} for key, values in series.items()],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": f"{minute}m",
                "exp_samples": [
                    {"labels": f'{{alertname="{rule}"}}', "value": 1} for rule in rules
                ],
            }
            for minute, rules in firing.items()
        ],
    }


def test_the_rules_of_the_manual_fire_when_they_should(tmp_path):
    (rules := tmp_path / "rules.yml").write_text(RULES)
    assert "4 rules found" in promtool("check", "rules", "--lint-fatal", rules)
    tests = [unit_test(name, *case) for name, case in CASES.items()]
    document = {"rule_files": [rules.name], "evaluation_interval": "1m", "tests": tests}
    (path := tmp_path / "tests.yml").write_text(json.dumps(document))  # JSON is YAML.
    assert "SUCCESS" in promtool("test", "rules", path)
