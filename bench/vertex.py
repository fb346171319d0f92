"""Times the Vertex API: predictions beside a direct call to the same server, and
management calls in a small and a large project.

It runs in namespaces of its own, so it reaches only loopback and leaves no process.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from clusters import LOOPBACK, until
from harness import isolate, positive, print_load, program

PORT = 8080
PARENT = "/v1/projects/default/locations/us-central1"
ENDPOINT = f"{PARENT}/endpoints/echo"
# Numbers in a request, and how many requests are timed.
SIZES = ((4, 2000), (1000, 1000), (100_000, 100))


class Client:
    def __init__(self, port: int, token: str) -> None:
        self.connection = HTTPConnection(LOOPBACK, port)
        self.headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
        }

    def send(self, path: str, body: bytes | None = None) -> bytes:
        self.connection.request("POST" if body else "GET", path, body, self.headers)
        response = self.connection.getresponse()
        answer = response.read()
        if response.status != 200:
            raise SystemExit(f"{path} answered {response.status}: {answer!r}")
        return answer

    def finish(self, path: str, body: object) -> Any:
        operation = json.loads(self.send(path, json.dumps(body).encode()))
        while not operation.get("done"):
            operation = json.loads(self.send(f"/v1/{operation['name']}"))
        return operation["response"]


def medians(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """In milliseconds. The calls take turns, so that a busy moment slows them all."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            began = time.perf_counter()
            call()
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: statistics.median(each) for name, each in times.items()}


def show(title: str, figures: dict[str, float]) -> None:
    print(f"{title}:", ", ".join(f"{name} {ms:.2f} ms" for name, ms in figures.items()))


def time_predictions(berth: Client) -> None:
    direct = Client(int(berth.send("/e/echo/")), "")
    for numbers, rounds in SIZES:
        instances = [[random.random() for _ in range(numbers)]]
        body = json.dumps({"instances": instances}).encode()
        calls: dict[str, Callable[[], object]] = {
            "direct": partial(direct.send, "/predict", body),
            "native": partial(berth.send, "/e/echo/predict", body),
            "rawPredict": partial(berth.send, f"{ENDPOINT}:rawPredict", body),
            "predict": partial(berth.send, f"{ENDPOINT}:predict", body),
        }
        show(f"{len(body)} bytes", medians(calls, rounds))


def time_management(berth: Client, model: str, endpoints: int) -> None:
    def deploy_and_undeploy() -> None:
        deployed = {"model": model, "automaticResources": {"maxReplicaCount": 1}}
        at = f"{PARENT}/endpoints/spare"
        done = berth.finish(f"{at}:deployModel", {"deployedModel": deployed})
        leaving = {"deployedModelId": done["deployedModel"]["id"]}
        berth.finish(f"{at}:undeployModel", leaving)

    calls: dict[str, Callable[[], object]] = {
        "get": partial(berth.send, ENDPOINT),
        "list 100": partial(berth.send, f"{PARENT}/endpoints?pageSize=100"),
        "filter": partial(berth.send, f"{PARENT}/endpoints?filter=display_name=echo"),
        "create": partial(berth.finish, f"{PARENT}/endpoints", {"displayName": "e"}),
        "deploy and undeploy": deploy_and_undeploy,
    }
    show(f"{endpoints} endpoints", medians(calls, 9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--berth", type=program, default="target/release/berth")
    parser.add_argument("--endpoints", type=positive, default=5000)
    options = parser.parse_args()
    isolate()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        flags = f"dev --data-dir {folder} --http-port {PORT} --cpus 64 --memory 1Ti"
        subprocess.Popen([options.berth, *flags.split()], stderr=subprocess.DEVNULL)
        config = until("berth serves", (Path(folder) / "client.toml").read_text)
        berth = Client(PORT, tomllib.loads(config)["token"])

        command = [
            sys.executable,
            str(Path(__file__).resolve().parent / "vertex_server.py"),
        ]
        container = {"imageUri": "process://local", "command": command}
        upload = {"model": {"displayName": "echo", "containerSpec": container}}
        model = berth.finish(f"{PARENT}/models:upload", upload)["model"]
        for name in ("echo", "spare"):
            berth.finish(f"{PARENT}/endpoints?endpointId={name}", {"displayName": name})
        deployed = {"model": model, "automaticResources": {"maxReplicaCount": 1}}
        berth.finish(f"{ENDPOINT}:deployModel", {"deployedModel": deployed})

        time_predictions(berth)
        time_management(berth, model, 2)
        for _ in range(options.endpoints):
            berth.finish(f"{PARENT}/endpoints", {"displayName": "filler"})
        time_management(berth, model, options.endpoints)
    print_load()


if __name__ == "__main__":
    main()
