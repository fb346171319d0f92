//! One of each message, encoded in the format that is in force.

use std::time::Duration;

use berth_engine::{Bind, Reach, gpus};
use berth_model::access::{Grant, MemberRole, Role, Secret, TokenHash};
use berth_model::assignment::{Assignment, Assignments, ScalingAids};
use berth_model::batch::JobChange;
use berth_model::command::{Change, Command, Decision, Join, Remembered, SchedulerRecord};
use berth_model::edit::Edit;
use berth_model::hardware::{
    Booking, Claim, DeviceId, Geometry, Gpu, Inventory, Link, Mig, Part, Partition, Shape, Share,
    Slice, Slicing,
};
use berth_model::ids::{Address, Key, Name, NodeId, Stamp};
use berth_model::json_inside::Json;
use berth_model::machines::MachineChange;
use berth_model::project::ProjectChange;
use berth_model::report::{
    Condition, DeviceUse, Failure, GatewayReport, HostReport, HostUse, Life, ReplicaReport,
    ReplicaUse, Startup, Stranger, Traffic, TrafficReport,
};
use berth_model::routes::{Directory, Queueing, Route, RouteUpdate, Split, Target};
use berth_model::spec::{Cold, Download, Scrape};
use berth_model::state::{HostMode, JoinToken, Level, Member, Minute, Quota, Token};
use berth_model::units::{Amount, Cpu, Load, Memory, Timestamp};
use berth_supervisor::protocol::{
    ContainerPlan, Fetched, FromAgent, Order, Status, Steering, Trust,
};
use berth_wire::codec;
use berth_wire::identity::Credential;
use berth_wire::protocol::{Answer, Down, Hello, LogQuery, Purpose, Subscription};

fn parsed<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

/// Neighbouring fields of one type differ, so that swapping them shows. Specs are left empty,
/// since their JSON may gain fields.
pub fn of_format(format: u8) -> Vec<(&'static str, Vec<u8>)> {
    let (id, hash, stamp) = (NodeId(7), TokenHash([9; 32]), Stamp { epoch: 2, revision: 300 });
    let key = || Key { project: parsed("p"), name: parsed("n") };
    let (replica, address) = (|| parsed("n-x"), || Address { host: parsed("h"), port: 80 });
    let record = || SchedulerRecord { address: address(), version: 1 };
    let grant = || Grant { role: Role::Read, project: Some(parsed("p")) };
    let device = || DeviceId("GPU-1".into());
    let claims = || {
        let slice = Slice { profile: parsed("1g.5gb"), start: 1, size: 2 };
        let parts =
            [Part::Whole, Part::Share(Share(250)), Part::Partition(device()), Part::Slice(slice)];
        parts.map(|part| Claim { gpu: device(), part }).into()
    };
    let [pull, fetch, load] = [1, 2, 3].map(Duration::from_secs);
    let booking = || Booking { cpu: Cpu(1), memory: Memory(2), claims: claims() };
    let failure = || Failure { message: "m".into(), log: vec!["l".into()] };
    let life = || Life {
        condition: Condition::Unprepared,
        port: Some(1),
        pid: Some(2),
        restarts: 3,
        last_failure: Some(failure()),
        startup: Some(Startup { pull, fetch, load }),
    };
    let metrics = || [(parsed("a"), Ok(Amount(1))), (parsed("b"), Err("e".into()))].into();
    let scaling = || ScalingAids {
        implied_limit: Some(1),
        scrapes: [(parsed("a"), (Scrape { path: "/p".into(), series: vec!["s".into()] }, load))]
            .into(),
    };
    let partition = Partition {
        uuid: DeviceId("MIG-1".into()),
        profile: parsed("1g.5gb"),
        start: Some(3),
        memory: Some(Memory(4)),
        managed: true,
        fault: None,
    };
    let mig = Some(Mig { compute_slices: 7, partitions: vec![partition] });
    let shape =
        Shape { profile: parsed("1g.5gb"), memory: Memory(1), size: 2, starts: vec![3], most: 4 };
    let gpus = vec![Gpu {
        slicing: Slicing::Managed(Geometry { compute_slices: 7, shapes: vec![shape] }),
        quarantined: true,
        links: [(device(), Link::System)].into(),
        mig,
        fault: Some("f".into()),
        ..Gpu::new(device(), parsed("l4"), Some(Memory(5)))
    }];
    let inventory = Inventory {
        zone: parsed("z"),
        address: parsed("h"),
        cpu: Cpu(6),
        memory: Memory(8),
        gpus,
        simulated: true,
        ports: 9,
        engine: Ok("e".into()),
    };
    let changes = vec![
        Change::Scale { desired: 2, reason: "r".into() },
        Change::Place { replica: replica(), host: id, booking: booking(), reason: "r".into() },
        Change::Route { replica: replica(), port: 80 },
        Change::Stop { replica: replica(), reason: "r".into() },
        Change::Release { replica: replica() },
        Change::Succeed,
        Change::Fail(failure()),
        Change::SetBack { replica: replica(), cause: "c".into() },
    ];
    let role = MemberRole::Gateway;
    let commands = vec![
        Command::Apply { project: parsed("p"), specs: Vec::new() },
        Command::Delete(key()),
        Command::CreateJoinToken(hash, JoinToken { role, expires: Timestamp(1000), uses_left: 3 }),
        Command::Join(Join {
            token: hash,
            id,
            role,
            name: parsed("n"),
            name_was_chosen: true,
            scheduler: Some(record()),
        }),
        Command::RecordScheduler(id, record()),
        Command::RecordHosts(vec![(id, inventory.clone())]),
        Command::Decide(vec![Decision { deployment: key(), generation: 4, changes }]),
        Command::RemoveMember(id),
        Command::Readmit(id, Member { role, name: parsed("n"), joined_with: Some(hash) }),
        Command::MarkLost(vec![(id, true)]),
        Command::SetHostMode(id, HostMode::Draining),
        Command::SetPaused(true),
        Command::CreateToken(
            hash,
            Token { name: parsed("t"), grant: grant(), created: Timestamp(5) },
        ),
        Command::RevokeToken(parsed("t")),
        Command::SetSecret(key(), Some(Secret(vec![1]))),
        Command::TrustProject(parsed("p"), true),
        Command::Audited {
            by: parsed("t"),
            action: "a".into(),
            command: Command::SetPaused(false).into(),
        },
        Command::ClearQuarantine(id, device()),
    ];
    let devices = [(device(), DeviceUse { duty: Some(Load(1)), memory: Some(Memory(2)) })].into();
    let usage = HostUse {
        cpu: Some(Load(3)),
        memory: Some(Memory(4)),
        devices,
        driver_fault: Some("d".into()),
        strangers: vec![Stranger {
            device: device(),
            pid: 5,
            name: Some("s".into()),
            memory: Some(Memory(6)),
        }],
        downloads: [Download::of("image")].into(),
    };
    let used = ReplicaUse {
        cpu: Some(Load(5)),
        gpu: Some(Load(6)),
        gpu_from_requests: true,
        gpu_memory: Some(Memory(7)),
        running: Some(Amount(10)),
        admitted: Some(Amount(11)),
    };
    let report = HostReport {
        inventory,
        stamp,
        usage,
        replicas: [(replica(), ReplicaReport { life: life(), usage: used, metrics: metrics() })]
            .into(),
        jobs: Some(Default::default()),
    };
    let assignment = Assignment {
        booking: booking(),
        template_json: "{}".into(),
        secrets: [("K".into(), Secret(vec![1]))].into(),
        project: parsed("p"),
        credentials: [(parsed("c"), Secret(vec![2]))].into(),
        logging: true,
        scaling: scaling(),
        host_identity: ["A".into()].into(),
    };
    let assignments = Assignments {
        stamp,
        replicas: [(replica(), assignment)].into(),
        barred: [id].into(),
        cleared: [(device(), 3)].into(),
        jobs: Default::default(),
    };
    let targets = vec![Target {
        replica: replica(),
        host: id,
        address: address(),
        concurrency_limit: Some(4),
    }];
    let route = Route {
        details: Json(None),
        shared_endpoints: true,
        splits: vec![Split {
            served: Json(None),
            deployment: parsed("n"),
            percent: 100,
            failed: true,
            targets,
            queueing: Queueing { cold: Cold::Reject, startup: Some(pull), late_after: Some(fetch) },
        }],
    };
    let (endpoints, tokens) = ([(key(), Some(route))].into(), Some([(hash, grant())].into()));
    let routes = RouteUpdate { stamp, complete: true, provisional: false, endpoints, tokens };
    let directory =
        Directory { stamp, schedulers: [(id, address())].into(), barred: [NodeId(8)].into() };
    let subscription = || Subscription { name: parsed("n"), instance: [1; 32] };
    let purposes = [
        Purpose::Raft(record()),
        Purpose::Assignments(subscription()),
        Purpose::Routes(subscription()),
    ];
    let answers = [
        Answer::Welcome,
        Answer::Refused("r".into()),
        Answer::Unavailable("u".into()),
        Answer::Removed,
    ];
    let trust = Trust {
        credential: Credential { certificate: vec![1], key: vec![2] },
        barred: [id].into(),
    };
    let plans = [
        (Reach::Bridge, gpus::Route::None),
        (Reach::Bridge, gpus::Route::Cdi(vec!["c".into()])),
        (
            Reach::Published,
            gpus::Route::Request { uuids: vec!["u".into()], files: vec!["f".into()] },
        ),
    ]
    .map(|(reach, gpus)| ContainerPlan {
        socket: "s".into(),
        image_id: "i".into(),
        reach,
        binds: vec![Bind { source: "a".into(), target: "b".into(), writable: true }],
        gpus,
    });
    let fetched = Fetched { path: "p".into(), seen_at: "s".into() };
    let traffic = Traffic {
        arrived: 1,
        finished: 2,
        late: 3,
        running_time: pull,
        waiting_time: fetch,
        running: 4,
        waiting: 5,
        quiet_for: load,
    };
    let mut samples = vec![
        // The stored data directories launch only host processes, with no artifacts.
        ("container-launch", codec::encode(&(plans, fetched))),
        ("commands", codec::encode(&commands)),
        ("hellos", codec::encode(&purposes.map(|purpose| Hello { epoch: 2, purpose }))),
        ("answers", codec::encode(&answers)),
        ("host-report", codec::frame(&report)),
        (
            "gateway-report",
            codec::frame(&GatewayReport {
                stamp,
                unreachable: [(replica(), "u".into())].into(),
                traffic: Some(TrafficReport {
                    uptime: pull,
                    deployments: [(key(), traffic)].into(),
                }),
            }),
        ),
        ("assignments", codec::frame(&Down::Update(assignments))),
        ("routes", codec::frame(&Down::Update(routes))),
        ("directory", codec::frame(&Down::<()>::Directory(directory))),
        ("log-query", codec::frame(&LogQuery { replica: replica(), lines: 5 })),
        (
            "to-supervisor",
            codec::encode(&[
                FromAgent::Stop(Order::Kill),
                FromAgent::Trust(trust),
                FromAgent::Steer(Steering {
                    logging: true,
                    gpu_busy: false,
                    scaling: scaling(),
                    has_batch_work: true,
                }),
                FromAgent::Restart("r".into()),
            ]),
        ),
        (
            "from-supervisor",
            codec::frame(&Status {
                life: life(),
                cpu: Some(Cpu(7)),
                busy: Some(Load(8)),
                ancestor: Some(9),
                running: Some(Amount(10)),
                admitted: Some(Amount(11)),
                metrics: metrics(),
            }),
        ),
    ];
    if format >= 2 {
        let pushed = vec![((key(), parsed::<Name>("a")), Amount(1), pull)];
        samples.push(("pushed", codec::encode(&(Purpose::Metrics, pushed))));
        samples.push(("commands-since-2", codec::encode(&commands_since_2(key()))));
    }
    if format >= 3 {
        let edit = Edit::DeleteModel { model: parsed("m") }.into();
        let commands = [
            Command::Edit { project: parsed("p"), edit, receipt: Some("r".into()) },
            Command::SetMachineTypes(MachineChange::Remove(parsed("t"))),
            Command::SetProject(parsed("p"), ProjectChange::SharedEndpoints(true)),
            Command::Advance(vec![(key(), vec![JobChange::Withdraw(1)])]),
        ];
        samples.push(("commands-since-3", codec::encode(&commands)));
    }
    samples
}

fn commands_since_2(deployment: Key) -> Vec<Command> {
    let [requests, running, cpu, gpu] = [1.0, 2.0, 3.0, 0.0].map(|it| Level::of(Some(it)));
    let minutes = vec![(5, Minute { requests, running, cpu, gpu, custom: Level::of(None) })];
    let changes = vec![
        Change::Undeploy { reason: "r".into() },
        Change::Started { took: Duration::from_secs(7) },
    ];
    let quota = Quota { cpu: Some(Cpu(1)), gpus: [(parsed("l4"), Amount(2))].into() };
    vec![
        Command::Decide(vec![Decision { deployment: deployment.clone(), generation: 4, changes }]),
        Command::Remember(vec![Remembered { deployment, minutes, learned: Some("l".into()) }]),
        Command::SetUndeployAfter(Some(Duration::from_secs(6))),
        Command::SetQuota(parsed("p"), quota),
    ]
}
