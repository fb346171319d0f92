//! What an admin allows projects and idle deployments.

use berth_model::api::DeploymentState;

use crate::harness::{Dev, assert_has};

#[tokio::test]
async fn a_quota_keeps_replicas_pending_until_it_is_lifted() {
    let dev = Dev::start("--simulate a:l4:4").await;
    assert_has(&dev.run("quota set default --gpus l40=2").await.failed(), "the fleet has [l4]");
    assert_has(&dev.run("quota set default --cpus=-1").await.failed(), "a number from 0");
    let token = dev.run("token create team --role deploy").await.ok();
    assert_has(&dev.run_as(token.trim(), "quota clear default").await.failed(), "admin role");

    dev.run("quota set default --gpus L4=2").await.ok();
    let partial = dev.deploy("m", "resources: {gpu: 1}\nscaling: {min: 3, required: 2}").await;
    assert_eq!((partial.ready, partial.pending), (2, 1));
    assert_has(&dev.run("status").await.ok(), "project default has a quota of 2 l4 GPUs");
    let listed = dev.run("quota list").await.ok();
    assert!(listed.lines().last().unwrap().split_whitespace().eq(["default", "l4", "2", "2"]));

    dev.run("quota clear default").await.ok();
    dev.until("m", "it reaches min", |it| it.ready == 3).await;
}

#[tokio::test]
async fn what_stays_at_zero_is_undeployed_on_request_and_can_be_applied_again() {
    let dev = Dev::start("").await;
    let spec = "scaling: {min: 0, zero: {idle: 2s, minUptime: 0s}}";
    dev.run("cluster undeploy-after 1s").await.ok();
    dev.deploy("m", spec).await;
    dev.until("m", "it is undeployed", |it| it.state == DeploymentState::Undeployed).await;
    assert_has(&dev.run("why m").await.ok(), "undeployed after 1s at zero");
    let caller = dev.caller().await;
    assert_eq!(caller.get("/e/m/").await.0, 503);

    dev.run("cluster undeploy-after off").await.ok();
    dev.deploy("m", spec).await;
    assert_eq!(caller.get("/e/m/").await.0, 200);
}
