//! What a pod asks for, counted as kube-scheduler 1.34 counts it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::objects::{Container, Pod, PodSpec, PodStatus, Quantities};

/// Amounts by Kubernetes resource name: millicores for `cpu`, and whole units for the rest.
pub type Resources = BTreeMap<String, i64>;

/// Amounts are capped here, so that the sum over a node's pods cannot overflow.
const MAX_AMOUNT: i128 = 1 << 50;

/// Amounts in thousandths of a unit, since Kubernetes sums first and rounds afterwards.
#[derive(Clone, Default)]
struct Exact(BTreeMap<String, i128>);

impl Exact {
    fn of(quantities: Option<&Quantities>) -> Self {
        Self(
            quantities
                .into_iter()
                .flatten()
                .map(|(name, Quantity(text))| (name.clone(), thousandths(text).unwrap_or(0)))
                .collect(),
        )
    }

    fn merge(mut self, other: &Self, combine: fn(i128, i128) -> i128) -> Self {
        for (name, &amount) in &other.0 {
            let own = self.0.entry(name.clone()).or_default();
            *own = combine(*own, amount);
        }
        self
    }

    fn plus(self, other: &Self) -> Self {
        self.merge(other, i128::saturating_add)
    }

    fn at_least(self, other: &Self) -> Self {
        self.merge(other, i128::max)
    }

    fn rounded(self) -> Resources {
        let amounts = self.0.into_iter().filter(|(_, amount)| *amount > 0).map(|(name, amount)| {
            let amount = if name == "cpu" { amount } else { amount.saturating_add(999) / 1000 };
            (name, amount.min(MAX_AMOUNT) as i64)
        });
        amounts.collect()
    }
}

fn thousandths(quantity: &str) -> Option<i128> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let (number, suffix) = quantity.split_at(quantity.trim_end_matches(char::is_alphabetic).len());
    let scale = match BINARY.iter().position(|known| *known == suffix) {
        Some(index) => 1024f64.powi(index as i32 + 1),
        None => 1000f64.powi(DECIMAL.iter().position(|known| *known == suffix)? as i32 - 3),
    };
    // Round up as Kubernetes does, with a tolerance so that floating-point error does not add one.
    Some((number.parse::<f64>().ok()? * (scale * 1000.0) - 1e-4).ceil() as i128)
}

pub fn allocatable(quantities: &Quantities) -> Resources {
    Exact::of(Some(quantities)).rounded()
}

/// The pod's effective requests. They include 1 of `pods`, since a node also limits its pod count.
pub fn requests(Pod { spec, status, .. }: &Pod) -> Resources {
    let mut total = of_containers(spec, status);
    let whole_pod = Exact::of(spec.resources.requests.as_ref());
    total.0.extend(
        whole_pod.0.into_iter().filter(|(name, _)| {
            matches!(&**name, "cpu" | "memory") || name.starts_with("hugepages-")
        }),
    );
    let mut requests = total.plus(&Exact::of(Some(&spec.overhead))).rounded();
    requests.insert("pods".into(), 1);
    requests
}

fn of_containers(spec: &PodSpec, status: &PodStatus) -> Exact {
    let (mut sidecars, mut start_up) = (Exact::default(), Exact::default());
    for container in &spec.init_containers {
        if container.restart_policy == "Always" {
            sidecars = sidecars.plus(&while_running(container, status));
        } else {
            start_up = start_up.at_least(&asked(container).plus(&sidecars));
        }
    }
    spec.containers
        .iter()
        .fold(sidecars, |steady, container| steady.plus(&while_running(container, status)))
        .at_least(&start_up)
}

fn asked(container: &Container) -> Exact {
    Exact::of(container.resources.requests.as_ref())
}

/// During a resize, a container holds the most of what it had, was granted, and now asks for.
fn while_running(container: &Container, status: &PodStatus) -> Exact {
    let statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
    let own = statuses
        .filter(|status| status.name == container.name)
        .find_map(|status| Some((status.resources.as_ref()?, &status.allocated_resources)));
    let Some((actual, allocated)) = own else { return asked(container) };
    let held = Exact::of(actual.requests.as_ref()).at_least(&Exact::of(Some(allocated)));
    let is_infeasible = status.conditions.iter().any(|condition| {
        condition.r#type == "PodResizePending" && condition.reason == "Infeasible"
    });
    if is_infeasible { held } else { held.at_least(&asked(container)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities() {
        for (text, expected) in [
            ("2", 2000),
            ("250m", 250),
            ("1.1", 1100),
            ("100u", 1),
            ("1e3", 1_000_000),
            ("1.5Gi", 1500 << 30),
            ("129M", 129_000_000_000),
            ("0", 0),
        ] {
            assert_eq!(thousandths(text), Some(expected), "{text}");
        }
        assert_eq!(thousandths("3 cores"), None);
    }
}
