"""Runs the programs that the files in deploy/ are written for.

Each stands in for a container by taking a loopback address of its own, so ports stay as the files give them.
"""

import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from typing import Any

import yaml

DEPLOY = Path(__file__).resolve().parent.parent
ROOT = DEPLOY.parent
BINARY = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "debug/spillway"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
NO_VARIABLES: Mapping[str, str] = {}

_hosts = count(1)


def new_host() -> str:
    return f"127.{1 + os.getpid() % 250}.{os.getpid() // 250 % 250}.{next(_hosts)}"


def load(path: str) -> Any:
    return yaml.safe_load((DEPLOY / path).read_text())


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120, check=False)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.2)


def listens(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def get(host: str, port: int, path: str = "/", headers: Mapping[str, str] | None = None) -> tuple[int, str]:
    connection = HTTPConnection(host, port, timeout=20)
    try:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


@dataclass
class Server:
    host: str
    process: subprocess.Popen[bytes]

    def stop(self, grace: float = 30) -> None:
        self.process.terminate()
        assert self.process.wait(grace) == 0

    def allows(self, domain: str, descriptor: str, cost: int = 1) -> bool:
        ask = [str(BINARY), "ask", f"--grpc-addr={self.host}:8081", f"--cost={cost}", domain, descriptor]
        return {0: True, 1: False}[subprocess.run(ask, check=False).returncode]

    def metrics(self) -> str:
        return get(self.host, 8080, "/metrics")[1]

    def wait_for_metric(self, pattern: str) -> None:
        wait_until(pattern, lambda: re.search(f"^{pattern}$", self.metrics(), re.MULTILINE))


class Lab:
    """The processes of one test, whose output pytest shows if it fails."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: list[subprocess.Popen[bytes]] = []

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

    def start(
        self, host: str, port: int, command: Sequence[str | Path], env: Mapping[str, str] = NO_VARIABLES
    ) -> Server:
        process = subprocess.Popen(command, cwd=self.folder, env={"PATH": os.environ["PATH"], **env})
        self.processes.append(process)
        wait_until(f"{command[0]} listens", lambda: process.poll() is not None or listens(host, port))
        assert process.poll() is None, f"{command[0]} exited"
        return Server(host, process)

    def redis(self, *flags: str) -> Server:
        host = new_host()
        return self.start(host, 6379, ["redis-server", "--bind", host, "--save", "", *flags])

    def container(self, args: Sequence[str], env: Mapping[str, str] = NO_VARIABLES, host: str = "") -> Server:
        """The binary with the image's variables, listening on one address in place of all."""
        host = host or new_host()
        image = dict(re.findall(r"^ENV (\w+)=(\S+)$", DOCKERFILE, re.MULTILINE))
        image = {name: value.replace("[::]", host) for name, value in image.items()}
        own = {"SPILLWAY_ADMIN_ADDR": f"{host}:6070", "SPILLWAY_THREADS": "1"}
        return self.start(host, 8080, [BINARY, *args], {**image, **own, **env})

    def envoy(self, bootstrap: Any) -> Server:
        """With a timeout that a busy machine cannot trip, and failures that show as 500s."""
        host = new_host()
        run("envoy", "--mode", "validate", "--config-yaml", json.dumps(bootstrap))
        edge, service = bootstrap["static_resources"]["listeners"]
        stand_in = bootstrap["static_resources"]["clusters"][0]["load_assignment"]["endpoints"][0]["lb_endpoints"][0]
        for place in (edge, service, stand_in["endpoint"]):
            place["address"]["socket_address"]["address"] = host
        connection_manager(bootstrap)["http_filters"][0]["typed_config"].update(timeout="10s", failure_mode_deny=True)
        flags = ["--concurrency", "1", "--disable-hot-restart", "--log-level", "warn"]
        return self.start(host, 10000, ["envoy", *flags, "--config-yaml", json.dumps(bootstrap)])


def connection_manager(bootstrap: Any) -> Any:
    return bootstrap["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]


def aim_at(bootstrap: Any, *servers: Server) -> Any:
    """Gives the bootstrap's Spillway cluster these replicas, and returns the cluster."""
    cluster = bootstrap["static_resources"]["clusters"][1]
    locality = cluster["load_assignment"]["endpoints"][0]
    written = locality["lb_endpoints"][0]["endpoint"]["address"]["socket_address"]
    addresses = [{"socket_address": {**written, "address": server.host}} for server in servers]
    locality["lb_endpoints"] = [{"endpoint": {"address": address}} for address in addresses]
    return cluster
