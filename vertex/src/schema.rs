//! The schema at run time, and what differs between the two versions.

use std::sync::LazyLock;

use prost::{Message, Name};
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, MessageDescriptor, Value};
use serde::{Deserialize, Serialize};

use crate::pb;

/// A `FileDescriptorSet`. `proto/marks.proto` explains its field options.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Holds each of Vertex AI's messages under both versions' names, since an `Any` may use either.
static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut pool = DescriptorPool::decode(DESCRIPTORS).expect("the build made it");
    let mut copy = prost_types::FileDescriptorProto {
        name: Some("v1.proto".into()),
        package: Some(Version::V1.package().into()),
        syntax: Some("proto3".into()),
        ..Default::default()
    };
    for file in pool.files() {
        copy.dependency.push(file.name().into());
        if file.package_name() == Version::V1beta1.package() {
            copy.message_type.extend(file.file_descriptor_proto().message_type.clone());
        }
    }
    pool.add_file_descriptor_proto(copy).expect("a copy is as sound as its original");
    pool
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Version {
    V1,
    V1beta1,
}

impl Version {
    pub fn package(self) -> &'static str {
        match self {
            Self::V1 => "google.cloud.aiplatform.v1",
            Self::V1beta1 => "google.cloud.aiplatform.v1beta1",
        }
    }

    /// For an operation's `response` or `metadata`, which keep the version that started it.
    pub fn pack<M: Name>(self, message: &M) -> pb::Any {
        pb::Any {
            type_url: M::type_url().replace(Self::V1beta1.package(), self.package()),
            value: self.show(message).encode_to_vec(),
        }
    }

    /// With only the fields that this version has.
    pub fn show<M: Name>(self, message: &M) -> DynamicMessage {
        let mut shown = reflect(message);
        if self == Self::V1 {
            strip_beta(&mut shown);
        }
        shown
    }
}

pub fn descriptor<M: Name>() -> MessageDescriptor {
    POOL.get_message_by_name(&M::full_name()).expect("the type was generated from the pool")
}

pub fn reflect<M: Name>(message: &M) -> DynamicMessage {
    let mut dynamic = DynamicMessage::new(descriptor::<M>());
    dynamic.transcode_from(message).expect("the type was generated from the descriptor");
    dynamic
}

/// The value of one of the options in `proto/marks.proto`.
pub fn mark(field: &FieldDescriptor, name: &str) -> Option<Value> {
    let options = field.options();
    options.extensions().find(|(mark, _)| mark.name() == name).map(|(_, value)| value.clone())
}

fn strip_beta(message: &mut DynamicMessage) {
    let set = message.fields().map(|(field, _)| field);
    for field in set.filter(|field| mark(field, "beta").is_some()).collect::<Vec<_>>() {
        message.clear_field(&field);
    }
    for (_, value) in message.fields_mut() {
        let values = match value {
            Value::List(items) => items.as_mut_slice(),
            single => std::slice::from_mut(single),
        };
        values.iter_mut().filter_map(Value::as_message_mut).for_each(strip_beta);
    }
}

/// For keeping a message in an annex. Every message that a request held can be written.
pub fn to_json<M: Name>(message: &M) -> serde_json::Result<serde_json::Value> {
    serde_json::to_value(reflect(message))
}

/// Reads what [`to_json`] wrote, in this release or a later one.
pub fn from_json<M: Name + Default>(json: &serde_json::Value) -> serde_json::Result<M> {
    let options = prost_reflect::DeserializeOptions::new().deny_unknown_fields(false);
    let message = DynamicMessage::deserialize_with_options(descriptor::<M>(), json, &options)?;
    message.transcode_to().map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_packed_under_its_own_version() {
        let resources = pb::DedicatedResources {
            max_replica_count: 3,
            initial_replica_count: 2,
            ..Default::default()
        };
        let model =
            pb::DeployedModel { dedicated_resources: Some(resources), ..Default::default() };
        let result = pb::DeployModelResponse { deployed_model: Some(model) };
        for (version, name, has_beta) in
            [(Version::V1, "v1", false), (Version::V1beta1, "v1beta1", true)]
        {
            let operation =
                pb::Operation { response: Some(version.pack(&result)), ..Default::default() };
            let json = &to_json(&operation).unwrap()["response"];
            let url =
                format!("type.googleapis.com/google.cloud.aiplatform.{name}.DeployModelResponse");
            assert_eq!(json["@type"], url);
            let resources = &json["deployedModel"]["dedicatedResources"];
            assert_eq!(resources["maxReplicaCount"], 3);
            assert_eq!(resources.get("initialReplicaCount").is_some(), has_beta);
        }
        assert_eq!(Version::V1.pack(&()).type_url, "type.googleapis.com/google.protobuf.Empty");
    }
}
