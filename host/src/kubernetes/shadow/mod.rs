//! Live, each shadow runs in a process of its own, so that it cannot delay or crash a decision.
//!
//! The worker sends it every change and offer without waiting. Both apply those to the same model
//! in the same order, so a node has the same id in both.

mod feed;
mod task;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

pub use feed::Shadows;
pub use task::Shadow;

use super::extender::Offer;
use super::protocol::Booking;
use super::translation::facts::Update;
use crate::cluster::NodeId;
use crate::engine::Readings;

/// From the worker, with the time of its iteration.
#[derive(Serialize, Deserialize)]
pub enum Event<'a> {
    FirstLists(Cow<'a, [Update]>),
    Adopt(Cow<'a, [Booking]>),
    Update(Cow<'a, Update>),
    Offer(Box<Offer>),
    /// The booking of the pod with this UID has been rolled back.
    Unbook(String),
    /// Bookings whose time is up have ended.
    Expire,
}

/// From a shadow.
#[derive(Serialize, Deserialize)]
enum Reply {
    Decided(ShadowDecision),
    Status(ShadowStatus),
}

#[derive(Serialize, Deserialize)]
struct ShadowDecision {
    uid: String,
    node: Option<NodeId>,
    devices: Vec<u32>,
}

/// What a shadow has counted so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ShadowStatus {
    pub readings: Readings,
    pub skipped_offers: u64,
}
