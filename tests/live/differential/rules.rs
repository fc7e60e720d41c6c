//! Proves that the random cases exercise every rule in `rules.txt`.
//!
//! A rule matters in a case if Berth agrees with kube-scheduler, and no longer does once the rule
//! is edited out of the dump. A Berth that overlooked the rule would then have failed the test.

use serde_json::Value;

use super::Case;
use super::corners::CORNERS;
use super::dice::pruned;
use super::dump::Dump;
use crate::support::kube::merged;

type Matters = Box<dyn Fn(&Dump, &Case) -> bool>;

/// The rules that have not mattered yet. A try runs Berth again, so the others are not tried.
pub struct Rules(Vec<(&'static str, Matters)>);

impl Rules {
    pub fn new() -> Self {
        let (required, preferred) = include_str!("rules.txt").split_once("[preferred]").unwrap();
        let edits = [(required, false), (preferred, true)].into_iter().flat_map(|(text, soft)| {
            let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
            lines.map(move |line| Edit::parse(line, soft))
        });
        let corners = CORNERS.map(|(name, matters)| (name, Box::new(matters) as Matters));
        Self(edits.chain(corners).collect())
    }

    /// Strikes the rules that matter in a case on which Berth and kube-scheduler agree.
    pub fn credit(&mut self, dump: &Dump, case: &Case) {
        self.0.retain(|(_, matters)| !matters(dump, case));
    }

    pub fn never_mattered(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| *name).collect()
    }
}

struct Edit {
    is_preference: bool,
    /// Which objects to edit, and then the keys that lead to the place.
    path: Vec<&'static str>,
    pattern: Value,
    patch: Value,
    /// A pattern for the pending pod's spec, which saves tries that could hardly succeed.
    only_for: Value,
}

impl Edit {
    fn parse(line: &'static str, is_preference: bool) -> (&'static str, Matters) {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let [name, path, pattern, patch, ..] = cells[..] else { panic!("{line}") };
        let only_for = cells.get(4).unwrap_or(&"{}");
        let [pattern, patch, only_for] =
            [pattern, patch, only_for].map(|text| serde_json::from_str(text).expect(line));
        let edit =
            Self { is_preference, path: path.split('/').collect(), pattern, patch, only_for };
        (name, Box::new(move |dump, case| edit.matters(dump, case)))
    }

    fn matters(&self, dump: &Dump, Case { pod, expected, .. }: &Case) -> bool {
        let is_indifferent = self.is_preference && expected.best == expected.feasible;
        if is_indifferent || !has(&dump.named(pod)["spec"], &self.only_for) {
            return false;
        }
        let Some(edited) = self.apply(dump, dump.named(pod)) else { return false };
        let got = edited.import().explain(pod);
        let same_nodes = got.feasible == expected.feasible;
        if self.is_preference { same_nodes && got.best != expected.best } else { !same_nodes }
    }

    /// The edited dump, without other pending pods. There is none if the rule does not occur.
    fn apply(&self, dump: &Dump, pod: &Value) -> Option<Dump> {
        let (mut edited, mut others, mut occurs) = (Vec::new(), Vec::new(), false);
        for object in &dump.0 {
            let role = match object["kind"].as_str().unwrap() {
                "Pod" if object["spec"]["nodeName"].is_string() => "resident",
                "Pod" if std::ptr::eq(object, pod) => "pod",
                "Pod" => continue,
                kind => kind,
            };
            if role == self.path[0] {
                let mut object = object.clone();
                occurs |= self.edit(&mut object, &self.path[1..]);
                edited.push(object);
            } else {
                others.push(object);
            }
        }
        occurs.then(|| {
            Dump(edited.into_iter().map(pruned).chain(others.into_iter().cloned()).collect())
        })
    }

    /// Patches each place under `path` that has the pattern, and says whether there was one.
    fn edit(&self, value: &mut Value, path: &[&str]) -> bool {
        let Some((step, rest)) = path.split_first() else {
            let occurs = has(value, &self.pattern);
            if occurs {
                *value = merged(value.take(), self.patch.clone());
            }
            return occurs;
        };
        let fits =
            |key: &str| step.strip_suffix('*').map_or(key == *step, |it| key.starts_with(it));
        let children: Vec<_> = match value {
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(entries) => {
                entries.iter_mut().filter(|(key, _)| fits(key)).map(|(_, child)| child).collect()
            }
            _ => Vec::new(),
        };
        children.into_iter().fold(false, |occurs, child| self.edit(child, rest) | occurs)
    }
}

fn has(value: &Value, pattern: &Value) -> bool {
    match pattern {
        Value::Object(entries) => entries.iter().all(|(key, part)| has(&value[key], part)),
        Value::Array(parts) => parts.iter().all(|part| {
            value.as_array().is_some_and(|items| items.iter().any(|item| has(item, part)))
        }),
        _ if pattern == "*" => !value.is_null(),
        _ => value == pattern,
    }
}
