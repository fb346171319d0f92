//! Bounds and timings that more than one component relies on.

use std::time::Duration;

pub const MAX_NAME_BYTES: usize = 63;
pub const MAX_SPEC_FILE_BYTES: usize = 1 << 20;
pub const MAX_SPECS_PER_FILE: usize = 1000;
/// Command, arguments and environment together. Every replica's assignment carries them.
pub const MAX_COMMAND_BYTES: usize = 64 << 10;
pub const MAX_ARTIFACTS_PER_SPEC: usize = 16;
/// Of a container's cache folders, and of its mounts.
pub const MAX_FOLDERS_PER_SPEC: usize = 16;
pub const MAX_PATH_BYTES: usize = 1024;
/// A URL signed with temporary credentials takes about half of this.
pub const MAX_URL_BYTES: usize = 4096;
pub const MAX_REPLICAS_PER_DEPLOYMENT: u32 = 1000;
/// Half of the default port range, and few enough that an assignment set fits in one frame.
pub const MAX_REPLICAS_PER_HOST: usize = 500;
pub const MAX_GPUS_PER_HOST: u32 = 64;
pub const MAX_STRANGERS_PER_HOST: usize = 64;
/// Below the number of streams that one gateway may open to a supervisor.
pub const MAX_CONCURRENCY_LIMIT: u32 = 8192;
pub const MAX_SCHEDULERS: usize = 5;
/// Bounds the samples that each scheduler keeps for a deployment.
pub const MAX_INTERVALS_PER_WINDOW: u32 = 10_000;
pub const MAX_METRICS_PER_SPEC: usize = 8;
pub const MAX_SCHEDULES_PER_SPEC: usize = 1000;
/// Two weeks and a day, so that a weekly pattern can be seen twice.
pub const HISTORY_HOURS_PER_DEPLOYMENT: usize = 15 * 24;
/// Shared out evenly. An hour is under 1 KiB of a snapshot.
pub const HISTORY_HOURS_PER_CLUSTER: usize = 250 * HISTORY_HOURS_PER_DEPLOYMENT;
pub const MAX_LOG_TAIL_LINES: u32 = 10_000;
/// The most that one replica returns for one `berth logs` call.
pub const MAX_LOG_TAIL_BYTES: usize = 512 << 10;

/// The period over which a CPU limit holds. It is the kernel's default.
pub const CPU_PERIOD_MICROS: u64 = 100_000;

/// How often agents and gateways report when nothing changes.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A host that is silent for this long gets no new replicas, and its readings are unknown.
pub const SUSPECT_AFTER: Duration = Duration::from_secs(5);
/// How long a request may wait at a gateway for a ready replica to have room.
pub const QUEUE_TIME_LIMIT: Duration = Duration::from_secs(120);
/// How long a stopping replica may take to finish its requests.
pub const DRAIN_DEADLINE: Duration = Duration::from_secs(600);
/// A deploy fails once a replica has exited this often without becoming ready.
pub const FAILED_STARTS_PER_DEPLOY: u32 = 3;
/// A deploy fails once hosts have this often been unable to prepare a replica, and none is untried.
pub const SETBACKS_PER_DEPLOY: u32 = 3;
/// For each deployment.
pub const SETBACK_HOSTS_KEPT: usize = 32;
/// A host that is silent for this long has its replicas replaced.
pub const LOST_AFTER: Duration = Duration::from_secs(30);
pub const MAX_SECRET_BYTES: usize = 16 << 10;
pub const MAX_SECRETS_PER_SPEC: usize = 16;
/// Every gateway holds them all.
pub const MAX_TOKENS: usize = 10_000;
pub const AUDIT_RECORDS_KEPT: usize = 1000;

pub const MAX_MODELS: usize = 10_000;
pub const MAX_VERSIONS_PER_MODEL: usize = 1000;
/// Every gateway holds them all.
pub const MAX_ENDPOINTS: usize = 10_000;
pub const MAX_DEPLOYMENTS_PER_ENDPOINT: usize = 100;
/// Those that still run are kept as well.
pub const OPERATIONS_KEPT: usize = 5000;
pub const OPERATIONS_KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// Of those that admins add.
pub const MAX_MACHINE_TYPES: usize = 1000;
/// Registries, bucket prefixes and storage roots together.
pub const MAX_SETTINGS_PER_PROJECT: usize = 256;

pub const MAX_UNFINISHED_JOBS: usize = 1000;
/// Of those that have ended.
pub const JOBS_KEPT: usize = 1000;
pub const JOB_TROUBLES_KEPT: usize = 20;
/// The log records each.
pub const MAX_SHARDS: u32 = 4000;
/// A replica that fails this many tasks in a row gets no more. So often is publishing tried, too.
pub const SETBACKS_PER_WORKER: u32 = 3;
pub const MAX_URIS_PER_JOB: usize = 1000;
/// Each of its hosts holds their list.
pub const MAX_FILES_PER_JOB: usize = 10_000;
pub const MAX_BATCH_SIZE: u32 = 10_000;
/// A line or row of a job's input.
pub const MAX_RECORD_BYTES: usize = 10 << 20;
