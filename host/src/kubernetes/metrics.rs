//! `/metrics`, in Prometheus' text format.

use prometheus::TextEncoder;
use prometheus::proto::{
    Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType, Quantile, Summary,
};

use super::extender::Handling;
use super::model::Model;
use super::protocol::History;
use super::scheduler::Driver;
use super::shadow::Shadows;
use crate::cluster::{CPU, GPU, NodeState};
use crate::engine::{Engine, Readings};
use crate::failure::Culprit;
use crate::metrics::Durations;
use crate::plugin::MetricKind;

/// What a worker counts beside the engine and the model.
#[derive(Default)]
pub struct WorkerCounts {
    /// By handling.
    pub filter_calls: [u64; Handling::NAMES.len()],
    pub lost_watches: u64,
    pub history: History,
}

#[derive(Default)]
struct MetricsPage(Vec<MetricFamily>);

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pairs = labels.iter().map(|(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_string());
        pair.set_value(value.to_string());
        pair
    });
    Metric::from_label(pairs.collect())
}

impl MetricsPage {
    /// A name that ends in `_total` is a counter.
    fn add(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: f64) {
        let (mut metric, mut counter, mut gauge) =
            (labelled(labels), Counter::default(), Gauge::default());
        counter.set_value(value);
        gauge.set_value(value);
        metric.set_counter(counter);
        metric.set_gauge(gauge);
        self.push(
            name,
            help,
            if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE },
            metric,
        );
    }

    fn add_durations(&mut self, operation: &str, durations: &Durations) {
        let (policy, operation) = operation.rsplit_once('.').unwrap_or(("", operation));
        let (mut metric, mut summary) =
            (labelled(&[("name", policy), ("operation", operation)]), Summary::default());
        summary.set_sample_count(durations.count);
        summary.set_sample_sum(durations.total_ns() / 1e9);
        let known = durations
            .extended
            .iter()
            .flat_map(|spread| [(0.5, spread.p50_ns), (0.99, spread.p99_ns)]);
        let quantiles = known.filter_map(|(rank, nanos)| {
            let mut quantile = Quantile::default();
            quantile.set_quantile(rank);
            quantile.set_value(nanos? as f64 / 1e9);
            Some(quantile)
        });
        summary.set_quantile(quantiles.collect());
        metric.set_summary(summary);
        self.push(
            "operation_duration_seconds",
            "How long each operation and hook takes.",
            MetricType::SUMMARY,
            metric,
        );
    }

    fn push(&mut self, name: &str, help: &str, kind: MetricType, metric: Metric) {
        let name = format!("berth_{name}");
        let index = self.0.iter().position(|family| family.name() == name).unwrap_or_else(|| {
            let mut family = MetricFamily::default();
            family.set_name(name);
            family.set_help(help.into());
            family.set_field_type(kind);
            self.0.push(family);
            self.0.len() - 1
        });
        self.0[index].mut_metric().push(metric);
    }
}

pub fn render(
    engine: &Engine,
    model: &Model,
    shadows: &Shadows,
    driver: Option<&Driver>,
    counts: &WorkerCounts,
) -> String {
    let mut page = MetricsPage::default();
    add_cluster(&mut page, engine);
    let mut readings = engine.readings();
    for (policy, status) in shadows.statuses() {
        readings.add_missing(status.readings);
        page.add(
            "shadow_skipped_offers_total",
            "Offers that a shadow skipped, since it had fallen behind.",
            &[("policy", engine.policy_name(policy))],
            status.skipped_offers as f64,
        );
    }
    add_readings(&mut page, &readings);
    add_history(&mut page, &counts.history);
    driver.into_iter().for_each(|driver| add_scheduler(&mut page, driver));
    for (handling, calls) in Handling::NAMES.into_iter().zip(counts.filter_calls) {
        page.add(
            "filter_calls_total",
            "Filter calls, by how they were answered.",
            &[("result", handling)],
            calls as f64,
        );
    }
    page.add(
        "open_bookings",
        "Pods that have a node booked, and are not bound yet.",
        &[],
        model.counts.open_bookings as f64,
    );
    for (result, count) in [("bound", model.counts.bound), ("abandoned", model.counts.abandoned)] {
        page.add(
            "bookings_total",
            "Bookings that have ended.",
            &[("result", result)],
            count as f64,
        );
    }
    page.add(
        "unknown_annotations_total",
        "Offers of pods that name a queue or policy that they cannot have.",
        &[],
        model.counts.ignored_annotations as f64,
    );
    page.add(
        "lost_watches_total",
        "How often a watch failed, and had to list again.",
        &[],
        counts.lost_watches as f64,
    );
    TextEncoder::new().encode_to_string(&page.0).expect("every family has a name and a metric")
}

fn add_scheduler(page: &mut MetricsPage, driver: &Driver) {
    page.add("leader", "1 while this replica holds the Lease.", &[], driver.leads().into());
    for (state, pods) in ["queued", "kept_out", "booked"].into_iter().zip(driver.scheduler.counts())
    {
        page.add(
            "pending_pods",
            "Pods that are Berth's to bind.",
            &[("state", state)],
            pods as f64,
        );
    }
    page.add(
        "preempted_pods_total",
        "Pods that were chosen as victims.",
        &[],
        driver.scheduler.preempted as f64,
    );
    for ((call, result), count) in &driver.counts {
        page.add(
            "api_calls_total",
            "Calls to the apiserver, but for watches and the Lease.",
            &[("call", call), ("result", result)],
            *count as f64,
        );
    }
}

fn add_cluster(page: &mut MetricsPage, engine: &Engine) {
    let cluster = engine.cluster();
    let present = || cluster.ids().iter().copied().filter(|node| cluster.state(*node).is_present());
    let running = present().filter(|node| cluster.state(*node) == NodeState::Running).count();
    for (state, nodes) in [("running", running), ("closed", present().count() - running)] {
        page.add(
            "nodes",
            "Nodes that take work, and those that are cordoned or not ready.",
            &[("state", state)],
            nodes as f64,
        );
    }
    page.add(
        "pods",
        "Pods that are bound or booked.",
        &[],
        present().map(|node| cluster.residents(node).len()).sum::<usize>() as f64,
    );
    for (resource, name) in cluster.catalog.resources.iter().enumerate() {
        let unit = if matches!(resource, CPU | GPU) { 1000.0 } else { 1.0 };
        let capacity: f64 = present().map(|node| cluster.capacity(node, resource) as f64).sum();
        page.add(
            "capacity",
            "Allocatable cores, bytes or units.",
            &[("resource", name)],
            capacity / unit,
        );
        page.add(
            "allocated",
            "Requested cores, bytes or units, with bookings.",
            &[("resource", name)],
            cluster.total_used()[resource] as f64 / unit,
        );
    }
}

fn add_readings(page: &mut MetricsPage, readings: &Readings) {
    readings.operations.iter().for_each(|(name, durations)| page.add_durations(name, durations));
    for (policy, verdicts) in &readings.decisions {
        let role = if verdicts.disagreed.is_some() { "shadow" } else { "deciding" };
        for (result, count) in [("placed", verdicts.placed), ("refused", verdicts.refused)] {
            page.add(
                "decisions_total",
                "Offers that each policy answered.",
                &[("policy", policy), ("role", role), ("result", result)],
                count as f64,
            );
        }
        if let Some(disagreed) = verdicts.disagreed {
            page.add(
                "shadow_disagreements_total",
                "Offers on which a shadow chose otherwise.",
                &[("policy", policy)],
                disagreed as f64,
            );
        }
    }
    for metric in &readings.plugin_metrics {
        let family = if metric.kind == MetricKind::Counter {
            "plugin_counter_total"
        } else {
            "plugin_gauge"
        };
        page.add(
            family,
            "A plugin's own metric.",
            &[("name", &metric.instance), ("metric", &metric.name)],
            metric.value,
        );
    }
}

fn add_history(page: &mut MetricsPage, history: &History) {
    fn labels(culprit: &Culprit) -> [(&str, &str); 2] {
        [("name", &culprit.instance), ("plugin", &culprit.plugin)]
    }
    for (culprit, count) in &history.faults {
        page.add(
            "plugin_faults_total",
            "Errors, panics, crashes and hangs of each instance.",
            &labels(culprit),
            *count as f64,
        );
    }
    history.ejected.iter().for_each(|culprit| {
        page.add(
            "plugin_ejected",
            "Instances that are left out until they change, or SIGHUP.",
            &labels(culprit),
            1.0,
        )
    });
    page.add(
        "worker_restarts_total",
        "Workers that died and were replaced.",
        &[],
        history.restarts as f64,
    );
    page.add(
        "worker_renewals_total",
        "Workers that were replaced to free the memory of departed nodes.",
        &[],
        history.renewals as f64,
    );
    for (result, count) in [("ok", history.reloads), ("failed", history.failed_reloads)] {
        page.add(
            "reloads_total",
            "Attempts to load a changed config or plugin.",
            &[("result", result)],
            count as f64,
        );
    }
    page.add(
        "degraded",
        "1 while the bundled kube-default stands in for every policy, after too many restarts.",
        &[],
        history.is_degraded.into(),
    );
}
