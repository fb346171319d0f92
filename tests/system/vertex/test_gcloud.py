"""gcloud, set up by `berth env --vertex` alone."""

import json
import os
import subprocess

import pytest
from google.cloud import aiplatform
from support import (
    COMMAND,
    DUTY,
    IMAGE,
    LOCATION,
    PATIENCE,
    REQUESTS,
    SMALL,
    deployed,
    deployments,
    parent,
    project,
    upload,
)

# Without these, gcloud would look for Google's metadata server.
assert os.environ["CLOUDSDK_CORE_CHECK_GCE_METADATA"] == "false"
assert os.environ["CLOUDSDK_METRICS_ENVIRONMENT"]


def run(words, *more):
    command = ["gcloud", "ai", *words.split(), *more, "--quiet"]
    command += [f"--project={project()}", f"--region={LOCATION}"]
    done = subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return done.stdout


def gcloud(words, *more):
    return json.loads(run(words, *more, "--format=json") or "null")


def test_versions():
    flags = f"--container-image-uri={IMAGE} --container-command={','.join(COMMAND)}"
    gcloud(
        f"models upload --display-name=m --model-id=m {flags} --labels=team=a",
        "--container-env-vars=A=1",
        "--container-health-route=/health",
        "--container-shared-memory-size-mb=64",
        "--container-health-probe-exec=true",
    )
    more = f"--parent-model={parent()}/models/m --version-aliases=next"
    gcloud(f"models upload --display-name=m {flags} {more}")
    versions = gcloud("models list-version m")
    aliases = {it["versionId"]: it["versionAliases"] for it in versions}
    assert aliases == {"1": ["default"], "2": ["next"]}
    assert gcloud("models describe m@next")["versionId"] == "2"
    gcloud("models delete-version m@2")
    upload("other")
    [found] = gcloud("models list --filter=labels.team=a")
    assert found["containerSpec"]["env"] == [{"name": "A", "value": "1"}]
    with pytest.raises(RuntimeError, match="NOT_FOUND"):
        gcloud("models describe m@2")


def test_gpus_splits_and_updates():
    model = upload()
    gcloud("endpoints create --display-name=e --endpoint-id=123 --labels=a=1,b=2")
    deploy = f"endpoints deploy-model 123 --model={model.name} --display-name=d"
    gcloud(
        f"{deploy} --deployed-model-id=7 --machine-type=a3-highgpu-8g",
        "--accelerator=type=nvidia-h100-80gb,count=2",
        "--min-replica-count=2",
        "--required-replica-count=1",
        "--max-replica-count=3",
        "--autoscaling-metric-specs=gpu-duty-cycle=70,request-counts-per-minute=600",
        "--disable-container-logging",
    )
    assert [len(it["devices"]) for it in deployments()[0]["replicas"]] == [2, 2]
    gcloud(f"{deploy} --deployed-model-id=8 --traffic-split=0=20,7=80")
    [listed] = gcloud("endpoints list --filter=labels.a=1")
    assert listed["trafficSplit"] == {"7": 80, "8": 20}
    first, second = (it["dedicatedResources"] for it in listed["deployedModels"])
    specs = {it["metricName"]: it["target"] for it in first["autoscalingMetricSpecs"]}
    assert specs == {DUTY: 70, REQUESTS: 600}
    assert second["machineSpec"] == {"machineType": "n1-standard-2"}

    gcloud("endpoints undeploy-model 123 --deployed-model-id=7 --traffic-split=8=100")
    flags = "--clear-traffic-split --update-labels=c=3 --remove-labels=a"
    gcloud(f"endpoints update 123 {flags} --description=new")
    endpoint = aiplatform.Endpoint("123").gca_resource
    assert (endpoint.traffic_split, endpoint.labels) == ({}, {"b": "2", "c": "3"})
    assert (endpoint.display_name, endpoint.description) == ("e", "new")
    with pytest.raises(RuntimeError, match="INVALID_ARGUMENT.*machineType"):
        gcloud(f"{deploy} --machine-type={SMALL}0")


def test_raw_calls(tmp_path):
    name = deployed().name
    (tmp_path / "image").write_bytes(b"\x00\xff\x01")
    flags = f"--request=@{tmp_path}/image --http-headers=Content-Type=image/png"
    assert run(f"endpoints raw-predict {name} {flags}") == b"\x01\xff\x00"
    answer = gcloud(f"endpoints raw-predict {name}", '--request={"instances": [1]}')
    assert answer["predictions"] == [1]
    request = json.dumps({"parameters": {"stream": str(tmp_path)}})
    answer = run(f"endpoints stream-raw-predict {name}", f"--request={request}")
    # gcloud drops the line ends.
    assert answer == b"firstlast"


def test_other_services_are_not_looked_for_at_google():
    command = ["gcloud", "compute", "instances", "list", "--quiet"]
    done = subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False)
    assert b"host='compute.berth.invalid'" in done.stderr
