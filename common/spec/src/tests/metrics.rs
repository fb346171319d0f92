use berth_model::spec::{MetricSource, Scrape};

use super::{SMALLEST, assert_refused_after, refusal, with};

const METRICS: &str = "scaling:\n  utilization:\n    metrics:\n";

#[test]
fn each_source_is_read_with_its_own_staleness() {
    let spec = with(&format!(
        "{METRICS}
      a: {{target: 24, replica: {{series: [vllm:num_requests_running, 'q{{model=\"m\"}}']}}}}
      b: {{target: 0.8, replica: {{series: cache_use, path: /stats/}}, staleAfter: 3s}}
      c: {{target: 10, prometheus: {{url: http://prom:9090, query: sum(jobs), credentials: {{secret: prom}}}}}}
      d: {{target: 100, pubsub: {{project: p, subscription: s, credentials: {{secret: gcp}}}}}}
      e: {{target: 5, push: true}}"
    ));
    let scrape = |path: &str, series: &[&str]| {
        let series = series.iter().map(ToString::to_string).collect();
        MetricSource::Replica(Scrape { path: path.into(), series })
    };
    let prometheus = MetricSource::Prometheus {
        url: "http://prom:9090".into(),
        query: "sum(jobs)".into(),
        credentials: "prom".parse().ok(),
    };
    let pubsub = MetricSource::PubSub {
        project: "p".into(),
        subscription: "s".into(),
        credentials: "gcp".parse().ok(),
        endpoint: None,
    };
    let metrics = spec.settings.scaling.utilization.metrics.into_values();
    assert_eq!(
        metrics
            .map(|it| (it.target.as_f64(), it.source, it.stale_after.as_secs()))
            .collect::<Vec<_>>(),
        [
            (24.0, scrape("/metrics", &["vllm:num_requests_running", "q{model=\"m\"}"]), 10),
            (0.8, scrape("/stats/", &["cache_use"]), 3),
            (10.0, prometheus, 60),
            (100.0, pubsub, 300),
            (5.0, MetricSource::Push, 60),
        ]
    );
}

#[test]
fn a_slip_in_a_metric_is_refused_once_by_its_field() {
    let many = format!("q: {{target: 1, replica: {{series: [{}]}}}}", ["a"; 9].join(", "));
    let long =
        format!("q: {{target: 1, prometheus: {{url: https://p, query: {}}}}}", "a".repeat(5000));
    assert_refused_after(
        &format!("{SMALLEST}{METRICS}      "),
        &[
            ("q: 5", "metrics.q: write `NAME: {target: 10, push: true}` lines"),
            ("'a b': {target: 1, push: true}", "a short name of your own"),
            ("q: {target: 1}", "metrics.q: needs exactly one source"),
            ("q: {target: 1, push: true, replica: {series: a}}", "needs exactly one source"),
            ("q: {push: true}", "metrics.q.target: is missing"),
            ("q: {target: 0, push: true}", "metrics.q.target: must be more than 0"),
            ("q: {target: -1, push: true}", "metrics.q.target: \"-1\" is not a number"),
            ("q: {target: 1, push: false}", "metrics.q.push: write push: true"),
            ("q: {target: 1, push: true, staleAfter: 1s}", "staleAfter: must be from 3s to 1day"),
            ("q: {target: 1, push: true, stale_after: 5s}", "write it as staleAfter"),
            ("q: {target: 1, push: true, query: a}", "query belongs under"),
            ("q: {target: 1, replica: a}", "q.replica: write replica: {series: "),
            ("q: {target: 1, replica: {}}", "replica.series: name at least one series"),
            ("q: {target: 1, replica: {series: sum(a)}}", "replica.series: \"sum(a)\" is not a"),
            (
                "q: {target: 1, replica: {series: a, path: stats}}",
                "replica.path: must be a URL path",
            ),
            (&many, "replica.series: can use 8 series"),
            (&long, "prometheus.query: can use 4096 bytes"),
            ("q: {target: 1, prometheus: {query: a}}", "prometheus.url: is missing"),
            (
                "q: {target: 1, prometheus: {url: 'p:9090', query: a}}",
                "prometheus.url: write a URL",
            ),
            (
                "q: {target: 1, prometheus: {url: https://p/api/v1/query, query: a}}",
                "leave out /api",
            ),
            (
                "q: {target: 1, pubsub: {project: p, subscription: 'a\"b', endpoint: https://m}}",
                "pubsub.subscription: write the subscription's ID alone",
            ),
        ],
    );
}

#[test]
fn a_refusal_does_not_show_a_password() {
    for source in ["url: 'https://me:hunter2@p'", "url: https://p, credentials: hunter2"] {
        let metric = format!("q: {{target: 1, prometheus: {{query: a, {source}}}}}");
        let found = refusal(format!("{SMALLEST}{METRICS}      {metric}"));
        assert!(found.contains("{secret: NAME}") && !found.contains("hunter2"), "{found}");
    }
}
