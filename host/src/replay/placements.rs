//! The `--placements` file.

use core::fmt::NumBuffer;
use std::borrow::Cow;
use std::fs::File;

use crate::cluster::{Job, NodeId, Placement, PolicyId, Time};
use crate::engine::{DecisionKind, Engine, Entry, ReleaseReason};
use crate::units::seconds_text;

pub struct PlacementLog {
    writer: csv::Writer<File>,
    origin: Time,
    time: String,
    devices: String,
    row: csv::ByteRecord,
}

impl PlacementLog {
    pub fn new(file: File, origin: Time) -> csv::Result<Self> {
        let mut writer = csv::WriterBuilder::new().buffer_capacity(1 << 16).from_writer(file);
        writer.write_record(["time", "event", "request", "node", "devices", "policy"])?;
        Ok(Self {
            writer,
            origin,
            time: String::new(),
            devices: String::new(),
            row: csv::ByteRecord::new(),
        })
    }

    pub fn write_iteration(&mut self, engine: &Engine) -> csv::Result<()> {
        self.time.clear();
        seconds_text(engine.now() - self.origin, &mut self.time);
        engine.journal().iter().try_for_each(|entry| match entry {
            Entry::Decided(decision)
                if !decision.is_shadow() && decision.job.start_elsewhere().is_none() =>
            {
                let event =
                    if decision.kind == DecisionKind::Placed { "placed" } else { "unplaced" };
                self.write(
                    engine,
                    event,
                    &decision.job,
                    decision.node,
                    &decision.devices,
                    decision.by.map(|by| by.policy),
                )
            }
            Entry::Released(placement, ReleaseReason::Finished) => {
                self.write_of(engine, "finished", placement)
            }
            Entry::Released(placement, ReleaseReason::Evicted) => {
                self.write_of(engine, "evicted", placement)
            }
            Entry::Released(placement, ReleaseReason::Withdrawn) => {
                self.write_of(engine, "left", placement)
            }
            Entry::Resized(placement) => self.write_of(engine, "resized", placement),
            Entry::Decided(_)
            | Entry::NodeChanged(_)
            | Entry::Refused(..)
            | Entry::Preempted(..) => Ok(()),
        })
    }

    fn write_of(&mut self, engine: &Engine, event: &str, placement: &Placement) -> csv::Result<()> {
        self.write(
            engine,
            event,
            &placement.job,
            Some(placement.node),
            &placement.devices,
            placement.policy,
        )
    }

    fn write(
        &mut self,
        engine: &Engine,
        event: &str,
        job: &Job,
        node: Option<NodeId>,
        devices: &[u32],
        policy: Option<PolicyId>,
    ) -> csv::Result<()> {
        self.devices.clear();
        for (position, device) in devices.iter().enumerate() {
            self.devices.push_str(if position == 0 { "" } else { "|" });
            self.devices.push_str(device.format_into(&mut NumBuffer::new()));
        }
        let node = node.map_or("", |node| engine.cluster().name(node));
        let policy = policy.map_or("", |policy| engine.policy_name(policy));
        self.row.clear();
        self.row.extend([
            &*self.time,
            event,
            &as_text(&job.name),
            &as_text(node),
            &self.devices,
            &as_text(policy),
        ]);
        self.writer.write_byte_record(&self.row)
    }

    pub fn finish(mut self) -> std::io::Result<()> {
        self.writer.flush()
    }
}

/// A spreadsheet would run a name that starts like a formula. An apostrophe keeps it text.
fn as_text(name: &str) -> Cow<'_, str> {
    if name.starts_with(['=', '+', '-', '@']) { format!("'{name}").into() } else { name.into() }
}
