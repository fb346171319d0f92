"""Models and endpoints as records: versions, updates, lists and ids."""

import copy

import pytest
from google.api_core import exceptions
from google.cloud import aiplatform, aiplatform_v1, aiplatform_v1beta1
from support import COMMAND, IMAGE, client, parent, refused, upload

VERSIONS = pytest.mark.parametrize("version", [aiplatform_v1, aiplatform_v1beta1])


def names(found):
    return [it.display_name for it in found]


def aliases(model):
    versions = model.versioning_registry.list_versions()
    return {it.version_id: sorted(it.version_aliases) for it in versions}


def test_a_model_reads_back_as_it_was_uploaded():
    upload(
        "推論 <b>",
        model_id="my_model-1",
        description="about",
        labels={"team": "a"},
        version_description="first",
        serving_container_args=["--size", "$(SIZE)"],
        serving_container_environment_variables={"SIZE": "3"},
        serving_container_ports=[7080],
        serving_container_predict_route="/predict",
        serving_container_health_route="/health",
        serving_container_deployment_timeout=600,
        serving_container_shared_memory_size_mb=64,
        serving_container_startup_probe_exec=["true"],
        serving_container_startup_probe_period_seconds=2,
        instance_schema_uri="gs://schemas/instance.yaml",
    )
    model = aiplatform.Model("my_model-1")
    assert model.resource_name == f"{parent()}/models/my_model-1"
    assert (model.display_name, model.description) == ("推論 <b>", "about")
    assert (model.labels, model.version_description) == ({"team": "a"}, "first")
    assert (model.version_id, model.version_aliases) == ("1", ["default"])
    assert model.create_time == model.version_create_time
    assert model.predict_schemata.instance_schema_uri == "gs://schemas/instance.yaml"
    assert "jsonl" in model.supported_input_storage_formats
    assert model.container_spec == aiplatform_v1.ModelContainerSpec(
        image_uri=IMAGE,
        command=COMMAND,
        args=["--size", "$(SIZE)"],
        env=[{"name": "SIZE", "value": "3"}],
        ports=[{"container_port": 7080}],
        predict_route="/predict",
        health_route="/health",
        deployment_timeout="600s",
        shared_memory_size_mb=64,
        startup_probe={"exec_": {"command": ["true"]}, "period_seconds": 2},
    )


def test_versions_are_numbered_and_aliases_move():
    first = upload()
    upload(parent_model=first.resource_name, is_default_version=False)
    third = upload(parent_model=first.name, version_aliases=["stable"])
    assert third.versioned_resource_name == f"{first.resource_name}@3"
    assert aliases(first) == {"1": [], "2": [], "3": ["default", "stable"]}
    assert aiplatform.Model(first.name).version_id == "3"
    assert [it.version_id for it in aiplatform.Model.list()] == ["3"]

    registry = first.versioning_registry
    registry.add_version_aliases(["stable", "old"], version="2")
    registry.remove_version_aliases(["old"], version="2")
    registry.update_version("2", version_description="second", labels={"k": "v"})
    second = aiplatform.Model(f"{first.name}@stable")
    assert (second.version_id, second.version_description) == ("2", "second")
    assert second.labels == {"k": "v"}
    found = registry.list_versions(filter="labels.k=v")
    assert [it.version_id for it in found] == ["2"]

    with refused(exceptions.FailedPrecondition, "default"):
        registry.delete_version("3")
    registry.delete_version("1")
    assert aliases(first) == {"2": ["stable"], "3": ["default"]}
    with refused(exceptions.NotFound):
        registry.get_model("1")
    third.delete()
    assert aiplatform.Model.list() == []


@pytest.mark.parametrize("kind", ["Model", "Endpoint"])
def test_an_update_changes_only_what_it_names(kind):
    create = upload if kind == "Model" else aiplatform.Endpoint.create
    made = create("before", description="kept", labels={"a": "1"})
    created = made.create_time
    stale = copy.copy(made)
    made.update(display_name="after", labels={"b": "2"})
    with refused(exceptions.Aborted, "etag"):
        stale.update(description="lost")
    again = getattr(aiplatform, kind)(made.name).gca_resource
    assert (again.display_name, again.description) == ("after", "kept")
    assert again.labels == {"b": "2"}
    assert again.create_time == created < again.update_time


@pytest.mark.parametrize("kind", ["Model", "Endpoint"])
def test_lists_are_filtered_and_ordered(kind):
    create = upload if kind == "Model" else aiplatform.Endpoint.create
    b = create("b", labels={"env": "prod", "gpu": "yes"})
    create("a b", labels={"env": "test"})
    create("c")
    find = getattr(aiplatform, kind).list
    for text, expected in {
        'display_name="a b"': ["a b"],
        "displayName=c": ["c"],
        'display_name!="b"': ["a b", "c"],
        f"{kind.lower()}={b.name}": ["b"],
        f'{kind.lower()}="{b.name}"': ["b"],
        "labels.env=prod": ["b"],
        "labels.env:*": ["a b", "b"],
        "labels:gpu": ["b"],
        'labels.env:* AND display_name="b"': ["b"],
        'labels.gpu:* OR labels.env="test"': ["a b", "b"],
        'display_name="absent"': [],
    }.items():
        assert sorted(names(find(filter=text))) == expected, text
    assert names(find(order_by="display_name")) == ["a b", "b", "c"]
    assert names(find(order_by="create_time desc")) == ["c", "a b", "b"]
    assert find(location="europe-west4") == find(project="another") == []
    with refused(exceptions.InvalidArgument, "filter"):
        find(filter="colour=red")


@VERSIONS
def test_low_level_clients_page_through_what_they_made(version):
    models, endpoints = client("Model", version), client("Endpoint", version)
    container = {"image_uri": IMAGE, "command": COMMAND}
    for name in "abcde":
        model = {"display_name": name, "container_spec": container}
        made = models.upload_model(parent=parent(), model=model).result()
        assert made.model_version_id == "1"
        endpoint = {"display_name": name}
        operation = endpoints.create_endpoint(parent=parent(), endpoint=endpoint)
        assert operation.result().display_name == name
        assert operation.metadata.generic_metadata.create_time

    request = {"parent": parent(), "page_size": 2}
    for pager, field in [
        (models.list_models(request), "models"),
        (endpoints.list_endpoints(request), "endpoints"),
    ]:
        pages = [names(getattr(page, field)) for page in pager.pages]
        assert [len(page) for page in pages] == [2, 2, 1]
        assert sorted(name for page in pages for name in page) == list("abcde")

    models.delete_model(name=made.model).result()
    endpoints.delete_endpoint(name=operation.result().name).result()
    assert sorted(names(models.list_models(parent=parent()))) == list("abcd")
    assert sorted(names(endpoints.list_endpoints(parent=parent()))) == list("abcd")


@VERSIONS
def test_an_operation_can_be_read_by_another_client(version):
    endpoint = {"display_name": "e"}
    started = client("Endpoint", version).create_endpoint(
        parent=parent(), endpoint=endpoint, endpoint_id="123456789"
    )
    request = {"name": started.operation.name}
    operation = client("Endpoint", version).get_operation(request)
    assert operation.done
    assert version.Endpoint.deserialize(operation.response.value).name == (
        f"{parent()}/endpoints/123456789"
    )


def test_ids_are_checked_and_not_reused():
    upload(model_id="taken")
    aiplatform.Endpoint.create("e", endpoint_id="taken")
    with refused(exceptions.AlreadyExists, "taken"):
        upload(model_id="taken")
    with refused(exceptions.AlreadyExists, "taken"):
        aiplatform.Endpoint.create("e", endpoint_id="taken")
    with refused(exceptions.InvalidArgument, "(?i)model_?id"):
        upload(model_id="9lives")
    with refused(exceptions.InvalidArgument, "(?i)endpoint_?id"):
        aiplatform.Endpoint.create("e", endpoint_id="Not Valid")
    with refused(exceptions.NotFound, "absent"):
        aiplatform.Model("absent")
    with refused(exceptions.NotFound, "absent"):
        aiplatform.Endpoint("absent").list_models()
