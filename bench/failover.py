"""Measures how soon writes resume after the leader dies, and whether load unseats it.

It runs in namespaces of its own, so it reaches only loopback and leaves no process.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from clusters import CALL_ERRORS, MEMBERS, PATIENCE_SECONDS, Berth, Cluster, Etcd
from harness import isolate, positive, print_load, program

GOAL_RATIO = 0.5
TRY_INTERVAL_SECONDS = 0.02
TRICKLE_INTERVAL_SECONDS = 0.2


def first_acknowledgement(cluster: Cluster, member: int) -> float:
    """Tries overlap, so that one lost with the old leader delays no later one."""
    acknowledged: SimpleQueue[float] = SimpleQueue()

    def try_write() -> None:
        with suppress(*CALL_ERRORS):
            cluster.write(member)
            acknowledged.put(time.monotonic())

    for _ in range(int(PATIENCE_SECONDS / TRY_INTERVAL_SECONDS)):
        threading.Thread(target=try_write, daemon=True).start()
        with suppress(Empty):
            return acknowledged.get(timeout=TRY_INTERVAL_SECONDS)
    raise SystemExit(f"{cluster.name} never took a write again")


def time_failover(cluster: Cluster) -> float:
    cluster.settle()
    # Lets a restarted member's timers settle, and puts the kill anywhere in a heartbeat.
    time.sleep(random.uniform(2, 3))
    leader = cluster.settle()
    survivor = random.choice([member for member in MEMBERS if member != leader])
    killed = time.monotonic()
    cluster.processes[leader].kill()
    seconds = first_acknowledgement(cluster, survivor) - killed
    cluster.processes[leader].wait()
    cluster.start(leader)
    return seconds


def compare(berth: Berth, etcd: Etcd, kills: int) -> bool:
    rounds = [(time_failover(berth), time_failover(etcd)) for _ in range(kills)]
    medians: list[float] = []
    for cluster, times in zip((berth, etcd), zip(*rounds)):
        medians.append(statistics.median(times))
        print(
            f"{cluster.name}: median {medians[-1]:.3f} s, "
            f"range {min(times):.3f} to {max(times):.3f} s, {kills} kills"
        )
        cluster.stop()
    ratio = medians[0] / medians[1]
    print(f"ratio of medians: {ratio:.2f} (goal: at most {GOAL_RATIO})")
    return ratio <= GOAL_RATIO


def saturate(berth: Berth, seconds: int, loops_per_cpu: int) -> bool:
    berth.settle()
    won_before = berth.elections_won()
    loops = [
        subprocess.Popen(["sh", "-c", "while :; do :; done"])
        for _ in range(loops_per_cpu * len(os.sched_getaffinity(0)))
    ]
    latencies, tries = [], 0
    end = time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        tries += 1
        with suppress(*CALL_ERRORS):
            berth.write(tries % len(MEMBERS))
            latencies.append(time.monotonic() - began)
        time.sleep(TRICKLE_INTERVAL_SECONDS)
    for loop in loops:
        loop.kill()
        loop.wait()
    berth.settle()
    elections = berth.elections_won() - won_before
    berth.stop()
    print(f"{elections} elections in {seconds} s beside {len(loops)} busy loops")
    print(
        f"{len(latencies)} of {tries} writes acknowledged: "
        f"median {statistics.median(latencies):.3f} s, slowest {max(latencies):.3f} s"
    )
    return elections == 0 and len(latencies) == tries


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--berth", type=program, default="target/release/berth")
    modes = parser.add_subparsers(dest="mode", required=True)
    killing = modes.add_parser("kill", help="kill -9 berth's and etcd's leaders")
    killing.add_argument("--etcd", type=program, default="etcd")
    killing.add_argument("--kills", type=positive, default=20)
    loading = modes.add_parser("saturate", help="count elections with every CPU busy")
    loading.add_argument("--seconds", type=positive, default=600)
    loading.add_argument("--loops-per-cpu", type=positive, default=1)
    options = parser.parse_args()

    isolate()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        berth = Berth(options.berth, Path(folder))
        if options.mode == "kill":
            met = compare(berth, Etcd(options.etcd, Path(folder)), options.kills)
        else:
            met = saturate(berth, options.seconds, options.loops_per_cpu)
    print_load()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
