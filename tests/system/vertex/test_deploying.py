"""Deploying, splitting traffic, mutating, and what is refused."""

import pytest
from google.api_core import exceptions
from google.cloud import aiplatform, aiplatform_v1, aiplatform_v1beta1
from google.cloud.aiplatform.preview import models as preview
from support import (
    COMMAND,
    CPU,
    REQUESTS,
    SMALL,
    berth,
    client,
    deployed,
    deployments,
    project,
    refused,
    resources,
    start_deploy,
    start_mutation,
    targets,
    until,
    upload,
)

MIN = "dedicated_resources.min_replica_count"
MAX = "dedicated_resources.max_replica_count"


def versions_answering(endpoint):
    return {endpoint.predict([1]).model_version_id for _ in range(30)}


def pids():
    return {it["pid"] for each in deployments() for it in each["replicas"]}


def test_traffic_is_split_and_moved_between_versions():
    first = upload()
    second = upload(parent_model=first.name)
    endpoint = deployed(first)
    deployed(second, endpoint=endpoint, traffic_percentage=50)
    old, new = sorted(endpoint.list_models(), key=lambda it: it.model_version_id)
    assert endpoint.traffic_split == {old.id: 50, new.id: 50}
    assert versions_answering(endpoint) == {"1", "2"}

    endpoint.update(traffic_split={old.id: 0, new.id: 100})
    assert versions_answering(endpoint) == {"2"}
    with refused(exceptions.InvalidArgument, "100"):
        endpoint.update(traffic_split={old.id: 30, new.id: 30})
    with refused(exceptions.FailedPrecondition, "traffic"):
        client("Endpoint").undeploy_model(
            endpoint=endpoint.resource_name, deployed_model_id=new.id
        )
    with refused(exceptions.FailedPrecondition, "undeploy"):
        first.delete()
    with refused(exceptions.FailedPrecondition, "undeploy"):
        endpoint.delete()
    [use] = aiplatform.Model(
        second.versioned_resource_name
    ).gca_resource.deployed_models
    assert (use.endpoint, use.deployed_model_id) == (endpoint.resource_name, new.id)

    endpoint.undeploy(new.id, traffic_split={old.id: 100})
    assert versions_answering(endpoint) == {"1"}
    deployed(second, endpoint=endpoint, traffic_percentage=100)
    assert versions_answering(endpoint) == {"2"}
    endpoint.undeploy_all()
    assert (endpoint.list_models(), endpoint.traffic_split) == ([], {})
    with pytest.raises(ValueError, match="FAILED_PRECONDITION"):
        endpoint.predict([1])


def test_a_deploy_with_no_options_runs_in_the_background():
    endpoint = upload("plain", sync=False).deploy(sync=False)
    endpoint.wait()
    [it] = endpoint.list_models()
    assert it.dedicated_resources.machine_spec.machine_type == "n1-standard-2"
    assert (it.display_name, it.id.isdigit()) == ("plain", True)
    assert [(it["min"], it["max"], it["ready"]) for it in deployments()] == [(1, 1, 1)]


@pytest.mark.parametrize("version", [aiplatform_v1, aiplatform_v1beta1])
def test_a_mutation_follows_its_mask_and_restarts_nothing(version):
    endpoint = aiplatform.Endpoint.create("e")
    wanted = resources(max_replica_count=3)
    operation = start_deploy(
        endpoint, upload(), version, id="42", dedicated_resources=wanted
    )
    assert operation.result().deployed_model.id == "42"
    assert endpoint.traffic_split == {"42": 100}
    before = pids()

    change = {
        "min_replica_count": 2,
        "max_replica_count": 9,
        "autoscaling_metric_specs": [{"metric_name": REQUESTS, "target": 600}],
    }
    paths = [MIN, "dedicated_resources.autoscaling_metric_specs"]
    operation = start_mutation(endpoint, paths, version, dedicated_resources=change)
    after = operation.result().deployed_model
    assert targets(after) == {REQUESTS: 600}
    assert [(it["min"], it["max"], it["ready"]) for it in deployments()] == [(2, 3, 2)]
    assert before < pids()

    machine = ["dedicated_resources.machine_spec"]
    with refused(exceptions.InvalidArgument, "(?i)machine_?spec"):
        start_mutation(endpoint, machine, version, dedicated_resources=resources())
    with refused(exceptions.InvalidArgument, "(?i)max_?replica"):
        change = {"max_replica_count": 1}
        start_mutation(endpoint, [MAX], version, dedicated_resources=change)


def test_automatic_resources_take_only_counts():
    endpoint = aiplatform.Endpoint.create("e")
    counts = {"min_replica_count": 1, "max_replica_count": 2}
    start_deploy(endpoint, upload(), automatic_resources=counts).result()
    paths, change = ["automatic_resources.max_replica_count"], {"max_replica_count": 4}
    start_mutation(endpoint, paths, automatic_resources=change).result()
    assert endpoint.list_models()[0].automatic_resources.max_replica_count == 4
    with refused(exceptions.InvalidArgument):
        start_mutation(endpoint, [MAX], dedicated_resources=change)


def test_a_second_mutation_waits_its_turn(tmp_path):
    hold = tmp_path / "hold"
    script = f'while [ -e {hold} ]; do sleep 0.1; done; exec "$@"'
    model = upload(serving_container_command=["sh", "-c", script, "sh", *COMMAND])
    endpoint = deployed(model, max_replica_count=3)
    hold.touch()
    grow = start_mutation(endpoint, [MIN], dedicated_resources={"min_replica_count": 2})
    with refused(exceptions.FailedPrecondition, "one change at a time"):
        start_mutation(endpoint, [MAX], dedicated_resources={"max_replica_count": 4})
    assert not grow.done()
    hold.unlink()
    assert grow.result().deployed_model.dedicated_resources.min_replica_count == 2


def test_a_deploy_succeeds_at_its_required_count():
    # The host has room for two of these.
    endpoint = deployed(
        machine_type="e2-highcpu-8", min_replica_count=3, required_replica_count=2
    )
    [it] = endpoint.list_models()
    assert it.status.available_replica_count == 2
    assert it.dedicated_resources.required_replica_count == 2
    until(lambda: endpoint.list_models()[0].status.message)


def test_a_failed_deploy_says_why_and_leaves_nothing():
    command = ["sh", "-c", "echo no weights; exit 3"]
    endpoint = aiplatform.Endpoint.create("e")
    with pytest.raises(exceptions.GoogleAPICallError, match="no weights"):
        deployed(upload(serving_container_command=command), endpoint=endpoint)
    assert (endpoint.list_models(), endpoint.traffic_split) == ([], {})
    until(lambda: not deployments())


def test_a_deploy_that_never_gets_ready_is_cancelled_or_times_out():
    never = {"serving_container_command": ["sleep", "600"]}
    endpoint = aiplatform.Endpoint.create("e")
    operation = start_deploy(endpoint, upload(**never), dedicated_resources=resources())
    client("Endpoint").cancel_operation({"name": operation.operation.name})
    assert isinstance(operation.exception(), exceptions.Cancelled)
    model = upload(**never, serving_container_deployment_timeout=1)
    with pytest.raises(exceptions.FailedPrecondition, match="0 of 1 replicas"):
        deployed(model, endpoint=endpoint)
    until(lambda: not deployments())


def test_a_quota_bounds_a_deploy():
    berth("quota", "set", project(), "--cpus", 3)
    model = upload()
    with refused(exceptions.ResourceExhausted, "quota"):
        deployed(model, min_replica_count=2)
    endpoint = deployed(model, min_replica_count=2, required_replica_count=1)
    until(lambda: "quota" in endpoint.list_models()[0].status.message)


def test_preview_deploys_scale_to_zero():
    model = preview.Model(upload().resource_name)
    endpoint = model.deploy(
        machine_type=SMALL,
        min_replica_count=0,
        max_replica_count=3,
        initial_replica_count=2,
        min_scaleup_period=300,
        idle_scaledown_period=600,
    )
    assert [(it["min"], it["desired"]) for it in deployments()] == [(0, 2)]
    assert endpoint.predict([1]).predictions == [1]
    beta = client("Endpoint", aiplatform_v1beta1)
    [it] = beta.get_endpoint(name=endpoint.resource_name).deployed_models
    zero = it.dedicated_resources.scale_to_zero_spec
    assert zero.min_scaleup_period.seconds == 300
    assert zero.idle_scaledown_period.seconds == 600
    # The v1 result of an operation must hold none of those fields.
    change = {"max_replica_count": 4}
    start_mutation(endpoint, [MAX], dedicated_resources=change).result()

    model.deploy(endpoint, machine_type=SMALL, min_replica_count=0)
    assert len(endpoint.list_models()) == 2


def test_a_bad_deploy_is_refused_at_once_by_field():
    model, endpoint = upload(), aiplatform.Endpoint.create("e")
    brief = {"idle_scaledown_period": "10s"}
    tpu = {"accelerator_type": "TPU_V5_LITEPOD", "accelerator_count": 1}
    for field, wanted in {
        "maxReplicaCount": resources(min_replica_count=3, max_replica_count=2),
        "minReplicaCount": resources(min_replica_count=-1),
        "requiredReplicaCount": resources(required_replica_count=2),
        "machineType": resources({"machine_type": "z9-enormous"}),
        "acceleratorType": resources(tpu),
        "tpuTopology": resources({"tpu_topology": "2x2"}),
        "multihostGpuNodeCount": resources({"multihost_gpu_node_count": 2}),
        "metricName": resources(autoscaling_metric_specs=[{"metric_name": "heat"}]),
        "target": resources(
            autoscaling_metric_specs=[{"metric_name": CPU, "target": 101}]
        ),
        "idleScaledownPeriod": resources(min_replica_count=0, scale_to_zero_spec=brief),
    }.items():
        with refused(exceptions.InvalidArgument, field):
            start_deploy(
                endpoint, model, aiplatform_v1beta1, dedicated_resources=wanted
            )

    explained = {"parameters": {"sampled_shapley_attribution": {"path_count": 3}}}
    for field, more in {
        "trafficSplit": {"split": {"0": 60}},
        "explanationSpec": {"explanation_spec": explained},
    }.items():
        with refused(exceptions.InvalidArgument, field):
            start_deploy(endpoint, model, dedicated_resources=resources(), **more)
    with refused(exceptions.InvalidArgument, "containerSpec"):
        aiplatform.Model.upload(display_name="no container")
    with refused(exceptions.InvalidArgument, "AIP_MODE"):
        upload(serving_container_environment_variables={"AIP_MODE": "mine"})
    assert deployments() == []
