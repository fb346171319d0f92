"""Replays a trace live against two deployments: `adaptive`, and the 60% rule.

Both get the same requests at the same moments, whether or not earlier ones have been
answered. It runs in namespaces of its own, so it reaches only loopback and leaves no
process.
"""

import argparse
import asyncio
import csv
import math
import random
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple

from clusters import CALL_ERRORS, LOOPBACK, call, until
from harness import isolate, positive, print_load, program

PORT = 8080
LATE_PERCENT = 1
TARGET_PERCENT = 60
MOST_REPLICAS = 100
CORES_PER_REPLICA = 0.02
# These are seconds of the trace, which --speed shortens.
WAIT, INTERVAL, WINDOW, PROGRESS_INTERVAL = 1, 15, 300, 300
# Service times are log-normal: nine in ten lie within 0.4 to 2 times their mean.
SERVICE_SIGMA = 0.5


class Request(NamedTuple):
    at: float
    service: float


@dataclass
class Side:
    """One deployment, and what became of it. Times are the trace's."""

    name: str
    policy: dict[str, object]
    cores: float
    # When each request arrived, and how long it waited: for ever, if it failed.
    waits: list[tuple[float, float]] = field(default_factory=list)
    # When each reading was taken, and the replica-seconds since the one before.
    billed: list[tuple[float, float]] = field(default_factory=list)
    cpu_replica_seconds: float = 0
    busy_slot_seconds: float = 0

    def replica_hours(self, since: float) -> float:
        return sum(seconds for at, seconds in self.billed if at >= since) / 3600

    def late_percent(self, since: float) -> float:
        late = [wait > WAIT for at, wait in self.waits if at >= since]
        return 100 * sum(late) / max(len(late), 1)

    def summary(self, since: float) -> str:
        waits = [wait for at, wait in self.waits if at >= since]
        return (
            f"{self.name}: {self.replica_hours(since):.2f} replica-hours, "
            f"{self.late_percent(since):.2f}% of {len(waits)} requests late, "
            f"{waits.count(math.inf)} failed"
        )


def read_trace(path: Path, service: float, seed: int) -> list[Request]:
    """Each row's requests fall at random between its time and the next row's."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = [
                (float(row["seconds"]), int(row["requests"]))
                for row in csv.DictReader(file)
            ]
        starts = [start - rows[0][0] for start, _ in rows]
        ends = [*starts[1:], 2 * starts[-1] - starts[-2]]
    except (OSError, LookupError, TypeError, ValueError) as error:
        needed = "the header seconds,requests and two rows or more"
        raise SystemExit(f"cannot read {path}, which needs {needed}: {error!r}")
    draw = random.Random(seed)
    mu = math.log(service) - SERVICE_SIGMA**2 / 2
    return sorted(
        Request(draw.uniform(start, end), draw.lognormvariate(mu, SERVICE_SIGMA))
        for start, end, (_, count) in zip(starts, ends, rows)
        for _ in range(count)
    )


class Replay:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.speed: int = options.speed
        self.began = 0.0
        flags = ["--data-dir=dev", f"--http-port={PORT}", "--cpus=64", "--memory=1Ti"]
        with (folder / "dev.log").open("w") as log:
            subprocess.Popen([options.berth, "dev", *flags], cwd=folder, stderr=log)
        config = until("berth serves", (folder / "dev/client.toml").read_text)
        self.authorization = f"Bearer {tomllib.loads(config)['token']}"
        until("berth answers", self.deployments)
        goal = {"late": f"{LATE_PERCENT}%", "wait": self.span(WAIT)}
        rule = {
            "cpu": TARGET_PERCENT,
            "interval": self.span(INTERVAL),
            "window": self.span(WINDOW),
        }
        self.adaptive = Side("adaptive", {"adaptive": goal}, cores=0)
        self.rule = Side("utilization", {"utilization": rule}, CORES_PER_REPLICA)
        self.sides = (self.adaptive, self.rule)

    def span(self, seconds: float) -> str:
        return f"{round(1000 * seconds / self.speed)}ms"

    def now(self) -> float:
        return (time.monotonic() - self.began) * self.speed

    def call(self, path: str, body: object = None) -> Any:
        headers = {"Authorization": self.authorization}
        return call(HTTPConnection(LOOPBACK, PORT), f"/api/v1/{path}", body, headers)

    def deployments(self) -> dict[str, Any]:
        return {each["name"]: each for each in self.call("status")["deployments"]}

    def apply(self, side: Side, scaling: dict[str, object]) -> None:
        server = Path(__file__).resolve().with_name("slot_server.py")
        arguments = [server, self.options.startup / self.speed, side.cores]
        spec = {
            "name": side.name,
            "command": [sys.executable, *map(str, arguments)],
            "concurrencyLimit": self.options.slots,
            "resources": {"cpu": CORES_PER_REPLICA},
            "scaling": scaling,
        }
        self.call("apply", spec)

    def deploy(self, count: int) -> None:
        """Both begin with `count` replicas ready."""
        for side in self.sides:
            self.apply(side, {"min": count})
        time.sleep(self.options.startup / self.speed)

        def all_ready() -> bool | None:
            return (
                all(it["ready"] == count for it in self.deployments().values()) or None
            )

        until("the first replicas are ready", all_ready)
        for side in self.sides:
            self.apply(side, {"min": 1, "max": MOST_REPLICAS, **side.policy})

    async def send(self, side: Side, request: Request) -> None:
        wait = math.inf
        with suppress(OSError):
            reader, writer = await asyncio.open_connection(LOOPBACK, PORT)
            with closing(writer):
                writer.write(
                    f"GET /e/{side.name}/{request.service / self.speed:f} HTTP/1.1\r\n"
                    f"Host: {LOOPBACK}\r\nAuthorization: {self.authorization}\r\n"
                    "Connection: close\r\n\r\n".encode()
                )
                answer = await reader.read()
            if answer.startswith(b"HTTP/1.1 200 "):
                served = float(answer.partition(b"\r\n\r\n")[2]) * self.speed
                side.busy_slot_seconds += served
                wait = self.now() - request.at - served
        side.waits.append((request.at, wait))

    async def bill(self) -> None:
        """Every replica in the status counts: starting and draining ones too."""
        last = 0.0
        while True:
            await asyncio.sleep(1)
            with suppress(*CALL_ERRORS):
                found, now = await asyncio.to_thread(self.deployments), self.now()
                for side in self.sides:
                    it, span = found[side.name], now - last
                    side.billed.append((now, len(it["replicas"]) * span))
                    cpu = (it["cpuPercent"] or 0) / 100
                    side.cpu_replica_seconds += cpu * it["ready"] * span
                    if now // PROGRESS_INTERVAL > last // PROGRESS_INTERVAL:
                        counts = f"{it['ready']} of {it['desired']} ready"
                        print(f"{now / 60:.0f} min, {side.summary(0)}; {counts}")
                        print(f"    {it['reason']}", flush=True)
                last = now

    async def play(self, requests: list[Request]) -> None:
        self.began = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            billing = tasks.create_task(self.bill())
            for request in requests:
                await asyncio.sleep((request.at - self.now()) / self.speed)
                for side in self.sides:
                    tasks.create_task(self.send(side, request))
            billing.cancel()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="CSV with the header seconds,requests")
    parser.add_argument("--berth", type=program, default="target/release/berth")
    parser.add_argument("--slots", type=positive, default=4, help="in each replica")
    parser.add_argument("--service", type=positive, default=4, help="mean seconds")
    parser.add_argument("--startup", type=positive, default=120, help="seconds")
    parser.add_argument("--warm-up", type=int, default=600, help="unscored seconds")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--speed",
        type=int,
        choices=range(1, INTERVAL + 1),
        default=1,
        help="for quick tries: it shortens every time but adaptive's own",
    )
    options = parser.parse_args()
    requests = read_trace(options.trace, options.service, options.seed)
    if not requests or requests[-1].at <= options.warm_up:
        parser.error("the trace has no request after --warm-up")

    isolate()
    # Without cgroups, berth does not throttle replicas to the little CPU that they book.
    subprocess.run(["mount", "-t", "tmpfs", "none", "/sys/fs/cgroup"], check=True)
    first_minute = sum(it.service for it in requests if it.at < 60) / 60 / options.slots
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        replay = Replay(options, Path(folder))
        replay.deploy(max(1, math.ceil(100 * first_minute / TARGET_PERCENT)))
        asyncio.run(replay.play(requests))

    adaptive, rule, scored = replay.adaptive, replay.rule, options.warm_up
    for title, since in (("whole trace", 0), (f"after the first {scored} s", scored)):
        print(title, adaptive.summary(since), rule.summary(since), sep="\n  ")
    print(
        f"the rule's CPU readings add up to {rule.cpu_replica_seconds / 3600:.2f} "
        f"replica-hours, and its busy slots to "
        f"{rule.busy_slot_seconds / options.slots / 3600:.2f}"
    )
    print_load()
    keeps_budget = adaptive.late_percent(scored) <= LATE_PERCENT
    costs_no_more = adaptive.replica_hours(scored) <= rule.replica_hours(scored)
    print(f"adaptive keeps its budget: {keeps_budget}; costs no more: {costs_no_more}")
    return 0 if keeps_budget and costs_no_more else 1


if __name__ == "__main__":
    sys.exit(main())
