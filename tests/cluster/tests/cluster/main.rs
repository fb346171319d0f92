//! Real `berth` processes on loopback, driven as a user would drive them.

mod access;
mod batch;
mod certificates;
mod concurrency;
mod deploying;
mod failover;
mod formats;
mod gpu_health;
mod gpu_slices;
#[path = "../harness/mod.rs"]
mod harness;
mod hosts;
mod input;
mod machine_types;
mod members;
mod metric_sources;
mod metrics;
mod old_supervisors;
mod placing;
mod probes;
mod projects;
mod protocol;
mod quotas;
mod recovery;
mod replicas;
mod scaling;
mod serving;
mod simulating;
mod vertex_deploying;
mod vertex_predicting;
mod vertex_transports;
mod waiting;
mod zero;
