//! A container's probes, with Vertex AI's defaults.

use std::time::Duration;

use berth_model::spec::{Check, Probe, Probes};

use super::values::{count, require, stated};
use crate::error::{Error, Result};
use crate::pb;

const PERIOD: Duration = Duration::from_secs(10);

pub fn probes(spec: &pb::ModelContainerSpec, port: u16, health_route: &str) -> Result<Probes> {
    let health = Check::Http(health_route.into());
    let read = |field: &str, given: &Option<pb::Probe>, usual: &Check| {
        let probe = given.as_ref().map(|given| probe(given, port, usual));
        probe.transpose().map_err(|error| error.under(field))
    };
    let start = read("startupProbe", &spec.startup_probe, &Check::Tcp)?;
    let live = read("livenessProbe", &spec.liveness_probe, &Check::Tcp)?;
    let ready = read("healthProbe", &spec.health_probe, &health)?;
    let is_single = live.as_ref().is_none_or(|live| live.successes.is_none());
    require(is_single, "livenessProbe.successThreshold", "must be 1")?;
    // The SDK cannot state a threshold, so the default of 3 would leave a model 30 s to load.
    let has_threshold = spec.startup_probe.as_ref().is_some_and(|it| it.failure_threshold > 0);
    let limited = start.as_ref().filter(|_| has_threshold);
    Ok(Probes {
        start_probe_timeout: limited.map(|it| it.interval.saturating_mul(it.failures)),
        start: start.map(|start| Probe { failures: Probe::default().failures, ..start }),
        ready: ready.unwrap_or(Probe {
            check: health,
            interval: PERIOD,
            timeout: PERIOD,
            failures: 4,
            ..Probe::default()
        }),
        live,
        // A request may take an hour, and Vertex AI restarts no server for that.
        stall: None,
        ..Probes::default()
    })
}

fn probe(given: &pb::Probe, serving_port: u16, usual: &Check) -> Result<Probe> {
    let (check, port) = match (&given.exec, &given.http_get, &given.tcp_socket, &given.grpc) {
        (None, None, None, None) => (usual.clone(), None),
        (Some(exec), None, None, None) => (Check::Exec(exec.command.clone()), None),
        (None, Some(get), None, None) => http(get).map_err(|error| error.under("httpGet"))?,
        (None, None, Some(tcp), None) => {
            (Check::Tcp, address(&tcp.host, tcp.port).map_err(|error| error.under("tcpSocket"))?)
        }
        (None, None, None, Some(_)) => {
            return Err(Error::invalid("grpc", "berth has no gRPC probe; use tcpSocket or exec"));
        }
        (exec, ..) => {
            let field = if exec.is_some() { "exec" } else { "httpGet" };
            return Err(Error::invalid(field, "give one of exec, httpGet, tcpSocket and grpc"));
        }
    };
    let seconds = |field, value| {
        Result::Ok(count(field, value)?.map(|seconds| Duration::from_secs(seconds.into())))
    };
    Ok(Probe {
        check,
        port: port.filter(|port| *port != serving_port),
        interval: seconds("periodSeconds", given.period_seconds)?.unwrap_or(PERIOD),
        timeout: seconds("timeoutSeconds", given.timeout_seconds)?
            .unwrap_or(Duration::from_secs(1)),
        failures: count("failureThreshold", given.failure_threshold)?.unwrap_or(3),
        successes: count("successThreshold", given.success_threshold)?.filter(|it| *it > 1),
        delay: seconds("initialDelaySeconds", given.initial_delay_seconds)?,
    })
}

fn http(get: &pb::probe::HttpGetAction) -> Result<(Check, Option<u16>)> {
    let is_plain = stated(&get.scheme).is_none_or(|it| it.eq_ignore_ascii_case("http"));
    require(is_plain, "scheme", "berth probes over plain HTTP; remove it, or use exec")?;
    let message = "berth adds no headers to a probe; remove them, or use exec";
    require(get.http_headers.is_empty(), "httpHeaders", message)?;
    Ok((Check::Http(stated(&get.path).unwrap_or("/").into()), address(&get.host, get.port)?))
}

fn address(host: &str, port: i32) -> Result<Option<u16>> {
    let is_own = ["", "localhost", "127.0.0.1"].contains(&host);
    require(is_own, "host", "a probe goes to the replica itself; remove it")?;
    let port =
        u16::try_from(port).map_err(|_| Error::invalid("port", "must be from 1 to 65535"))?;
    Ok(Some(port).filter(|port| *port > 0))
}
