//! What a policy has declared to be part of a request's shape, beyond what decides where it fits.

use berth_plugin_api::abi;

use super::{Labels, Request};

/// What a declaration can hide from `score`, labels aside.
#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Demand,
    Models,
    Selector,
    Partition,
    Priority,
    Queue,
    Namespace,
    User,
    Id,
    Name,
    Arrival,
    Owner,
    Estimate,
    Gang,
    Now,
    Total,
    Waiting,
}

#[derive(Clone, Default)]
pub struct ShapeFields {
    pub label_keys: Vec<String>,
    /// `SHAPE_` bits of the ABI.
    pub bits: u64,
}

/// One request's values of those. The rest are zero or empty.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct FieldValues {
    pub(super) labels: Labels,
    /// The priority, then the queue, namespace and user. Few policies declare any.
    pub(super) others: Option<Box<(i32, [String; 3])>>,
}

impl ShapeFields {
    pub const KNOWN_BITS: u64 =
        abi::SHAPE_PRIORITY | abi::SHAPE_QUEUE | abi::SHAPE_NAMESPACE | abi::SHAPE_USER;

    #[inline]
    pub fn of(&self, Request { tags, priority, .. }: &Request) -> FieldValues {
        let has = |bit| self.bits & bit != 0;
        let others = (self.bits != 0).then(|| {
            let texts = [
                (abi::SHAPE_QUEUE, &tags.queue),
                (abi::SHAPE_NAMESPACE, &tags.namespace),
                (abi::SHAPE_USER, &tags.user),
            ];
            let texts =
                texts.map(|(bit, text)| if has(bit) { text.to_string() } else { String::new() });
            Box::new((if has(abi::SHAPE_PRIORITY) { *priority } else { 0 }, texts))
        });
        FieldValues { labels: tags.labels.select(&self.label_keys), others }
    }
}

/// All that any of them declares.
impl<'a> FromIterator<&'a ShapeFields> for ShapeFields {
    fn from_iter<I: IntoIterator<Item = &'a ShapeFields>>(each: I) -> Self {
        each.into_iter().fold(Self::default(), |all, one| Self {
            label_keys: [&all.label_keys[..], &one.label_keys].concat(),
            bits: all.bits | one.bits,
        })
    }
}
