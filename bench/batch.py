"""Measures a batch job's time and peak memory, at N lines and at ten times as many.

It runs in namespaces of its own, so it reaches only loopback and leaves no process.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from clusters import MEMBERS, Berth, until
from harness import isolate, positive, print_load, program

GOAL_TIME_RATIO, GOAL_MEMORY_RATIO = 12, 1.5
SERVER = [
    sys.executable,
    "-IS",
    str(Path(__file__).resolve().with_name("batch_server.py")),
]


@dataclass
class Cost:
    seconds: float
    agent_mib: float
    scheduler_mib: float


def peak_mib(process: subprocess.Popen[bytes]) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def write_input(path: Path, lines: int) -> None:
    with path.open("w") as file:
        for number in range(lines):
            instance = {"id": number, "text": f"{number:064x}", "weights": [0.25, 0.5]}
            print(json.dumps(instance), file=file)


def check_output(folder: Path, lines: int) -> None:
    seen = 0
    for path in sorted(folder.iterdir()):
        with path.open() as file:
            for line in map(json.loads, file):
                if (
                    line.get("prediction") != line["instance"]
                    or line["instance"]["id"] != seen
                ):
                    raise SystemExit(
                        f"{path.name} has {line} in place of result {seen}"
                    )
                seen += 1
    if seen != lines:
        raise SystemExit(f"the output has {seen} of {lines} lines")


def measure(berth: str, folder: Path, lines: int, replicas: int) -> Cost:
    """On a new cluster, so that no peak is an earlier job's."""
    cluster, data = Berth(berth, folder), folder / "data"

    def run(*words: str) -> str:
        settings = {"BERTH_CONFIG": str(cluster.folder / "m0/client.toml")}
        return subprocess.check_output([berth, *words], env=settings, text=True)

    def all_have_stopped() -> bool | None:
        deployments = cluster.call(0, "status")["deployments"]
        return not any(it["desired"] or it["replicas"] for it in deployments) or None

    data.mkdir()
    write_input(data / "input.jsonl", lines)
    until("all schedulers vote", lambda: cluster.leader_known_to(0))
    flags = ["--zone=a", f"--cpus={replicas}", "--run-as=root", "--engine=none"]
    cluster.join("agent", *flags, f"--allow-path={data}:rw")
    run("project", "root", "default", str(data))
    scaling = {"min": 0, "zero": {"idle": "1s", "minUptime": "0s"}}
    cluster.call(0, "apply", {"name": "m", "command": SERVER, "scaling": scaling})
    until("the model has been tried", all_have_stopped)

    began = time.monotonic()
    where = [f"--input={data}/input.jsonl", f"--output={data}"]
    job = json.loads(
        run("batch", "submit", "m", *where, f"--replicas={replicas}", "--json")
    )
    waited = time.monotonic() - began
    peaks = [peak_mib(process) for process in cluster.processes.values()]
    cost = Cost(
        (job["ended"] - job["created"]) / 1000, peaks[-1], max(peaks[: len(MEMBERS)])
    )
    # Only an agent removes a replica's cgroups.
    until("the replicas have gone", all_have_stopped)
    cluster.stop()
    check_output(Path(job["output"].removeprefix("file://")), lines)
    print(
        f"{lines:,} lines: {cost.seconds:.2f} s from creation to end ({waited:.2f} s for the "
        f"command), {lines / cost.seconds:,.0f} lines/s; peak memory {cost.agent_mib:.0f} MiB "
        f"in the agent, {cost.scheduler_mib:.0f} MiB in a scheduler",
        flush=True,
    )
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--berth", type=program, default="target/release/berth")
    parser.add_argument("--lines", type=positive, default=100_000, metavar="N")
    parser.add_argument("--replicas", type=positive, default=2)
    options = parser.parse_args()
    if os.geteuid():
        parser.error("run it as root, as an agent runs in production")

    def cost_of(lines: int) -> Cost:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            return measure(options.berth, Path(folder), lines, options.replicas)

    isolate()
    small, large = cost_of(options.lines), cost_of(10 * options.lines)
    slower = large.seconds / small.seconds
    larger = max(
        large.agent_mib / small.agent_mib, large.scheduler_mib / small.scheduler_mib
    )
    print(f"time grew {slower:.1f} times (goal: at most {GOAL_TIME_RATIO})")
    print(f"peak memory grew {larger:.2f} times (goal: at most {GOAL_MEMORY_RATIO})")
    print_load()
    return 0 if slower <= GOAL_TIME_RATIO and larger <= GOAL_MEMORY_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
