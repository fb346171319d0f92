"""berth's own schema against the SDK's descriptors. SCHEMA names a file that holds it."""

import os
from pathlib import Path

import grpc
import pytest
from google.cloud import aiplatform_v1, aiplatform_v1beta1
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from support import HOST, TOKEN, client

BETA = "google.cloud.aiplatform.v1beta1"
SDK, OURS = descriptor_pool.Default(), descriptor_pool.DescriptorPool()
FILES = descriptor_pb2.FileDescriptorSet.FromString(
    Path(os.environ["SCHEMA"]).read_bytes()
).file
for file in FILES:
    OURS.Add(file)


def find(pool, name):
    try:
        return pool.FindMessageTypeByName(name)
    except KeyError:
        return None


def in_v1(name):
    return name.replace(BETA, "google.cloud.aiplatform.v1")


def with_nested(messages):
    for message in messages:
        yield message
        yield from with_nested(message.nested_types)


def our_messages():
    for file in FILES:
        if file.package not in ("berth", "google.protobuf"):
            top = OURS.FindFileByName(file.name).message_types_by_name.values()
            yield from with_nested(top)


def marks(field):
    kind = OURS.FindMessageTypeByName("google.protobuf.FieldOptions")
    options = field.GetOptions().SerializeToString()
    options = message_factory.GetMessageClass(kind).FromString(options)
    return {mark.name for mark, _ in options.ListFields()}


def shape(field, opaque):
    """What a field is on the wire and in JSON. The SDK adds `_` to Python's own words."""
    named = field.message_type or field.enum_type
    kind = in_v1(named.full_name) if named else field.type
    if opaque and field.message_type:
        kind = field.TYPE_BYTES
    values = field.enum_type and {it.name: it.number for it in field.enum_type.values}
    return field.name.rstrip("_"), field.number, kind, field.is_repeated, values


@pytest.mark.parametrize("ours", list(our_messages()), ids=lambda it: it.full_name)
def test_a_message_has_the_sdks_fields(ours):
    # Google's `Status.details` holds these, and only berth sends them.
    partial = ours.full_name.startswith("google.rpc.BadRequest")
    partial |= ours.name.endswith(("Response", "OperationMetadata"))
    versions = {
        "v1_only": SDK.FindMessageTypeByName(ours.full_name),
        "beta": find(SDK, in_v1(ours.full_name)),
    }
    for absent, theirs in versions.items():
        if theirs is None:
            users = (it for message in our_messages() for it in message.fields)
            users = [it for it in users if it.message_type is ours]
            assert all("beta" in marks(it) for it in users)
            continue
        fields = [it for it in ours.fields if absent not in marks(it)]
        opaque = {it.number for it in fields if marks(it) & {"refused", "never_set"}}
        opaque &= {it.number for it in fields if it.type == it.TYPE_BYTES}
        expected = {it.number: shape(it, it.number in opaque) for it in theirs.fields}
        if partial:
            known = ours.fields_by_number
            expected = {key: it for key, it in expected.items() if key in known}
        assert {it.number: shape(it, False) for it in fields} == expected


@pytest.mark.parametrize("version", [aiplatform_v1, aiplatform_v1beta1])
@pytest.mark.parametrize("service", ["Model", "Endpoint", "Prediction", "Job"])
def test_a_method_is_served_if_the_schema_has_its_request(version, service):
    package = version.__name__.replace("aiplatform_", "aiplatform.")
    stubs = client(service, version).transport._stubs
    channel = grpc.secure_channel(HOST, grpc.ssl_channel_credentials())
    served, expected = set(), set()
    for method in (name.title().replace("_", "") for name in stubs):
        call = channel.unary_stream(f"/{package}.{service}Service/{method}")
        with pytest.raises(grpc.RpcError) as refusal:
            list(call(b"", metadata=[("authorization", f"Bearer {TOKEN}")]))
        if refusal.value.code() != grpc.StatusCode.UNIMPLEMENTED:
            assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT, method
            served.add(method)
        if find(OURS, f"{BETA}.{method}Request"):
            expected.add(method)
    assert served == expected != set()
