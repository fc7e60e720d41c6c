//! Label selectors, for nodes, pods and namespaces alike.

use serde::{Deserialize, Serialize};

/// As a key of a node's labels, it stands for the node's name.
pub const NODE_NAME: &str = "metadata.name";

/// All of its requirements must hold, so an empty one matches everything.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Selector(pub Vec<Requirement>);

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    In(Vec<String>),
    /// An absent label meets it.
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

impl Requirement {
    pub fn equals(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), operator: Operator::In(vec![value.to_owned()]) }
    }

    fn is_met_by(&self, value: Option<&str>) -> bool {
        let is_among =
            |values: &[String]| value.is_some_and(|value| values.iter().any(|each| each == value));
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match &self.operator {
            Operator::In(values) => is_among(values),
            Operator::NotIn(values) => !is_among(values),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Operator::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

impl Selector {
    pub fn nothing() -> Self {
        Self(vec![Requirement { key: NODE_NAME.to_owned(), operator: Operator::In(Vec::new()) }])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|requirement| requirement.is_met_by(label(&requirement.key)))
    }

    /// Each key of which a match must have one of some values, with those values.
    pub fn anchors(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.0.iter().filter_map(|requirement| match &requirement.operator {
            Operator::In(values) => Some((&*requirement.key, &**values)),
            _ => None,
        })
    }
}
