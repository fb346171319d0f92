"""What Vertex AI takes from the rest of Google Cloud, here from a stand-in on loopback."""

import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest
from google.cloud.aiplatform.preview import models as preview
from support import (
    BACKLOG,
    SMALL,
    berth,
    deployed,
    deployments,
    project,
    targets,
    until,
    upload,
)

WEIGHTS = b"0.1 0.2"
LISTING = f"""<ListBucketResult><Contents>
<Key>m/1/weights</Key><Size>{len(WEIGHTS)}</Size><ETag>"1"</ETag>
<LastModified>2024-01-01T00:00:00Z</LastModified>
</Contents></ListBucketResult>"""


class Cloud(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(self.path)
        if path.startswith("/v3/projects/queues/timeSeries") and '"jobs"' in path:
            interval = {"endTime": datetime.now(UTC).isoformat()}
            point = {"interval": interval, "value": {"int64Value": "25"}}
            self.send(200, json.dumps({"timeSeries": [{"points": [point]}]}).encode())
        elif path.startswith("/models?"):
            self.send(200, LISTING.encode())
        else:
            self.send(200 if path == "/models/m/1/weights" else 404, WEIGHTS)

    do_HEAD = do_GET

    def send(self, code, body):
        self.send_response(code)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def cloud():
    """The flags that send a project's calls to it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Cloud) as server:
        threading.Thread(target=server.serve_forever).start()
        yield ["--anonymous", "--endpoint", f"http://127.0.0.1:{server.server_port}"]
        server.shutdown()


def test_artifacts_arrive_as_a_local_folder(cloud):
    berth("project", "bucket", project(), "gs://models", *cloud)
    endpoint = deployed(upload(artifact_uri="gs://models/m/1"))
    folder = Path(endpoint.predict([1]).metadata["env"]["AIP_STORAGE_URI"])
    assert (folder / "weights").read_bytes() == WEIGHTS


def test_a_backlog_grows_a_deployment(cloud):
    berth("project", "monitoring", project(), *cloud)
    subscription = {"project_id": "queues", "subscription_id": "jobs"}
    endpoint = preview.Model(upload().resource_name).deploy(
        machine_type=SMALL,
        max_replica_count=5,
        autoscaling_target_pubsub_num_undelivered_messages=10,
        autoscaling_pubsub_subscription_labels=subscription,
    )
    assert targets(endpoint.list_models()[0]) == {BACKLOG: 10}
    until(lambda: deployments()[0]["desired"] == 3)
