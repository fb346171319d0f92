"""What every benchmark needs."""

import argparse
import os
import shutil
import subprocess
import sys

ISOLATED = "BERTH_BENCH_ISOLATED"


def isolate() -> None:
    """Starts again where only loopback can be reached, and no process outlives it."""
    if ISOLATED not in os.environ:
        os.environ[ISOLATED] = "1"
        flags = "--net --uts --pid --fork --kill-child --mount-proc"
        flags += " --map-root-user" if os.geteuid() else ""
        os.execvp(
            "unshare", ["unshare", *flags.split(), sys.executable, "-B", *sys.argv]
        )
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def program(name: str) -> str:
    if found := shutil.which(name):
        return os.path.abspath(found)
    raise argparse.ArgumentTypeError(f"cannot find the program {name}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def print_load() -> None:
    print("load average: {:.1f}, {:.1f}, {:.1f}".format(*os.getloadavg()))
