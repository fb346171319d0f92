//! Derives a load, and a model of one replica, from a deployment's history.

use std::time::Duration;

use berth_model::history::{History, MinuteLoad};
use berth_model::limits::{HISTORY_HOURS_PER_DEPLOYMENT, MAX_CONCURRENCY_LIMIT};
use berth_model::spec::{Adaptive, Metric, Policy};
use berth_model::units::count_of;

use super::{Arrivals, Case, Server};

const LEAST_MINUTES: usize = 30;
/// Long enough that a request and the work that it causes fall together.
const BLOCK_MINUTES: u64 = 5;
/// A reading follows the load if a proportion explains it to within this share.
const LOOSEST_FIT: f64 = 0.25;
/// Whole percentages are too coarse for a reading that stays below this.
const LEAST_READING: f64 = 0.1;

/// What the caller knows better than history does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Given {
    pub slots: Option<u32>,
    pub startup: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Measurement {
    pub case: Case,
    /// The reading that best shows how busy replicas are, and its value when they are full.
    pub signal: Option<(Metric, f64)>,
    /// What the model rests on.
    pub basis: String,
    /// Why the deployment's own settings cannot be replayed.
    pub obstacle: Option<String>,
}

/// How CPU or GPU use has gone with requests.
#[derive(Clone, Debug)]
struct Fit {
    metric: Metric,
    /// The seconds for which a request takes all of one replica's.
    cost: f64,
    follows_load: bool,
}

fn name(metric: &Metric) -> &'static str {
    if *metric == Metric::Gpu { "GPU" } else { "CPU" }
}

impl Fit {
    /// Least squares through the origin, so busy minutes count for most.
    fn of(metric: Metric, minutes: &[MinuteLoad]) -> Option<Self> {
        let reading = |it: &MinuteLoad| if metric == Metric::Gpu { it.gpu } else { it.cpu };
        let block = |it: &MinuteLoad| it.at.minute() / BLOCK_MINUTES;
        let (mut xx, mut xy, mut yy) = (0.0, 0.0, 0.0);
        for block in minutes.chunk_by(|one, next| block(one) == block(next)) {
            let (x, y) = sums(block, reading);
            (xx, xy, yy) = (xx + x * x, xy + x * y, yy + y * y);
        }
        let follows_load = xy * xy > (1.0 - LOOSEST_FIT.powi(2)) * xx * yy;
        (xx > 0.0).then(|| Self { metric, cost: xy / xx, follows_load })
    }
}

/// Of requests a second and of `other`, over the minutes in which both are known.
fn sums(minutes: &[MinuteLoad], other: impl Fn(&MinuteLoad) -> Option<f32>) -> (f64, f64) {
    let pairs = minutes.iter().filter_map(|it| it.requests_per_second.zip(other(it)));
    pairs.fold((0.0, 0.0), |sum, (x, y)| (sum.0 + f64::from(x), sum.1 + f64::from(y)))
}

/// Fails with what is missing.
pub fn measure(history: &History, given: Given, budget: Adaptive) -> Result<Measurement, String> {
    let minutes = recent_minutes(history)?;
    let arrivals = arrivals(&minutes);
    let sized = &minutes[minutes.partition_point(|it| it.at < history.sized_since)..];
    let (requests, running) = sums(sized, |it| it.running);
    let service = Duration::try_from_secs_f64(running / requests).ok().filter(|it| !it.is_zero());
    let service = service.ok_or("it has served no request with the resources that it has now")?;
    let timed = history.startup_seconds.and_then(|it| Duration::try_from_secs_f64(it).ok());
    let startup = given.startup.or(timed).ok_or("no start has been timed yet: give --startup")?;

    let metrics = [Metric::Cpu].into_iter().chain(history.has_gpu.then_some(Metric::Gpu));
    let fits: Vec<_> = metrics.filter_map(|metric| Fit::of(metric, sized)).collect();
    let busiest = fits.iter().filter(|it| it.follows_load).max_by(|a, b| a.cost.total_cmp(&b.cost));
    let (slots, source) = slots(given.slots, history.limit(), busiest, service)?;
    let when_full = |fit: &Fit| fit.cost * slots / service.as_secs_f64();
    let reading = |metric: Metric| fits.iter().find(|fit| fit.metric == metric).map(when_full);
    let (cpu, gpu) = (reading(Metric::Cpu), reading(Metric::Gpu));
    let server = Server { slots, limit: history.limit(), service, startup, cpu, gpu };

    let readings = fits.iter().map(|fit| match fit.follows_load {
        true => format!("; {} reads {:.0}% when full", name(&fit.metric), 100.0 * when_full(fit)),
        false => format!("; {} does not follow the load", name(&fit.metric)),
    });
    // One that is at 100% before the slots are cannot tell a busy replica from a full one.
    let signal = busiest.map(|fit| (fit.metric.clone(), when_full(fit)));
    let signal = signal.filter(|(_, full)| (LEAST_READING..1.01).contains(full));
    let first_load = f64::from(minutes[0].requests_per_second.unwrap_or(0.0)) / server.capacity();
    let warm_up = (arrivals.counts().len() / 7).next_multiple_of(300).min(2 * 86_400);
    let case =
        Case { arrivals, server, budget, warm_up, first_count: (1.5 * first_load).ceil() as u32 };
    if case.scored().all(|count| count == 0) {
        return Err("all its requests came at the very start of its history".into());
    }
    let basis = format!("slots {source}{}", readings.collect::<String>());
    Ok(Measurement { case, signal, basis, obstacle: obstacle(history, &fits) })
}

/// Those whose requests are known. Never empty.
fn recent_minutes(history: &History) -> Result<Vec<MinuteLoad>, String> {
    let mut minutes = history.minutes.clone();
    minutes.retain(|it| it.requests_per_second.is_some());
    let last = minutes.last().map_or(0, |it| it.at.minute());
    minutes.retain(|it| last - it.at.minute() < HISTORY_HOURS_PER_DEPLOYMENT as u64 * 60);
    let known = count_of(minutes.len(), "minute");
    if minutes.len() < LEAST_MINUTES {
        return Err(format!("it has {known} of history, and {LEAST_MINUTES} are needed"));
    }
    if minutes.iter().all(|it| it.requests_per_second == Some(0.0)) {
        return Err(format!("it had no request in its {known} of history"));
    }
    Ok(minutes)
}

fn arrivals(minutes: &[MinuteLoad]) -> Arrivals {
    let (start, mut buckets) = (minutes[0].at, Vec::new());
    for minute in minutes {
        buckets.resize((minute.at.minute() - start.minute()) as usize, None);
        buckets.push(minute.requests_per_second.map(|rate| f64::from(rate) * 60.0));
    }
    Arrivals::spread(start, 60, &buckets)
}

/// A replica is full at its limit, or when its CPU or GPU is, whichever comes first.
fn slots(
    given: Option<u32>,
    limit: Option<u32>,
    busiest: Option<&Fit>,
    service: Duration,
) -> Result<(f64, String), &'static str> {
    let filled = busiest.map(|fit| {
        let slots = (service.as_secs_f64() / fit.cost).clamp(1.0, MAX_CONCURRENCY_LIMIT.into());
        let metric = name(&fit.metric);
        (slots, format!("are as many as fill its {metric} (if it can batch more, give --slots)"))
    });
    match (given, limit, filled) {
        (Some(slots), ..) => Ok((slots.into(), "are from --slots".into())),
        (_, _, Some(filled)) if limit.is_none_or(|it| filled.0 < 0.99 * f64::from(it)) => {
            Ok(filled)
        }
        (_, Some(limit), _) => Ok((limit.into(), "are its concurrency limit".into())),
        _ => Err("it has no concurrencyLimit, and neither CPU nor GPU use follows its load, so a \
                  replica's capacity is unknown: give --slots"),
    }
}

/// A reading that does not follow the load matters only if it can be the one that decides.
fn obstacle(history: &History, fits: &[Fit]) -> Option<String> {
    let (Policy::Utilization(rule), (min, max)) =
        (history.scaling.policy(), history.scaling.widest_bounds())
    else {
        return None;
    };
    let mut deciding: Option<(f64, &Fit)> = None;
    for (metric, target) in rule.targets(history.has_gpu).filter(|_| min < max) {
        match (&metric, fits.iter().find(|fit| fit.metric == metric)) {
            (Metric::RequestsPerMinute, _) => {}
            (Metric::Custom(name), _) => return Some(format!("history lacks metric {name}")),
            (_, None) => return Some(format!("history lacks {} readings", name(&metric))),
            (_, Some(fit)) => {
                let pull = fit.cost / target.as_f64();
                deciding = deciding.filter(|(most, _)| *most > pull).or(Some((pull, fit)));
            }
        }
    }
    let (_, fit) = deciding.filter(|(_, fit)| !fit.follows_load)?;
    Some(format!("they go by {}, which does not follow the load", name(&fit.metric)))
}
