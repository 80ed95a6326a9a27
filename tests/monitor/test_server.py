"""The real server, on loopback."""

import re
import socket
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import serving
from test_prometheus import RULES, promtool

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server") / "m.db") as client:
        name = 'v"1\n'
        client.post(
            "/predictions", json={"ids": [1, 2, 3], "scores": [0.9, 0.8, 0.1], "model": name + "x"}
        ).raise_for_status()
        assert client.post(
            "/labels", json=[{"id": "1", "label": True}, {"id": 2, "label": 0}]
        ).json() == {"accepted": 2}
        # An alert judges only whole days, so one model has an earlier day.
        earlier = {"id": 4, "score": 0.9, "model": "old", "time": time.time() - 3 * 86_400}
        client.post("/predictions", json=earlier).raise_for_status()
        yield client


def test_it_listens_on_loopback_and_reports(client):
    assert client.base_url.host == "127.0.0.1" and client.get("/health").json() == {"status": "ok"}
    report = client.get(
        "/report",
        params={
            "last": "24h",
            "metrics": "precision",
            "prevalence": "10%",
            "require": "precision>0.2",
        },
    ).json()
    assert [row["value"] for row in report["metrics"]] == pytest.approx([0.5, 0.1]) and not report[
        "passed"
    ]
    assert set(client.get("/openapi.json").json()["paths"]) >= {
        "/predictions",
        "/labels",
        "/report",
        "/metrics",
        "/health",
    }


def test_prometheus_can_read_the_metrics(client):
    samples = [
        sample
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    ]
    found = {
        sample.name: sample.value
        for sample in samples
        if sample.labels == {"model": 'v"1\nx', "window": "all"}
    }
    assert (
        found["baserate_precision"],
        found["baserate_pending"],
        found["baserate_roc_auc_bound_low"],
    ) == (0.5, 1, 1)
    assert found["baserate_alarm_rate"] == pytest.approx(2 / 3)


def test_promtool_accepts_the_gauges_and_they_hold_those_of_the_manuals_rules(client):
    gauges = client.get("/metrics?alert=precision<0.2&alert=alarm_rate>0.5").text
    assert promtool("check", "metrics", stdin=gauges) == ""
    assert set(re.findall(r"baserate_\w+", RULES)) <= set(re.findall(r"^\w+", gauges, re.M))


GOOD = {"id": "new", "score": 0.5}


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"json": [GOOD, {"id": "b", "score": "high"}]}, 400, "At index 1"),
        ({"json": [GOOD, {"id": "b" * 257, "score": 1}]}, 400, "limit is 256"),
        ({"json": [GOOD, GOOD | {"time": "2999-01-01"}]}, 400, "ahead of the clock"),
        ({"json": [GOOD | {"model": f"m{number}"} for number in range(100)]}, 400, "100 models"),
        ({"json": {"ids": [1, 2], "scores": [0.5]}}, 400, "as long as"),
        ({"json": {"ids": [1], "scores": [0.5], "time": 0}}, 400, "no field 'time'"),
        ({"json": [GOOD] * 10_001}, 413, "limit is 10,000"),
        ({"content": b'[{"id": 1, "score": NaN}]', "headers": JSON}, 400, "not a number"),
        ({"content": b"[" * 100_000, "headers": JSON}, 400, "not JSON"),
        ({"content": iter([b" " * 2**20] * 5), "headers": JSON}, 413, "4 MiB"),
        ({"content": b"id=1"}, 415, "Content-Type"),
        ({"json": [GOOD], "headers": {"Host": "example.invalid"}}, 403, "loopback name"),
    ],
)
def test_a_bad_batch_is_refused_and_changes_nothing(client, request_, status, cause):
    before = client.get("/report").json()
    response = client.post("/predictions", **request_)
    assert response.status_code == status and cause in response.json()["error"]
    assert client.get("/report").json() == before


def test_a_large_body_is_refused_before_it_is_sent(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port), 10) as line:
        line.sendall(
            b"POST /labels HTTP/1.1\r\nHost: localhost\r\n"
            b"Content-Type: application/json\r\nContent-Length: 9999999999\r\n\r\n"
        )
        assert line.recv(100).startswith(b"HTTP/1.1 413")


def test_every_route_refuses_a_parameter_that_it_does_not_take(client):
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method in operations:
            response = client.request(method, f"{path}?lats=1h", json=[GOOD])
            assert response.status_code == 400 and "'lats'" in response.json()["error"], path
    assert client.get("/report").json()["counts"]["predictions"] == 4


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("/report?last=soon", "'soon'"),
        ("/report?fail_on=", "names no finding"),
        ("/report?last=1h&last=2h", "takes one value"),
        ("/metrics?prevalence=1%25", "It takes 'alert', 'false_alerts'."),
        ("/metrics?alerts=precision<0.2", "Did you mean 'alert'?"),
        ("/metrics?false_alerts=1%25", "without an 'alert'"),
        ("/metrics?alert=precision<0.2&false_alerts=", "must be a rate"),
    ],
)
def test_a_query_that_can_have_no_effect_is_refused(client, address, cause):
    response = client.get(address)
    assert response.status_code == 400 and cause in response.json()["error"]


def test_any_other_address_needs_a_token(cli, tmp_path):
    done = cli("monitor", "serve", tmp_path / "m.db", "--host", "0.0.0.0")
    assert done.code == 2 and "BASERATE_TOKEN" in done.err and not (tmp_path / "m.db").exists()


def test_a_token_guards_it_and_it_recovers_with_its_store(own_redis):
    with serving(own_redis.url, BASERATE_TOKEN="a-long-token") as client:
        for header in {}, {"Authorization": "Bearer a-long-toke"}:
            assert client.post("/predictions", json=[GOOD], headers=header).status_code == 401
            assert client.get("/metrics", headers=header).status_code == 401
        assert client.get("/health").status_code == 200
        client.headers["Authorization"] = "Bearer a-long-token"
        own_redis.kill()
        down = [
            client.post("/predictions", json=[GOOD]),
            *map(client.get, ("/report", "/metrics", "/health")),
        ]
        assert all(
            response.status_code == 503 and "s3cret" not in response.text for response in down
        )
        own_redis.start()
        assert client.post("/predictions", json=GOOD).status_code == 200
        assert client.get("/report").json()["counts"]["pending"] == 1
