//! Reads `scaling.utilization.metrics`.

use std::collections::BTreeMap;

use berth_model::ids::Name;
use berth_model::spec::{CustomMetric, MetricSource, Scrape};

use super::Reader;
use crate::problems::key_excerpt;
use crate::tree::{Entry, Node, Value};
use crate::{keys, values};

const METRICS: &str = "scaling.utilization.metrics";
const FORM: &str = "write `NAME: {target: 10, push: true}` lines, with no dashes";
const SOURCES: [(&str, &str); 4] = [
    ("replica", "{series: vllm:num_requests_waiting}"),
    ("prometheus", "{url: https://prom:9090, query: 'sum(jobs_waiting)'}"),
    ("pubsub", "{project: my-project, subscription: jobs, credentials: {secret: NAME}}"),
    ("push", "true"),
];

impl<'a> Reader<'a, '_> {
    pub(super) fn metrics(&mut self) -> BTreeMap<Name, CustomMetric> {
        let entries = self.mapping(METRICS, FORM).map_or(&[][..], Node::entries);
        entries.iter().filter_map(|entry| self.metric(entry)).collect()
    }

    fn metric(&mut self, Entry { key, line, node }: &'a Entry) -> Option<(Name, CustomMetric)> {
        let place = format!("{METRICS}.{}", key_excerpt(key));
        let name = match (&node.value, key.parse::<Name>()) {
            (Value::Map(_), Ok(name)) => Ok(name),
            (Value::Map(_), Err(_)) => Err("give it a short name of your own, like queue-length"),
            _ => Err(FORM),
        };
        let name = name.map_err(|message| self.refuse_at(*line, &place, message)).ok()?;
        self.check_keys(keys::METRIC, node);
        let is_written = |key| node.entry(key).is_some_and(|it| !it.node.is_null());
        let written: Vec<_> = SOURCES.into_iter().filter(|(key, _)| is_written(key)).collect();
        let &[(source, example)] = &written[..] else {
            let message = "needs exactly one source: replica, prometheus, pubsub or push: true";
            self.refuse_at(*line, &place, message);
            return None;
        };
        self.within(&place, node, |it| {
            if it.find("target").is_none() {
                it.refuse("target", "is missing: write how much of it one replica should carry");
            }
            let target = it.value("target", values::amount).unwrap_or_default();
            let source = it.metric_source(source, example)?;
            let stale_after = it.value("staleAfter", values::duration);
            let stale_after = stale_after.unwrap_or(source.default_stale_after());
            Some((name, CustomMetric { target, source, stale_after }))
        })
    }

    fn metric_source(&mut self, source: &str, example: &str) -> Option<MetricSource> {
        let fix = format!("write {source}: {example}");
        if source == "push" {
            let is_on = |node| values::switch(node).ok().filter(|on| *on).ok_or(fix);
            return self.value(source, is_on).map(|_| MetricSource::Push);
        }
        let node = self.mapping(source, &fix)?;
        self.check_keys(&format!("{}.{source}", keys::METRIC), node);
        let credentials = format!("{source}.credentials");
        Some(match source {
            "replica" => MetricSource::Replica(Scrape {
                path: self.value("replica.path", values::string).unwrap_or("/metrics".into()),
                series: self.value("replica.series", series).unwrap_or_default(),
            }),
            "prometheus" => MetricSource::Prometheus {
                url: self.required("prometheus.url", "https://prom:9090", values::string),
                query: self.required("prometheus.query", "sum(jobs_waiting)", values::string),
                credentials: self.value(&credentials, values::secret),
            },
            _ => MetricSource::PubSub {
                project: self.required("pubsub.project", "my-project", values::string),
                subscription: self.required("pubsub.subscription", "jobs", values::string),
                credentials: self.value(&credentials, values::secret),
                endpoint: self.value("pubsub.endpoint", values::string),
            },
        })
    }
}

fn series(node: &Node) -> Result<Vec<String>, String> {
    node.one_or_many().iter().map(values::string).collect()
}
