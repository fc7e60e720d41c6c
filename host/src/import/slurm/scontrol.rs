//! The nodes that `scontrol show node` prints, on many lines each or on one.

use std::collections::BTreeSet;
use std::path::Path;

use foldhash::HashMap;

use super::SCONTROL;
use super::hostlist::MAX_HOSTS;
use super::members::Resources;
use super::values::{self, Parsed, Tres};
use crate::cluster::MAX_DEVICES;
use crate::failure::Result;
use crate::import::log::{Problems, quoted};
use crate::problem::Problem;

/// Their values are free text, which runs to the end of the line and can look like further keys.
const FREE_TEXT: [&str; 3] = ["Reason", "Comment", "Extra"];
/// The states in which a node takes no job. A cloud node that is powered down does take them.
const OUT_OF_SERVICE: [&str; 8] =
    ["DOWN", "DRAIN", "DRAINED", "DRAINING", "FAIL", "FAILING", "FUTURE", "INVALID_REG"];

pub struct Node<'a> {
    pub name: &'a str,
    pub capacity: Resources,
    pub gpu_models: BTreeSet<&'a str>,
    pub partitions: Vec<&'a str>,
    pub is_down: bool,
}

/// The `Key=value` pairs of one node, each with its line.
struct Entry<'a> {
    line: usize,
    pairs: Vec<(&'a str, &'a str, usize)>,
}

pub fn read<'a>(path: &Path, text: &'a str) -> Result<Vec<Node<'a>>> {
    let (mut nodes, mut problems) = (Vec::new(), Problems::in_file(path));
    let mut first_lines = HashMap::default();
    for entry in entries(text) {
        match entry.node() {
            Err((line, problem)) => problems.add(line, problem)?,
            Ok(node) => match *first_lines.entry(node.name).or_insert(entry.line) {
                first if first == entry.line => nodes.push(node),
                first => {
                    let message = format!("line {first} has the node {} too", quoted(node.name));
                    problems.add(entry.line, Problem::new(message))?
                }
            },
        }
    }
    problems.finish()?;
    let problem = match nodes.len() {
        0 => Problem::new("no line starts with `NodeName=`")
            .help(format!("export with `{SCONTROL}`")),
        1..=MAX_HOSTS => return Ok(nodes),
        _ => Problem::new(format!("there are more than {MAX_HOSTS} nodes")),
    };
    Err(problem.in_file(path).into())
}

fn entries(text: &str) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    for (text, line) in text.lines().zip(1..) {
        if text.trim_start().starts_with("NodeName=") {
            entries.push(Entry { line, pairs: Vec::new() });
        }
        if let Some(entry) = entries.last_mut() {
            let pairs = text.split_whitespace().filter_map(|word| word.split_once('='));
            let pairs = pairs.take_while(|(key, _)| !FREE_TEXT.contains(key));
            entry.pairs.extend(pairs.map(|(key, value)| (key, value, line)));
        }
    }
    entries
}

impl<'a> Entry<'a> {
    /// `None` if the key is absent or has no value. An error comes with its line.
    fn get<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&'a str) -> Parsed<T>,
    ) -> Result<Option<T>, (usize, Problem)> {
        match self.pairs.iter().find(|(known, ..)| *known == key) {
            None | Some((_, "" | "(null)" | "N/A", _)) => Ok(None),
            Some(&(_, value, line)) => parse(value)
                .map(Some)
                .map_err(|why| (line, Problem::new(format!("{key}: {} {why}", quoted(value))))),
        }
    }

    fn node(&self) -> Result<Node<'a>, (usize, Problem)> {
        let lacks = |key: &str| {
            let help = format!("export with `{SCONTROL}`");
            (self.line, Problem::new(format!("the node has no `{key}`")).help(help))
        };
        let name = self.get("NodeName", node_name)?.ok_or_else(|| lacks("NodeName"))?;
        let configured = self.get("CfgTRES", Tres::parse)?.unwrap_or_default();
        // Cores and memory that are set aside for the system are not for jobs.
        let cpus = self.get("CPUEfctv", values::count)?.or(self.get("CPUTot", values::count)?);
        let memory = self.get("RealMemory", values::memory)?.or(configured.memory);
        let set_aside = self.get("MemSpecLimit", values::memory)?.unwrap_or(0);
        let (gpus, gpu_models) = self.get("Gres", gpus)?.unwrap_or_else(|| {
            (configured.gpus.unwrap_or(0), configured.gpu_models.iter().copied().collect())
        });
        if gpus > MAX_DEVICES as u64 {
            let message = format!("the node has {gpus} GPUs, and the limit is {MAX_DEVICES}");
            return Err((self.line, Problem::new(message)));
        }
        let capacity = Resources {
            cpus: cpus.or(configured.cpus).ok_or_else(|| lacks("CPUTot"))?,
            memory: memory.ok_or_else(|| lacks("RealMemory"))?.saturating_sub(set_aside),
            gpus,
        };
        let partitions = self.get("Partitions", Ok)?.unwrap_or_default();
        let mut flags = self.get("State", Ok)?.unwrap_or_default().split('+');
        let is_down = flags.any(|flag| {
            OUT_OF_SERVICE.contains(&flag.trim_end_matches(|c: char| c.is_ascii_punctuation()))
        });
        let partitions = partitions.split(',').filter(|name| !name.is_empty()).collect();
        Ok(Node { name, capacity, gpu_models, partitions, is_down })
    }
}

/// The tables name a node in lists and selectors, so its name must have none of their marks.
fn node_name(text: &str) -> Parsed<&str> {
    let is_plain = text.starts_with(char::is_alphanumeric)
        && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if is_plain && text.len() <= 255 { Ok(text) } else { Err("is not the name of one host") }
}

/// The number and the models of the GPUs in a list such as `gpu:a100:4(S:0,2),shard:16`.
fn gpus(gres: &str) -> Parsed<(u64, BTreeSet<&str>)> {
    let mut is_in_parentheses = false;
    let entries = gres.split(|c| {
        is_in_parentheses = c == '(' || (is_in_parentheses && c != ')');
        c == ',' && !is_in_parentheses
    });
    let (mut total, mut models) = (0, BTreeSet::new());
    for entry in entries {
        let entry = entry.split('(').next().unwrap_or_default();
        let parts: Vec<_> = entry.split(':').filter(|part| *part != "no_consume").collect();
        let (model, count) = match parts[..] {
            ["gpu"] => (None, 1),
            ["gpu", either] => {
                values::count(either).map_or((Some(either), 1), |count| (None, count))
            }
            ["gpu", model, count] if let Ok(count) = values::count(count) => (Some(model), count),
            ["gpu", ..] => return Err("is not a list of resources such as gpu:a100:8"),
            _ => continue,
        };
        total += count;
        models.extend(model.filter(|_| count > 0));
    }
    Ok((total, models))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generic_resources() {
        for (gres, expected) in [
            ("gpu", Some((1, ""))),
            ("gpu:8(S:0-1)", Some((8, ""))),
            ("gpu:tesla", Some((1, "tesla"))),
            ("gpu:2080:4", Some((4, "2080"))),
            ("gpu:v100:2(S:0,2),shard:v100:16(S:0,2),gpu:a100:1", Some((3, "a100 v100"))),
            ("gpu:k80:no_consume:2", Some((2, "k80"))),
            ("tmpfs:100G,gpumem:80G", Some((0, ""))),
            ("gpu:a100:many", None),
        ] {
            let read =
                gpus(gres).ok().map(|(count, models)| (count, Vec::from_iter(models).join(" ")));
            assert_eq!(read, expected.map(|(count, models)| (count, models.to_owned())), "{gres}");
        }
    }
}
