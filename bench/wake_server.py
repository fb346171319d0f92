"""A model server that takes about SECONDS to load, and answers with how long it took.

The time varies by a tenth, so that it falls anywhere between two probes.
"""

import os
import random
import socket
import sys
import time


def load(seconds: float) -> float:
    began = time.monotonic()
    time.sleep(seconds * random.uniform(0.9, 1.1))
    return time.monotonic() - began


def main() -> None:
    loaded = b"%f" % load(float(sys.argv[1]))
    head = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d" % len(loaded)
    with socket.create_server(("127.0.0.1", int(os.environ["PORT"]))) as listener:
        print("listening", flush=True)
        while True:
            with listener.accept()[0] as connection:
                if connection.recv(1 << 16):
                    connection.sendall(head + b"\r\n\r\n" + loaded)


if __name__ == "__main__":
    main()
