//! The `berth.toml` of an imported log.

use toml::Table;

const DEFAULT_POLICY: &str = "best-fit";
/// A timed replay is chaotic, so a verdict needs several.
pub const TIMED_SEEDS: i64 = 5;

/// The placement policies that are worth trying on any cluster.
pub fn placement_policies() -> Table {
    toml::toml! {
        kube-default.plugin = "kube-default"
        most-allocated = { plugin = "kube-default", config = { strategy = "most-allocated" } }
        best-fit.plugin = "best-fit"
        spread.plugin = "spread"
        balance.plugin = "balance"
    }
}

/// Whom `fair-share` shares the cluster among.
#[derive(Clone, Copy)]
pub enum ShareBy {
    User,
    Namespace,
}

pub fn text(nodes: usize, share_by: ShareBy) -> String {
    let by = match share_by {
        ShareBy::User => "user",
        ShareBy::Namespace => "namespace",
    };
    let mut policies = placement_policies();
    // On one node every placement policy gives the same result.
    policies.retain(|name, _| nodes > 1 || name == DEFAULT_POLICY);
    policies.extend(toml::toml! {
        fifo.plugin = "fifo"
        easy.plugin = "easy"
        fair-share = { plugin = "fair-share", config = { by = by } }
        forecast.plugin = "forecast"
    });
    let root = toml::toml! {
        default_policy = DEFAULT_POLICY
        queue_policy = "easy"
        seeds = TIMED_SEEDS
        cluster = { nodes = "nodes.csv" }
        workload = { requests = "requests.csv" }
        policies = policies
    };
    format!("# Written by Berth. Try: berth compare\n\n{root}")
}
