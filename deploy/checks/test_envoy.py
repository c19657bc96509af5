"""The plain bootstrap and Istio's patches, in a real Envoy."""

import json
import re

import pytest

from support import DEPLOY, Lab, aim_at, connection_manager, get, load, run

RULES = """
domain: edge
descriptors: [{key: remote_address, rate_limit: {rate: 3/day}}, {key: api_key, rate_limit: {rate: 1/day}}]
---
domain: my-service
descriptors: [{key: scope, value: all, rate_limit: {rate: 3/day}}, {key: api_key, rate_limit: {rate: 1/day}}]
"""


def test_the_plain_bootstrap_is_valid() -> None:
    run("envoy", "--mode", "validate", "--config-path", DEPLOY / "envoy/envoy.yaml")


def test_every_file_retries_as_the_plain_bootstrap_does() -> None:
    files = ["envoy/envoy.yaml", "compose/envoy.yaml", "istio/gateway.yaml", "istio/sidecar.yaml"]
    (policies,) = {tuple(re.findall(r'"retry_policy": .*?}', json.dumps(load(file)))) for file in files}
    assert len(policies) == 1


@pytest.mark.parametrize("place", ["gateway", "sidecar"])
def test_istios_patches_limit_requests_whatever_address_they_claim(lab: Lab, place: str) -> None:
    (lab.folder / "rules.yaml").write_text(RULES)
    bootstrap = load("envoy/envoy.yaml")
    cluster = aim_at(bootstrap, lab.container(["serve", "--rules", "rules.yaml"]))
    # As Istio names the chart's Service, and sets up each kind of listener.
    cluster["name"] = "outbound|8081||spillway.spillway.svc.cluster.local"
    manager = connection_manager(bootstrap)
    manager["use_remote_address"] = place == "gateway"
    del manager["http_filters"][0]

    http_filter, virtual_host = load(f"istio/{place}.yaml")["spec"]["configPatches"]
    assert (http_filter["applyTo"], http_filter["patch"]["operation"]) == ("HTTP_FILTER", "INSERT_BEFORE")
    assert (virtual_host["applyTo"], virtual_host["patch"]["operation"]) == ("VIRTUAL_HOST", "MERGE")
    before = http_filter["match"]["listener"]["filterChain"]["filter"]["subFilter"]["name"]
    filters = manager["http_filters"]
    filters.insert([each["name"] for each in filters].index(before), http_filter["patch"]["value"])
    manager["route_config"]["virtual_hosts"][0].update(virtual_host["patch"]["value"])

    envoy = lab.envoy(bootstrap)
    requests = [{"x-api-key": key, "x-forwarded-for": f"192.0.2.{n}"} for n, key in enumerate("aabcd")]
    assert [get(envoy.host, 10000, headers=headers)[0] for headers in requests] == [200, 429, 200, 200, 429]
