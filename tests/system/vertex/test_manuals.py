"""Requests in the shapes that Vertex AI's manuals print, and that `gcloud beta` sends."""

import pytest
from google.cloud import aiplatform
from support import (
    BACKLOG,
    CPU,
    DUTY,
    SMALL,
    deployed,
    deployments,
    http,
    targets,
    until,
    upload,
)

L4 = {
    "machineType": "g2-standard-4",
    "acceleratorType": "NVIDIA_L4",
    "acceleratorCount": 1,
}
PARTITION = {
    "machineType": "a3-highgpu-8g",
    "acceleratorType": "NVIDIA_H100_80GB",
    "gpuPartitionSize": "1g.10gb",
    "acceleratorCount": "1",
}
ON_DUTY = {"autoscalingMetricSpecs": [{"metricName": DUTY, "target": 70}]}
SUBSCRIPTION = {"project_id": "queues", "subscription_id": "jobs"}
ON_BACKLOG = {
    "autoscalingMetricSpecs": [
        {"metricName": BACKLOG, "target": 10, "monitoredResourceLabels": SUBSCRIPTION}
    ]
}
PERIODS = {"min_scaleup_period": "300s", "idle_scaledown_period": "300s"}


def finish(method, path, body):
    answer = http(method, path, body)
    assert answer.ok, answer.text
    poll = f"v1beta1/{answer.json()['name']}"
    until(lambda: http("GET", poll).json().get("done"))
    assert "error" not in http("GET", poll).json()


def counts():
    return [(it["min"], it["max"]) for it in deployments()]


@pytest.mark.parametrize(
    ("version", "machine", "least", "more"),
    [
        ("v1", L4, 1, ON_DUTY),
        ("v1", L4, 1, ON_BACKLOG),
        ("v1", L4, 0, {"scale_to_zero_spec": PERIODS}),
        ("v1beta1", L4, 0, {"spot": False, "initialReplicaCount": 1}),
        ("v1beta1", PARTITION, 1, ON_DUTY),
        ("v1beta1", {**PARTITION, "acceleratorType": "nvidia-h100-80gb"}, 1, {}),
    ],
)
def test_a_deploy_by_hand(version, machine, least, more):
    model, endpoint = upload(), aiplatform.Endpoint.create("e")
    resources = {"machineSpec": machine, "minReplicaCount": least, "maxReplicaCount": 2}
    deployed_model = {
        "model": model.resource_name,
        "displayName": "by hand",
        "dedicatedResources": {**resources, **more},
    }
    path = f"{version}/{endpoint.resource_name}:deployModel"
    finish("POST", path, {"deployedModel": deployed_model})
    assert counts() == [(least, 2)]
    assert endpoint.predict([1]).predictions == [1]


def test_mutations_by_hand():
    endpoint = deployed(machine_type=SMALL)
    path = f"v1/{endpoint.resource_name}:mutateDeployedModel"
    id_ = endpoint.list_models()[0].id
    fields = ["min_replica_count", "max_replica_count", "autoscaling_metric_specs"]
    paths = [f"dedicated_resources.{field}" for field in fields]

    resources = {"minReplicaCount": 2, "maxReplicaCount": 4, **ON_BACKLOG}
    change = {"id": id_, "dedicatedResources": resources}
    finish("PATCH", path, {"deployedModel": change, "updateMask": {"paths": paths}})
    assert counts() == [(2, 4)]
    assert targets(endpoint.list_models()[0]) == {BACKLOG: 10}

    specs = [{"metricName": CPU, "target": 50}]
    resources = {"maxReplicaCount": 9, "autoscalingMetricSpecs": specs}
    change = {
        "id": id_,
        "dedicatedResources": resources,
        "disableContainerLogging": True,
    }
    mask = {"paths": [*paths[1:], "disable_container_logging"]}
    finish("POST", path, {"deployedModel": change, "update_mask": mask})
    assert counts() == [(2, 9)]
    [it] = endpoint.list_models()
    assert (targets(it), it.disable_container_logging) == ({CPU: 50}, True)
