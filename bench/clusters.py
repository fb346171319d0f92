"""Three berth schedulers and three etcd members on loopback, behind one interface."""

import base64
import json
import os
import ssl
import subprocess
import time
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

MEMBERS = range(3)
LOOPBACK = "127.0.0.1"
CALL_LIMIT_SECONDS = 10
PATIENCE_SECONDS = 60
CALL_ERRORS = (OSError, HTTPException)

T = TypeVar("T")


def until(what: str, look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(*CALL_ERRORS):
            if (seen := look()) is not None:
                return seen
        time.sleep(0.05)
    raise SystemExit(f"never saw that {what}")


def call(
    connection: HTTPConnection, path: str, body: object, headers: dict[str, str]
) -> Any:
    with closing(connection):
        if body is None:
            connection.request("GET", path, headers=headers)
        else:
            headers = {**headers, "Content-Type": "application/json"}
            connection.request("POST", path, json.dumps(body), headers)
        response = connection.getresponse()
        if response.status != 200:
            raise HTTPException(f"{response.status} {response.read()!r}")
        return json.load(response)


class Cluster(ABC):
    name: str

    def __init__(self, program: str, folder: Path) -> None:
        self.program = program
        self.folder = folder / self.name
        self.folder.mkdir()
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self.serial = count()

    @abstractmethod
    def arguments(self, member: int) -> list[str]: ...

    @abstractmethod
    def write(self, member: int) -> object:
        """Returns once `member` has acknowledged a change."""

    @abstractmethod
    def leader_known_to(self, member: int) -> int | None: ...

    def log(self, member: int) -> Path:
        return self.folder / f"m{member}.log"

    def start(self, member: int) -> None:
        self.launch(member, self.arguments(member))

    def launch(self, member: int, arguments: list[str]) -> None:
        with self.log(member).open("ab") as log:
            self.processes[member] = subprocess.Popen(
                [self.program, *arguments],
                cwd=self.folder,
                env={"PATH": os.environ["PATH"]},
                stdout=log,
                stderr=log,
            )

    def settle(self) -> int:
        """Returns the leader, once all members take writes and agree on it."""

        def agreed_leader() -> int | None:
            for member in MEMBERS:
                self.write(member)
            leaders = {self.leader_known_to(member) for member in MEMBERS}
            return leaders.pop() if len(leaders) == 1 else None

        return until(f"{self.name} has a leader", agreed_leader)

    def stop(self) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()


class Berth(Cluster):
    name = "berth"
    FIRST_PORT = 7400

    def __init__(self, program: str, folder: Path) -> None:
        super().__init__(program, folder)
        self.start(0)
        config = until("berth serves", (self.folder / "m0/client.toml").read_text)
        self.headers = {"Authorization": f"Bearer {tomllib.loads(config)['token']}"}
        self.tls = ssl.create_default_context(cafile=self.folder / "m0/ca.pem")
        wanted = {"role": "scheduler", "ttlSeconds": 3600, "uses": 2}
        self.join_token: str = self.call(0, "join-tokens", wanted)["token"]
        for member in MEMBERS[1:]:
            self.start(member)

    def arguments(self, member: int) -> list[str]:
        return [
            "scheduler",
            f"--name=m{member}",
            f"--data-dir=m{member}",
            f"--listen={LOOPBACK}:{self.FIRST_PORT + member}",
            f"--join={self.join_token}" if member else "--init",
        ]

    def call(self, member: int, path: str, body: object = None) -> Any:
        port = self.FIRST_PORT + member
        connection = HTTPSConnection(
            LOOPBACK, port, timeout=CALL_LIMIT_SECONDS, context=self.tls
        )
        return call(connection, f"/api/v1/{path}", body, self.headers)

    def join(self, role: str, *flags: str) -> None:
        wanted = {"role": role, "ttlSeconds": 3600, "uses": 1}
        token = self.call(0, "join-tokens", wanted)["token"]
        arguments = [role, f"--data-dir={role}", f"--join={token}", *flags]
        self.launch(len(self.processes), arguments)

    def write(self, member: int) -> object:
        spec = {"name": "m", "command": ["serve", str(next(self.serial))]}
        return self.call(member, "apply", spec)

    def leader_known_to(self, member: int) -> int | None:
        roles = [each["role"] for each in self.call(member, "status")["schedulers"]]
        all_vote = sorted(roles) == ["follower", "follower", "leader"]
        return roles.index("leader") if all_vote else None

    def elections_won(self) -> int:
        return sum(
            self.log(member).read_text().count(f"scheduler m{member} leads")
            for member in MEMBERS
        )


class Etcd(Cluster):
    name = "etcd"
    FIRST_CLIENT_PORT = 2370
    FIRST_PEER_PORT = 2380

    def __init__(self, program: str, folder: Path) -> None:
        super().__init__(program, folder)
        for member in MEMBERS:
            self.start(member)

    def arguments(self, member: int) -> list[str]:
        client = f"http://{LOOPBACK}:{self.FIRST_CLIENT_PORT + member}"
        peers = [f"http://{LOOPBACK}:{self.FIRST_PEER_PORT + each}" for each in MEMBERS]
        return [
            f"--name=m{member}",
            f"--data-dir=m{member}",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peers[member]}",
            f"--initial-advertise-peer-urls={peers[member]}",
            "--initial-cluster="
            + ",".join(f"m{each}={peers[each]}" for each in MEMBERS),
        ]

    def call(self, member: int, path: str, body: object) -> Any:
        port = self.FIRST_CLIENT_PORT + member
        connection = HTTPConnection(LOOPBACK, port, timeout=CALL_LIMIT_SECONDS)
        return call(connection, f"/v3/{path}", body, {})

    def write(self, member: int) -> object:
        key, value = (
            base64.b64encode(text.encode()).decode()
            for text in ("m", str(next(self.serial)))
        )
        return self.call(member, "kv/put", {"key": key, "value": value})

    def leader_known_to(self, member: int) -> int | None:
        leader = self.call(member, "maintenance/status", {}).get("leader")
        listed = self.call(member, "cluster/member/list", {})["members"]
        names = [each["name"] for each in listed if each["ID"] == leader]
        return int(names[0].removeprefix("m")) if names else None
