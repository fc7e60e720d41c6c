//! `--sweep KEY=A,B,C`.

use std::str::FromStr;

use indexmap::{IndexMap, IndexSet};

use crate::problem::Problem;

const MAX_CASES: usize = 100;

#[derive(Clone)]
pub struct Sweep {
    key: String,
    values: IndexSet<String>,
}

impl FromStr for Sweep {
    type Err = &'static str;

    /// A comma within brackets or quotes is part of its value.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, values) =
            text.split_once('=').ok_or("write KEY=A,B,C, as in workload.arrival_scale=1,0.5")?;
        let (mut depth, mut quote) = (0, None);
        let values = values.split(|c| {
            match (c, quote) {
                (_, Some(open)) => quote = quote.filter(|_| c != open),
                ('"' | '\'', _) => quote = Some(c),
                ('(' | '[' | '{', _) => depth += 1,
                (')' | ']' | '}', _) => depth -= 1,
                _ => {}
            }
            c == ',' && depth == 0 && quote.is_none()
        });
        Ok(Self {
            key: key.trim().to_owned(),
            values: values.map(|value| value.trim().to_owned()).collect(),
        })
    }
}

/// Each combination of the values, by key. Without a sweep there is one, which is empty.
pub fn cases(sweeps: &[Sweep]) -> Result<Vec<IndexMap<String, String>>, Problem> {
    sweeps.iter().try_fold(vec![IndexMap::new()], |cases, Sweep { key, values }| {
        if cases.len() * values.len() > MAX_CASES {
            return Err(Problem::new(format!(
                "the sweeps make over {MAX_CASES} cases, which is the limit"
            )));
        }
        if cases[0].contains_key(key) {
            return Err(Problem::new(format!("two sweeps are of `{key}`")));
        }
        let with = |case: &IndexMap<String, String>, value: &String| {
            case.clone().into_iter().chain([(key.clone(), value.clone())]).collect()
        };
        Ok(cases.iter().flat_map(|case| values.iter().map(|value| with(case, value))).collect())
    })
}

/// Each key by its last part, such as `arrival_scale=0.5`.
pub fn label(case: &IndexMap<String, String>) -> String {
    let parts = case.iter().map(|(key, value)| {
        format!(
            "{}={}",
            key.rsplit('.').next().unwrap_or(key),
            if value.is_empty() { "''" } else { value }
        )
    });
    Vec::from_iter(parts).join(" ")
}
