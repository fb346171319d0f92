"""Every way to call a deployed model, and what the model sees."""

import asyncio
import json

import pytest
from google.api import httpbody_pb2
from google.api_core import exceptions
from google.auth.exceptions import RefreshError
from google.cloud import aiplatform, aiplatform_v1, aiplatform_v1beta1
from google.oauth2.credentials import Credentials
from support import (
    HOST,
    JSON,
    SMALL,
    TOKEN,
    TRANSPORT,
    apply,
    berth,
    client,
    deployed,
    deployments,
    project,
    refused,
    until,
    upload,
)

INSTANCES = [[1, 2.5, -3], {"text": "推論", "flag": True, "none": None}, "plain"]
OPT_OUT = {"berth-dedicated": "false"}
ROUTES = {"AIP_PREDICT_ROUTE": "/predict"}


def body(**parameters):
    return json.dumps({"instances": INSTANCES, "parameters": parameters}).encode()


def test_the_high_level_calls_reach_berth_and_not_google(tmp_path):
    model = upload()
    endpoint = aiplatform.Endpoint(deployed(model).name)
    assert endpoint.dedicated_endpoint_enabled
    assert endpoint.dedicated_endpoint_dns == HOST

    for use_raw_predict in [False, True]:
        answer = endpoint.predict(INSTANCES, {"k": 1}, use_raw_predict=use_raw_predict)
        assert answer.predictions == INSTANCES
        assert answer.deployed_model_id == endpoint.list_models()[0].id
        assert answer.model_resource_name == model.resource_name
        assert answer.model_version_id == "1"
        assert json.loads(answer.metadata["body"])["parameters"] == {"k": 1}
        assert "authorization" not in answer.metadata["headers"]

    answer = endpoint.raw_predict(bytes(range(256)), {"Content-Type": "image/png"})
    assert answer.content == bytes(reversed(range(256)))
    assert answer.headers["Content-Type"] == "image/png"
    assert endpoint.raw_predict(body(status=422), JSON).status_code == 422
    with pytest.raises(ValueError, match="as told"):
        endpoint.predict(INSTANCES, {"status": 500})
    with refused(exceptions.MethodNotImplemented, "(?i)explain"):
        endpoint.explain(INSTANCES)
    large = ["x" * 3_000_000]
    assert endpoint.predict(large).predictions == large

    lines = endpoint.stream_raw_predict(body(stream=str(tmp_path / "go")), JSON)
    assert next(lines) == b"first"
    (tmp_path / "go").touch()
    assert list(lines) == [b"last"]


@pytest.mark.parametrize("version", [aiplatform_v1, aiplatform_v1beta1])
def test_the_low_level_calls(version, tmp_path):
    model = upload()
    endpoint = deployed(model)
    name, calls = endpoint.resource_name, client("Prediction", version)

    answer = calls.predict(endpoint=name, instances=INSTANCES, parameters={"k": 1})
    answer = type(answer).to_dict(answer)
    assert answer["predictions"] == INSTANCES
    assert answer["deployed_model_id"] == endpoint.list_models()[0].id
    assert (answer["model"], answer["model_version_id"]) == (model.resource_name, "1")
    if TRANSPORT == "grpc":
        sent = json.loads(answer["metadata"]["body"])["instances"][0]
        assert [type(number) for number in sent] == [int, float, int]
    with refused(exceptions.InvalidArgument, "as told"):
        calls.predict(endpoint=name, instances=[1], parameters={"status": 400})

    image = httpbody_pb2.HttpBody(content_type="image/png", data=b"\x00\xff\x01")
    answer = calls.raw_predict(endpoint=name, http_body=image)
    assert (answer.content_type, answer.data) == ("image/png", b"\x01\xff\x00")

    data = body(stream=str(tmp_path))
    request = httpbody_pb2.HttpBody(content_type="application/json", data=data)
    parts = calls.stream_raw_predict(endpoint=name, http_body=request)
    assert b"".join(part.data for part in parts) == b"first\nlast\n"


def test_the_async_client_predicts():
    async def predict(endpoint):
        calls = aiplatform_v1.PredictionServiceAsyncClient(
            credentials=Credentials(TOKEN), client_options={"api_endpoint": HOST}
        )
        async with calls:
            return await calls.predict(endpoint=endpoint, instances=["a"])

    assert asyncio.run(predict(deployed().resource_name)).predictions == ["a"]


def test_invoke_reaches_any_route(tmp_path):
    endpoint = deployed(upload(serving_container_invoke_route_prefix="/*"))
    for named in [None, endpoint.list_models()[0].id]:
        answer = endpoint.invoke("/v1/chat:go?n=2", body(), JSON, named)
        assert answer.json()["metadata"]["path"] == "/v1/chat:go?n=2"
    lines = endpoint.invoke("/s", body(stream=str(tmp_path)), JSON, stream=True)
    assert list(lines) == [b"first", b"last"]


def test_an_endpoint_that_opts_out_predicts_on_the_clients_transport():
    endpoint = aiplatform.Endpoint.create("shared", labels=OPT_OUT)
    deployed(endpoint=endpoint)
    assert not endpoint.dedicated_endpoint_enabled
    assert endpoint.predict(INSTANCES).predictions == INSTANCES
    with refused(exceptions.InvalidArgument, "as told"):
        endpoint.predict(INSTANCES, {"status": 400})

    asked = aiplatform.Endpoint.create(
        "asked", labels=OPT_OUT, dedicated_endpoint_enabled=True
    )
    assert asked.dedicated_endpoint_dns == HOST
    berth("project", "endpoints", project(), "shared")
    assert not aiplatform.Endpoint.create("plain").dedicated_endpoint_enabled


def test_the_inference_timeout_ends_a_slow_call():
    endpoint = aiplatform.Endpoint.create(
        "e", dedicated_endpoint_enabled=True, inference_timeout=1
    )
    deployed(endpoint=endpoint)
    assert endpoint.raw_predict(body(sleep=5), JSON).status_code == 504


def test_an_infer_token_predicts_and_does_nothing_else():
    name = deployed().resource_name
    token = berth(
        "token", "create", project(), "--role", "infer", "--project", project()
    )
    endpoint = aiplatform.Endpoint(name, credentials=Credentials(token))
    assert endpoint.predict(INSTANCES).predictions == INSTANCES
    assert endpoint.raw_predict(body(), JSON).json()["predictions"] == INSTANCES

    endpoints = client("Endpoint", token=token)
    with refused(exceptions.PermissionDenied):
        endpoints.delete_endpoint(name=name)
    with refused(exceptions.PermissionDenied):
        endpoints.get_endpoint(name=name.replace(project(), "another"))
    # On a 401, the REST client tries to refresh the token.
    with pytest.raises((exceptions.Unauthenticated, RefreshError)):
        client("Endpoint", token="wrong").get_endpoint(name=name)


def test_the_server_gets_the_container_contract():
    model = upload(
        serving_container_args=["$(B)", "$$(B)", "$(UNSET)", "$(AIP_MODE)"],
        serving_container_environment_variables={"A": "1", "B": "$(A)2"},
    )
    endpoint = deployed(model)
    id_ = endpoint.list_models()[0].id
    seen = endpoint.predict([1]).metadata
    route = f"/v1/endpoints/{endpoint.name}/deployedModels/{id_}"
    expected = {
        "AIP_HEALTH_ROUTE": route,
        "AIP_PREDICT_ROUTE": f"{route}:predict",
        "AIP_ENDPOINT_ID": endpoint.name,
        "AIP_MODEL_NAME": endpoint.name,
        "AIP_DEPLOYED_MODEL_ID": id_,
        "AIP_VERSION_NAME": id_,
        "AIP_STORAGE_URI": "",
        "AIP_MACHINE_TYPE": SMALL,
        "AIP_ACCELERATOR_TYPE": None,
        "AIP_MODE": "PREDICTION",
        "AIP_MODE_VERSION": "1.0.0",
        "AIP_FRAMEWORK": "CUSTOM_CONTAINER",
        "B": "12",
    }
    assert {name: seen["env"].get(name) for name in expected} == expected
    assert seen["env"]["AIP_PROJECT_NUMBER"].isdigit()
    assert seen["path"] == f"{route}:predict"
    assert seen["args"] == ["12", "$(B)", "$(UNSET)", "PREDICTION"]


def test_what_apply_made_is_listed_and_called():
    apply("native", env=ROUTES)
    [endpoint] = aiplatform.Endpoint.list()
    assert [it.name for it in aiplatform.Model.list()] == [endpoint.name] == ["native"]
    assert endpoint.traffic_split == {"native": 100}
    assert endpoint.predict(INSTANCES).predictions == INSTANCES
    with refused(exceptions.FailedPrecondition, "apply|spec"):
        endpoint.undeploy_all()


def test_a_call_at_zero_gets_429_and_wakes_the_model():
    zero = {"minUptime": "3s", "idle": "1s", "cold": "reject"}
    apply("sleepy", env=ROUTES, scaling={"min": 0, "zero": zero})
    endpoint = aiplatform.Endpoint("sleepy")
    until(lambda: deployments()[0]["replicas"] == [])
    resizes = deployments()[0]["resizes"]
    with refused(exceptions.ResourceExhausted, "Model is not yet ready for inference"):
        client("Prediction").predict(endpoint=endpoint.resource_name, instances=[1])
    until(lambda: deployments()[0]["resizes"][len(resizes) :])
    until(lambda: endpoint.raw_predict(body(), JSON).ok)
