"""The Dockerfile and the Compose demo, as far as they can be run without a container engine."""

import json
import re
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from support import DEPLOY, DOCKERFILE, ROOT, Lab, aim_at, get, load, run


def test_versions_follow_the_crate() -> None:
    package = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
    assert f"/rust:{package['rust-version']}-" in DOCKERFILE
    assert load("helm/spillway/Chart.yaml")["appVersion"] == package["version"]
    assert load("envoy-gateway/values.yaml")["global"]["images"]["ratelimit"]["image"].endswith(package["version"])


def test_the_image_sets_nothing_but_where_grpc_and_http_listen() -> None:
    variables = re.findall(r"^ENV (.*)", DOCKERFILE, re.MULTILINE)
    assert variables == ["SPILLWAY_GRPC_ADDR=[::]:8081", "SPILLWAY_HTTP_ADDR=[::]:8080"]
    assert not re.search(r"^CMD", DOCKERFILE, re.MULTILINE)


def test_the_image_serves_with_no_arguments_from_the_variables_of_istios_sample(lab: Lab) -> None:
    (lab.folder / "ratelimit/config").mkdir(parents=True)
    (lab.folder / "ratelimit/config/config.yaml").write_text(
        "{domain: d, descriptors: [{key: PATH, rate_limit: {unit: year, requests_per_unit: 1}}]}"
    )
    runtime = {"RUNTIME_ROOT": str(lab.folder), "RUNTIME_SUBDIRECTORY": "ratelimit", "RUNTIME_WATCH_ROOT": "false"}
    redis = {"REDIS_SOCKET_TYPE": "tcp", "REDIS_URL": f"{lab.redis().host}:6379"}
    server = lab.container([], {**runtime, **redis, "LOG_LEVEL": "debug", "USE_STATSD": "false"})
    server.wait_for_metric("spillway_store_up 1")
    assert [server.allows("d", "PATH=/") for _ in range(2)] == [True, False]


def test_the_demo_loses_no_call_while_its_replicas_restart(lab: Lab) -> None:
    demo = json.loads(run("docker-compose", "--file", DEPLOY / "compose/compose.yaml", "config", "--format", "json"))
    assert all(Path(v["source"]).exists() for service in demo["services"].values() for v in service.get("volumes", []))
    service, redis = demo["services"]["spillway"], lab.redis()
    assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()
    (rules,) = service["volumes"]
    args = [
        a.replace(rules["target"], rules["source"]).replace("//redis:", f"//{redis.host}:") for a in service["command"]
    ]
    replicas = [lab.container(args) for _ in range(service["deploy"]["replicas"])]
    for replica in replicas:
        replica.wait_for_metric("spillway_store_up 1")
    bootstrap = load("compose/envoy.yaml")
    aim_at(bootstrap, *replicas)
    envoy = lab.envoy(bootstrap)
    assert [get(envoy.host, 10000)[0] for _ in range(6)] == [200] * 5 + [429]

    statuses: list[int] = []
    restarted = Event()

    def send() -> None:
        while len(statuses) < 50_000 and not restarted.wait(0.002):
            statuses.append(get(envoy.host, 10000)[0])

    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(send) for _ in range(4)]
        try:
            for old in replicas:
                old.stop(int(service["stop_grace_period"].removesuffix("s")))
                lab.container(args, host=old.host).wait_for_metric(r'spillway_requests_total{.*"denied"} [1-9]\d*')
        finally:
            restarted.set()
    for sender in senders:
        sender.result()
    assert set(statuses) <= {200, 429}, Counter(statuses)
