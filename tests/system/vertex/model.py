"""A model server that keeps Vertex AI's container contract, and says what it was sent.

Predictions are the instances. These `parameters` change that:

  status  answer with this code
  sleep   take this many seconds
  spin    use the CPU for this many seconds
  stream  send a line, and another once the file of that name exists

An instance `{"gate": FILE}` writes the pid to FILE.reached and waits for FILE.open.
An instance `{"bad": ...}` fails its whole request.
"""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.02)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def send(self, code, body, content_type="application/json"):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def stream(self, file):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.send_chunk(b"first\n")
        wait_for(file)
        self.send_chunk(b"last\n")
        self.send_chunk(b"")

    def seen(self, body):
        return {
            "path": self.path,
            "headers": {name.lower(): value for name, value in self.headers.items()},
            "body": body.decode(),
            "env": dict(os.environ),
            "args": sys.argv[1:],
        }

    def do_GET(self):
        if self.path == "/metrics":
            page = b"vllm:num_requests_waiting 7\nvllm:kv_cache_usage_perc 0.9\n"
            return self.send(200, page, "text/plain")
        self.send(200 if self.path == os.environ.get("AIP_HEALTH_ROUTE") else 404, {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", "0")))
        content_type = self.headers.get("Content-Type", "application/json")
        if content_type.startswith("image/"):
            return self.send(200, body[::-1], content_type)
        request = json.loads(body)
        instances, told = request.get("instances", []), request.get("parameters", {})
        for instance in (it for it in instances if isinstance(it, dict)):
            if "bad" in instance:
                return self.send(400, {"error": "a bad instance"})
            if "gate" in instance:
                Path(instance["gate"] + ".reached").write_text(f"{os.getpid()}\n")
                wait_for(instance["gate"] + ".open")
        if "stream" in told:
            return self.stream(told["stream"])
        time.sleep(told.get("sleep", 0))
        end = time.thread_time() + told.get("spin", 0)
        while time.thread_time() < end:
            pass
        if "status" in told:
            return self.send(int(told["status"]), {"error": "as told"})
        self.send(200, {"predictions": instances, "metadata": self.seen(body)})

    def log_message(self, *_):
        pass


port = int(os.environ["AIP_HTTP_PORT"])
ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
