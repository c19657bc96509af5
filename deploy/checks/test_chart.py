"""The Helm chart: what it refuses, what a real API server makes of it, and its pod's command run for real."""

import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest
import yaml

from support import DEPLOY, Lab, Server, get, new_host, run, wait_until

CHART = DEPLOY / "helm/spillway"
RULES = """domain: d
descriptors:
  - {key: agent, value: 007, rate_limit: {rate: 1/day}}
  - {key: agent, value: no, rate_limit: {requests_per_unit: 50000000, unit: year}}
"""
PEERS = [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "istio-system"}}}]
EVERYTHING = {
    "image": {"repository": "spillway", "tag": "1.10", "pullSecrets": ["pull"]},
    "rules": "",
    "rulesConfigMap": "mine",
    "replicas": 3,
    "redis": {"url": "redis+cluster://a,b", "username": "007", "passwordSecret": {"name": "redis"}},
    "args": ["--shadow"],
    "env": [{"name": "SPILLWAY_LOG_FORMAT", "value": "json"}],
    "secrets": ["tls.example"],
    "networkPolicy": {"grpcFrom": PEERS, "httpFrom": PEERS},
    "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "podLabels": {"sidecar.istio.io/inject": "false"},
    "podAnnotations": {"prometheus.io/port": "8080"},
    "priorityClassName": "high",
    "nodeSelector": {"pool": "edge"},
    "tolerations": [{"operator": "Exists"}],
}
VARIANTS: list[Mapping[str, Any]] = [{}, {"state": {"enabled": True, "storageClass": "fast"}}, EVERYTHING]
# It accepts any fields, so it checks only a ServiceMonitor's metadata.
SERVICE_MONITOR_KIND = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""

pytestmark = pytest.mark.usefixtures("lab")


def helm(values: Mapping[str, Any], *command: str | Path) -> str:
    values = {"image": {"repository": "spillway"}, "rules": RULES, **values}
    return run("helm", *command, "--namespace=spillway", "--values=-", stdin=json.dumps(values))


def render(values: Mapping[str, Any], *flags: str) -> dict[str, Any]:
    return {each["kind"]: each for each in yaml.safe_load_all(helm(values, "template", "spillway", CHART, *flags))}


def project(mount: Path, files: Mapping[str, str]) -> None:
    """Writes or updates a ConfigMap's or Secret's files with the links that the kubelet uses."""
    version = mount / f"..{secrets.token_hex(4)}"
    version.mkdir(parents=True)
    for name, text in files.items():
        (version / name).write_text(text)
        if not (mount / name).is_symlink():
            (mount / name).symlink_to(f"..data/{name}")
    (mount / "..data_tmp").symlink_to(version.name)
    (mount / "..data_tmp").replace(mount / "..data")


def start_pod(lab: Lab, manifests: Mapping[str, Any], password: str = "") -> Server:
    """Runs the container with the lab's folder as its root, and follows its probes and Service to its ports."""
    pod = manifests["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    for mount in container["volumeMounts"]:
        (volume,) = (volume for volume in pod["volumes"] if volume["name"] == mount["name"])
        path = Path(f"{lab.folder}{mount['mountPath']}")
        path.mkdir(parents=True, exist_ok=True)
        if "configMap" in volume:
            project(path, manifests["ConfigMap"]["data"])
        if "secret" in volume:
            project(path, {item["path"]: password for item in volume["secret"]["items"]})
    env = {each["name"]: each["value"] for each in container["env"]}
    env |= {name: f"{lab.folder}{value}" for name, value in env.items() if value.startswith("/")}
    server = lab.container(container["args"], env)

    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for probe in (container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness")):
        assert get(server.host, ports[probe["port"]], probe["path"])[0] == 200
    service = {port["name"]: ports[port["targetPort"]] for port in manifests["Service"]["spec"]["ports"]}
    assert service == {"grpc": 8081, "http": 8080}
    return server


@pytest.mark.parametrize("values", VARIANTS)
def test_it_lints(values: Mapping[str, Any]) -> None:
    helm(values, "lint", "--strict", CHART)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"replicas": 2}, "multiplies every limit"),
        ({"rules": {"domain": "d"}}, "rules must be text"),
        ({"rules": ""}, "exactly one of rules"),
        ({"rulesConfigMap": "mine"}, "exactly one of rules"),
        ({"image": {}}, "set image.repository"),
        ({"redis": {"url": "redis://:secret@a"}}, "redis.passwordSecret"),
        ({"redis": {"url": "redis://a"}, "state": {"enabled": True}}, "Redis keeps them"),
        ({"replicaCount": 2}, "replicaCount"),
    ],
)
def test_it_refuses_values_that_would_do_harm(values: Mapping[str, Any], reason: str) -> None:
    with pytest.raises(RuntimeError, match=reason):
        render(values)


@pytest.mark.parametrize(
    "text", [RULES, f"---\n{RULES}---\n{RULES}\n\n", "\ufeff" + RULES.replace("\n", "\r\n"), "  # {{ é }}\t\n" + RULES]
)
def test_rules_reach_the_pod_as_typed(tmp_path: Path, text: str) -> None:
    (tmp_path / "rules.yaml").write_text(text)
    files = render({}, f"--set-file=rules={tmp_path}/rules.yaml")["ConfigMap"]["data"]
    assert files["rules.yaml"].rstrip("\n") == text.rstrip("\n")


def test_by_default_no_envoy_is_cut_off_and_no_node_drain_is_blocked() -> None:
    manifests = render({})
    grpc = manifests["NetworkPolicy"]["spec"]["ingress"][0]
    assert {"port": 8081} in grpc["ports"] and "from" not in grpc
    assert manifests["PodDisruptionBudget"]["spec"]["maxUnavailable"] == 1


def test_new_rules_reach_a_running_pod(lab: Lab) -> None:
    before, after = render({}), render({"rules": RULES.replace("1/day", "2/day")})
    assert before["Deployment"] == after["Deployment"]
    pod = start_pod(lab, before)
    assert [pod.allows("d", "agent=007") for _ in range(2)] == [True, False]
    assert [pod.allows("d", "agent=no", cost) for cost in (50_000_000, 1)] == [True, False]
    project(lab.folder / "etc/spillway/rules", after["ConfigMap"]["data"])
    pod.wait_for_metric('spillway_rule_reloads_total{result="success"} 1')
    assert [pod.allows("d", "agent=007") for _ in range(2)] == [True, False]


def test_replicas_share_a_redis_with_a_password_and_answer_while_they_drain(lab: Lab) -> None:
    redis = {"url": f"redis://{lab.redis('--requirepass', 'p@ss').host}", "passwordSecret": {"name": "redis"}}
    manifests = render({"replicas": 2, "redis": redis})
    old, new = (start_pod(lab, manifests, "p@ss\n") for _ in range(2))
    for pod in (old, new):
        pod.wait_for_metric("spillway_store_up 1")
    old.process.terminate()
    wait_until("it is not ready", lambda: get(old.host, 8080, "/healthcheck")[0] == 503)
    assert [pod.allows("d", "agent=007") for pod in (old, new)] == [True, False]
    old.stop(manifests["Deployment"]["spec"]["template"]["spec"]["terminationGracePeriodSeconds"])


def test_a_state_volume_carries_spending_to_the_next_pod(lab: Lab) -> None:
    manifests = render({"state": {"enabled": True}})
    assert manifests["Deployment"]["spec"]["strategy"] == {"type": "Recreate"}
    old = start_pod(lab, manifests)
    assert old.allows("d", "agent=007")
    old.stop()
    assert not start_pod(lab, manifests).allows("d", "agent=007")


def start_api_server(lab: Lab) -> None:
    host, token = new_host(), secrets.token_hex()
    etcd = f"http://{host}:2379"
    urls = [f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", f"--listen-peer-urls=http://{host}:2380"]
    lab.start(host, 2379, ["etcd", *urls])
    (lab.folder / "tokens").write_text(f"{token},admin,1,system:masters")
    run("openssl", "genrsa", "-out", lab.folder / "key")
    flags = f"""--etcd-servers={etcd} --bind-address={host} --advertise-address={host} --endpoint-reconciler-type=none
        --cert-dir=. --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24
        --service-account-issuer=checks --service-account-key-file=key --service-account-signing-key-file=key"""
    lab.start(host, 6443, ["kube-apiserver", *flags.split()])
    trust = f"--certificate-authority={lab.folder}/apiserver.crt"
    run("kubectl", "config", "set-cluster", "lab", f"--server=https://{host}:6443", trust)
    run("kubectl", "config", "set-credentials", "admin", f"--token={token}")
    run("kubectl", "config", "set-context", "lab", "--cluster=lab", "--user=admin")
    run("kubectl", "config", "use-context", "lab")
    run("kubectl", "wait", "--for=create", "namespace/default", "--timeout=90s")


def test_an_api_server_accepts_it_under_the_restricted_pod_standard_and_upgrades_it(lab: Lab) -> None:
    start_api_server(lab)
    run("kubectl", "create", "namespace", "spillway")
    run("kubectl", "label", "namespace", "spillway", "pod-security.kubernetes.io/warn=restricted")
    run("kubectl", "apply", "--filename=-", stdin=SERVICE_MONITOR_KIND)
    run("kubectl", "wait", "--for=condition=established", "crd", "--all")
    for values in VARIANTS:
        helm(values, "upgrade", "--install", "spillway", CHART)
        strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
        manifests = helm(values, "template", "fresh", CHART)
        run("kubectl", "create", *strictly, "--filename=-", stdin=manifests)
    assert run("kubectl", "get", "--namespace=spillway", "deploy/spillway", "-o=jsonpath={.spec.replicas}") == "3"
