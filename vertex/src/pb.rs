//! The messages of `proto/`, without the fields that are refused or never set.

pub use google::api::HttpBody;
pub use google::cloud::aiplatform::v1beta1::*;
pub use google::longrunning::*;
pub use google::rpc::*;
pub use prost_types::{Any, Duration, FieldMask, Timestamp, Value};

mod google {
    pub mod api {
        include!(concat!(env!("OUT_DIR"), "/google.api.rs"));
    }
    pub mod cloud {
        pub mod aiplatform {
            pub mod v1beta1 {
                include!(concat!(env!("OUT_DIR"), "/google.cloud.aiplatform.v1beta1.rs"));
            }
        }
    }
    pub mod longrunning {
        include!(concat!(env!("OUT_DIR"), "/google.longrunning.rs"));
    }
    pub mod rpc {
        include!(concat!(env!("OUT_DIR"), "/google.rpc.rs"));
    }
}
