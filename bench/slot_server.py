"""A model server that is limited by its slots. `GET /SECONDS` holds one for that long.

Its arguments are its start-up time in seconds, and the cores to use when every slot is
busy. It uses them in proportion, so its CPU utilization is the share of busy slots.
"""

import asyncio
import os
import sys
import time
from contextlib import closing, suppress


class Server:
    def __init__(self, cores_per_slot: float) -> None:
        self.cores_per_slot = cores_per_slot
        self.busy = 0
        self.changed = time.monotonic()
        self.cpu_due = time.process_time()

    def occupy(self, slots: int) -> None:
        """What serving itself costs counts towards the CPU time that is due."""
        now = time.monotonic()
        self.cpu_due += (now - self.changed) * self.busy * self.cores_per_slot
        self.busy, self.changed = self.busy + slots, now
        while time.process_time() < self.cpu_due:
            pass

    async def converse(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                began = time.monotonic()
                self.occupy(1)
                await asyncio.sleep(float(head.split()[1][1:]))
                self.occupy(-1)
                served = b"%f" % (time.monotonic() - began)
                length = b"Content-Length: %d" % len(served)
                writer.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (length, served))


async def main() -> None:
    startup, cores = map(float, sys.argv[1:])
    await asyncio.sleep(startup)
    server = Server(cores / int(os.environ["MAX_CONCURRENT_TASKS"]))
    port = int(os.environ["PORT"])
    listener = await asyncio.start_server(server.converse, "127.0.0.1", port)
    await listener.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
