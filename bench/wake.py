"""Measures what berth and Ray Serve add to a server's start-up, from zero replicas.

It runs in namespaces of its own, so it reaches only loopback and leaves no process.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import wake_ray
from clusters import LOOPBACK, PATIENCE_SECONDS, Berth, call, until
from harness import isolate, positive, print_load, program

GOAL_MILLISECONDS = 50
GOAL_RATIO = 1 / 20
BENCH = Path(__file__).resolve().parent
SERVER = [sys.executable, "-IS", str(BENCH / "wake_server.py")]
SERVER_PORT, GATEWAY_PORT = 7000, 7500


def time_alone() -> float:
    """From starting the server to its first answer, less its loading."""
    began = time.monotonic()
    with subprocess.Popen(
        [*SERVER, "0"], env={"PORT": str(SERVER_PORT)}, stdout=subprocess.PIPE
    ) as server:
        assert server.stdout
        server.stdout.readline()
        loaded: float = call(HTTPConnection(LOOPBACK, SERVER_PORT), "/", None, {})
        seconds = time.monotonic() - began - loaded
        server.kill()
    return seconds


class Platform(ABC):
    name: str
    path = "/"
    headers: dict[str, str]

    @abstractmethod
    def until_asleep(self, load_seconds: float) -> None: ...

    @abstractmethod
    def connection(self) -> HTTPConnection: ...

    def time_wake(self, load_seconds: float) -> float:
        """From sending a request to its answer, less the server's loading."""
        self.until_asleep(load_seconds)
        # Puts the request anywhere between two of the platform's ticks.
        time.sleep(random.uniform(1, 2))
        connection = self.connection()
        connection.connect()
        began = time.monotonic()
        loaded: float = call(connection, self.path, None, self.headers)
        return time.monotonic() - began - loaded


class BerthCluster(Platform):
    """Three schedulers, an agent and a gateway, each a process of its own."""

    name = "berth"
    path = "/e/m/"

    def __init__(self, berth: str, folder: Path) -> None:
        self.cluster = Berth(berth, folder)
        self.headers = self.cluster.headers
        until("all schedulers vote", lambda: self.cluster.leader_known_to(0))
        self.cluster.join("agent", "--zone=a", "--cpus=4", "--run-as=root")
        self.cluster.join("gateway", f"--listen={LOOPBACK}:{GATEWAY_PORT}")
        self.deployed: float | None = None

    def until_asleep(self, load_seconds: float) -> None:
        if load_seconds != self.deployed:
            scaling = {"min": 0, "zero": {"idle": "2s", "minUptime": "0s"}}
            command = [*SERVER, str(load_seconds)]
            spec = {"name": "m", "command": command, "scaling": scaling}
            self.cluster.call(0, "apply", spec)
            self.deployed = load_seconds

        def is_asleep() -> bool | None:
            (it,) = self.cluster.call(0, "status")["deployments"]
            if it["failure"]:
                raise SystemExit(f"the deploy failed: {it['failure']}")
            return (it["desired"] == 0 and not it["replicas"]) or None

        until("it is at zero", is_asleep)

    def connection(self) -> HTTPConnection:
        return HTTPSConnection(
            LOOPBACK, GATEWAY_PORT, timeout=PATIENCE_SECONDS, context=self.cluster.tls
        )

    def stop(self) -> None:
        """Only an agent removes a replica's cgroups, so the last one goes first."""
        if self.deployed is not None:
            self.until_asleep(self.deployed)
        self.cluster.stop()


class RayServe(Platform):
    name = "Ray Serve"

    def __init__(self, python: str, folder: Path) -> None:
        self.headers = {}
        # Ray looks up its own host's name.
        (folder / "nsswitch.conf").write_text("hosts: files\npasswd: files\n")
        bind = ["mount", "--bind", "nsswitch.conf", "/etc/nsswitch.conf"]
        subprocess.run(bind, cwd=folder, check=True)
        subprocess.run(["hostname", "localhost"], check=True)
        self.driver = subprocess.Popen(
            [python, "-B", BENCH / "wake_ray.py"],
            cwd=folder,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def until_asleep(self, load_seconds: float) -> None:
        assert self.driver.stdout
        print(load_seconds, file=self.driver.stdin, flush=True)
        if "asleep\n" not in self.driver.stdout:
            raise SystemExit("Ray Serve has failed")

    def connection(self) -> HTTPConnection:
        return HTTPConnection(LOOPBACK, wake_ray.PORT, timeout=PATIENCE_SECONDS)


def median_added(platform: Platform, load_seconds: float, wakes: int) -> float:
    """In milliseconds."""
    rounds = [(platform.time_wake(load_seconds), time_alone()) for _ in range(wakes)]
    alone = 1000 * statistics.median(alone for _, alone in rounds)
    added = [1000 * woken - alone for woken, _ in rounds]
    print(
        f"{platform.name}, {load_seconds:g} s of loading after a {alone:.0f} ms launch: "
        f"adds a median of {statistics.median(added):.0f} ms, "
        f"range {min(added):.0f} to {max(added):.0f} ms, {wakes} wakes",
        flush=True,
    )
    return statistics.median(added)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--berth", type=program, default="target/release/berth")
    parser.add_argument(
        "--ray-python", type=program, help="a Python that has ray[serve], to compare"
    )
    parser.add_argument("--wakes", type=positive, default=5)
    parser.add_argument(
        "--load", type=float, nargs="+", default=[0, 1, 10], metavar="SECONDS"
    )
    options = parser.parse_args()
    if not all(0 <= seconds <= PATIENCE_SECONDS / 2 for seconds in options.load):
        parser.error(f"--load must be from 0 to {PATIENCE_SECONDS // 2}")
    if os.geteuid():
        parser.error("run it as root, as an agent runs in production")

    def measure(platform: Platform) -> list[float]:
        return [median_added(platform, it, options.wakes) for it in options.load]

    isolate()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        berth = BerthCluster(options.berth, Path(folder))
        ours = measure(berth)
        berth.stop()
        print(f"berth's worst median: {max(ours):.0f} ms (goal: {GOAL_MILLISECONDS})")
        met = max(ours) <= GOAL_MILLISECONDS
        if options.ray_python:
            theirs = measure(RayServe(options.ray_python, Path(folder)))
            ratio = max(our / their for our, their in zip(ours, theirs))
            print(f"worst ratio of medians: {ratio:.3f} (goal: under {GOAL_RATIO})")
            met &= ratio < GOAL_RATIO
    print_load()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
