"""The alerts, the dashboard and the metrics reference, against promtool and a real Prometheus."""

import json
import re
from secrets import token_hex
from typing import Any
from urllib.parse import urlencode

from support import DEPLOY, ROOT, Lab, Server, get, load, new_host, run, wait_until

ALERTS = load("prometheus/alerts.yaml")["groups"][0]["rules"]
OPERATIONS = (ROOT / "docs/operations.md").read_text()
RULES = """domain: d
descriptors:
  - {key: user, rate_limit: {rate: 1/day}}
  - {key: trial, shadow_mode: true, rate_limit: {rate: 1/day}}
"""


def metric_names(text: str) -> set[str]:
    return {re.sub("_(bucket|count|sum)$", "", name) for name in re.findall(r"\bspillway_\w+", text)}


def start_servers(lab: Lab) -> list[Server]:
    """One with Redis, and one with a state file."""
    (lab.folder / "rules.yaml").write_text(RULES)
    stores = [f"--redis={lab.redis().host}:6379", "--state-file=buckets"]
    servers = [lab.container(["serve", "--rules=rules.yaml", store]) for store in stores]
    servers[0].wait_for_metric("spillway_store_up 1")
    return servers


def test_each_alert_fires_when_it_should_and_is_explained() -> None:
    run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    run("promtool", "test", "rules", DEPLOY / "checks/alerts.yaml")
    cases = [case for test in load("checks/alerts.yaml")["tests"] for case in test["alert_rule_test"]]
    names = {alert["alert"] for alert in ALERTS}
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == names
    assert set(re.findall(r"^### (Spillway\w+)", OPERATIONS, re.MULTILINE)) == names


def test_metrics_are_well_formed_and_are_those_that_the_alerts_and_docs_name(lab: Lab) -> None:
    exported: set[str] = set()
    nobody = f"http://{new_host()}:1"
    for server in [*start_servers(lab), lab.container(["serve", f"--xds-server={nobody}", f"--trace-server={nobody}"])]:
        assert server.allows("d", "user=a")
        run("promtool", "check", "metrics", stdin=server.metrics())
        exported |= metric_names(server.metrics())
    assert metric_names(json.dumps([alert["expr"].split() for alert in ALERTS])) <= exported
    assert metric_names(OPERATIONS + (ROOT / "docs/redis.md").read_text()) == exported


def test_every_dashboard_query_finds_data(lab: Lab) -> None:
    servers, host, config = start_servers(lab), new_host(), load("prometheus/prometheus.yml")
    (job,) = config["scrape_configs"]
    port = job.pop("dns_sd_configs")[0]["port"]
    job["static_configs"] = [{"targets": [f"{each.host}:{port}" for each in servers], "labels": {"namespace": "n"}}]
    config["global"]["scrape_interval"] = "1s"
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    (lab.folder / "prometheus.yml").write_text(json.dumps(config))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={host}:9090"]
    lab.start(host, 9090, ["prometheus", *flags])
    wait_until("Prometheus is ready", lambda: get(host, 9090, "/-/ready")[0] == 200)

    def query(expression: str) -> list[Any]:
        expression = re.sub(r"\$(namespace|job|domain)", ".*", expression).replace("$__rate_interval", "1m")
        status, body = get(host, 9090, "/api/v1/query?" + urlencode({"query": expression}))
        assert status == 200, body
        return [series for series in json.loads(body)["data"]["result"] if series["value"][1] != "NaN"]

    def traffic_is_scraped() -> bool:
        for server in servers:
            for descriptor in [f"{key}={token_hex()}" for key in ("user", "trial")] * 2:
                server.allows("d", descriptor)
        return len(query("count_over_time(spillway_build_info[1m]) > 3")) == len(servers)

    wait_until("traffic is scraped", traffic_is_scraped)
    dashboard = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
    expressions = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    variables = [each["query"] for each in dashboard["templating"]["list"] if each["type"] == "query"]
    assert expressions and [expression for expression in expressions if not query(expression)] == []
    for variable in variables:
        selector, label = variable.removeprefix("label_values(").removesuffix(")").rsplit(", ", 1)
        assert label in query(selector)[0]["metric"]
