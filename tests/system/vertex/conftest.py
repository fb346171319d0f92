"""Gives each flow a project of its own, and frees what it deployed."""

import hashlib
import logging

import pytest
from google.cloud import aiplatform
from google.oauth2.credentials import Credentials
from support import HOST, LOCATION, TOKEN, TRANSPORT, berth, deployments, project, until

logging.disable(logging.INFO)


@pytest.fixture(autouse=True)
def own_project(request):
    digest = hashlib.sha256(request.node.nodeid.encode()).hexdigest()
    aiplatform.init(
        project=f"p-{digest[:8]}",
        location=LOCATION,
        credentials=Credentials(TOKEN),
        api_endpoint=HOST,
        api_transport=TRANSPORT,
    )
    yield
    for endpoint in aiplatform.Endpoint.list():
        if any(it.id == endpoint.name for it in endpoint.gca_resource.deployed_models):
            berth("delete", endpoint.name, "--project", project())
        else:
            endpoint.delete(force=True)
    until(lambda: not deployments())
