"""An application that knows only a gateway, at GATEWAY, and holds only an `infer` token."""

import os

import pytest
from google.cloud import aiplatform
from google.oauth2.credentials import Credentials
from support import HOST, JSON, berth, deployed, project

GATEWAY = os.environ["GATEWAY"]


@pytest.mark.parametrize("transport", ["grpc", "rest"])
@pytest.mark.parametrize("labels", [{}, {"berth-dedicated": "false"}])
def test_predictions_stay_on_the_gateway(transport, labels):
    berth("project", "trust", project())
    name = deployed(endpoint=aiplatform.Endpoint.create("e", labels=labels)).name
    token = berth(
        "token", "create", project(), "--role", "infer", "--project", project()
    )
    aiplatform.init(project=project(), api_endpoint=GATEWAY, api_transport=transport)
    try:
        endpoint = aiplatform.Endpoint(name, credentials=Credentials(token))
        assert endpoint.predict([1]).predictions == [1]
        if labels:
            assert not endpoint.dedicated_endpoint_enabled
        else:
            assert endpoint.dedicated_endpoint_dns == GATEWAY
            assert endpoint.raw_predict(b'{"instances": [2]}', JSON).ok
    finally:
        aiplatform.init(project=project(), api_endpoint=HOST)
