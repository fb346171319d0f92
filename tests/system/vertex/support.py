"""What the flows share. Their only settings are those of `berth env --vertex`, and these:

BERTH          the binary, with BERTH_CONFIG
TRANSPORT      grpc or rest
MODEL_COMMAND  a JSON list that starts model.py
"""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest
import requests
from google.api_core import exceptions
from google.cloud import aiplatform, aiplatform_v1
from google.oauth2.credentials import Credentials

HOST = os.environ["BERTH_VERTEX_ENDPOINT"]
TOKEN = os.environ["BERTH_TOKEN"]
TRANSPORT = os.environ["TRANSPORT"]
COMMAND = json.loads(os.environ["MODEL_COMMAND"])
IMAGE = "process://local"
LOCATION = "us-central1"
SMALL = "e2-highcpu-2"
JSON = {"Content-Type": "application/json"}
PATIENCE = 90

CPU = "aiplatform.googleapis.com/prediction/online/cpu/utilization"
DUTY = "aiplatform.googleapis.com/prediction/online/accelerator/duty_cycle"
REQUESTS = "aiplatform.googleapis.com/prediction/online/request_count"
BACKLOG = "pubsub.googleapis.com/subscription/num_undelivered_messages"


def project():
    return aiplatform.initializer.global_config.project


def parent():
    return f"projects/{project()}/locations/{LOCATION}"


def berth(*words, stdin=None):
    command = [os.environ["BERTH"], *map(str, words)]
    return subprocess.check_output(command, input=stdin, text=True).strip()


def deployments():
    """This project's, as `berth status` shows them."""
    every = json.loads(berth("status", "--json"))["deployments"]
    return [it for it in every if it["project"] == project()]


def apply(name, **spec):
    spec = {"name": name, "command": COMMAND, **spec}
    berth("apply", "-f", "-", "--project", project(), stdin=json.dumps(spec))


def until(look):
    deadline = time.monotonic() + PATIENCE
    while not (seen := look()):
        assert time.monotonic() < deadline, berth("status")
        time.sleep(0.2)
    return seen


def client(service, version=aiplatform_v1, token=TOKEN, host=HOST):
    """A low-level client. These ignore `aiplatform.init`."""
    return getattr(version, f"{service}ServiceClient")(
        credentials=Credentials(token),
        client_options={"api_endpoint": host},
        transport=TRANSPORT,
    )


def http(method, path, body=None):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    url = f"https://{HOST}/{path}"
    return requests.request(method, url, json=body, headers=headers, timeout=PATIENCE)


def upload(name="model", **options):
    options = {"serving_container_command": COMMAND, **options}
    return aiplatform.Model.upload(IMAGE, display_name=name, **options)


def deployed(model=None, **options):
    """An endpoint with one small deployment."""
    return (model or upload()).deploy(**{"machine_type": SMALL, **options})


def start_deploy(endpoint, model, version=aiplatform_v1, split=None, **fields):
    """The operation of a low-level deploy."""
    request = {
        "endpoint": endpoint.resource_name,
        "deployed_model": {"model": model.resource_name, **fields},
        "traffic_split": split,
    }
    return client("Endpoint", version).deploy_model(request)


def resources(machine=None, **fields):
    machine = {"machine_type": SMALL, **(machine or {})}
    return {"machine_spec": machine, "min_replica_count": 1, **fields}


def start_mutation(endpoint, paths, version=aiplatform_v1, **fields):
    request = {
        "endpoint": endpoint.resource_name,
        "deployed_model": {"id": endpoint.list_models()[0].id, **fields},
        "update_mask": {"paths": paths},
    }
    return client("Endpoint", version).mutate_deployed_model(request)


def targets(deployed_model):
    specs = deployed_model.dedicated_resources.autoscaling_metric_specs
    return {spec.metric_name: spec.target for spec in specs}


def refused(kind, saying=None):
    """Over REST the SDK has only the HTTP status to choose a class by."""
    if TRANSPORT == "rest":
        kind = exceptions.exception_class_for_http_status(kind.code)
    return pytest.raises(kind, match=saying)


def write_lines(path, instances):
    path.write_text("".join(f"{json.dumps(it)}\n" for it in instances))
    return f"file://{path}"


def output(job, kind):
    """The lines of a job's `results` or `errors` files."""
    folder = Path(job.output_info.gcs_output_directory.removeprefix("file://"))
    files = sorted(folder.glob(f"prediction.{kind}*"))
    return [json.loads(it) for file in files for it in file.read_text().splitlines()]
