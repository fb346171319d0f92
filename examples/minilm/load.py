"""Sends embedding requests for a fixed time, and fails if any of them does.

The bearer token comes from BERTH_TOKEN, and the CA for https from BERTH_CA_FILE.
"""

import argparse
import json
import os
import ssl
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import SplitResult, urlsplit

BODY = json.dumps({"texts": ["A berth is where a ship lies at anchor."] * 4}).encode()
OK = "ok"
MAX_CLIENTS = 1000
TIMEOUT_SECONDS = 30
PAUSE_AFTER_FAILURE_SECONDS = 0.1


def connection_to(url: SplitResult) -> HTTPConnection:
    """It connects on first use, and again after each close."""
    if url.scheme == "http":
        return HTTPConnection(url.netloc, timeout=TIMEOUT_SECONDS)
    trust = ssl.create_default_context(cafile=os.environ.get("BERTH_CA_FILE"))
    return HTTPSConnection(url.netloc, timeout=TIMEOUT_SECONDS, context=trust)


def send(connection: HTTPConnection, path: str) -> str:
    """Returns OK, or what went wrong. Never retries, which would hide a failure."""
    headers = {"Content-Type": "application/json"}
    if token := os.environ.get("BERTH_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    try:
        connection.request("POST", path, BODY, headers)
        response = connection.getresponse()
        answer = response.read()
    except (OSError, HTTPException) as error:
        connection.close()
        return f"{type(error).__name__}: {error}"
    if response.status == 200:
        return OK
    return f"HTTP {response.status}: {answer[:200].decode(errors='replace').strip()}"


def run_client(
    connection: HTTPConnection, path: str, stop: threading.Event
) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    with closing(connection):
        while not stop.is_set():
            outcome = send(connection, path)
            outcomes[outcome] += 1
            if outcome != OK:
                stop.wait(PAUSE_AFTER_FAILURE_SECONDS)
    return outcomes


def run_load(
    connections: list[HTTPConnection], path: str, seconds: int
) -> Counter[str]:
    stop = threading.Event()
    with ThreadPoolExecutor(len(connections)) as pool:
        clients = [pool.submit(run_client, each, path, stop) for each in connections]
        try:
            time.sleep(seconds)
        except KeyboardInterrupt:
            print("stopping early", file=sys.stderr)
        finally:
            stop.set()
    return sum((client.result() for client in clients), Counter())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as http://127.0.0.1:8080/e/embed/embed")
    parser.add_argument("--clients", type=int, default=8, help="default: %(default)s")
    parser.add_argument("--seconds", type=int, default=30, help="default: %(default)s")
    args = parser.parse_args()
    if not 1 <= args.clients <= MAX_CLIENTS:
        parser.error(f"--clients must be from 1 to {MAX_CLIENTS}")
    if args.seconds < 1:
        parser.error("--seconds must be at least 1")
    try:
        url = urlsplit(args.url)
        if url.scheme not in ("http", "https") or not url.hostname:
            parser.error("the URL must start with http://HOST or https://HOST")
        connections = [connection_to(url) for _ in range(args.clients)]
    except (ValueError, HTTPException) as error:
        parser.error(f"bad URL: {error}")
    except OSError as error:
        parser.error(f"cannot read BERTH_CA_FILE: {error}")

    path = url._replace(scheme="", netloc="", fragment="").geturl()
    failures = run_load(connections, path, args.seconds)
    succeeded = failures.pop(OK, 0)
    print(f"{succeeded} ok, {failures.total()} failed")
    for reason, count in failures.most_common(5):
        print(f"{count:>8}  {reason}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
