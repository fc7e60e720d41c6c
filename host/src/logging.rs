//! Log lines on stderr, from the host and from plugins.

use std::fmt::{self, Debug, Write};

use serde::{Deserialize, Serialize};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::problem::printable;

/// Only this crate's events are logged, since those of dependencies say little to an operator.
const OWN_TARGET: &str = env!("CARGO_CRATE_NAME");

#[derive(Clone, Copy, Debug, clap::Args, Serialize, Deserialize)]
pub struct LogOptions {
    /// How much to log on stderr
    #[arg(long, global = true, env = "BERTH_LOG", default_value = "info", ignore_case = true)]
    pub log_level: LogLevel,
    /// How to write log lines
    #[arg(long, global = true, env = "BERTH_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

/// In the order, and so with the numbers, of the ABI's levels.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum LogLevel {
    Off,
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum LogFormat {
    Text,
    Json,
}

impl LogOptions {
    pub fn install(self) {
        use tracing_subscriber::prelude::*;
        let level = match self.log_level {
            LogLevel::Off => LevelFilter::OFF,
            LogLevel::Error => LevelFilter::ERROR,
            LogLevel::Warn => LevelFilter::WARN,
            LogLevel::Info => LevelFilter::INFO,
            LogLevel::Debug => LevelFilter::DEBUG,
            LogLevel::Trace => LevelFilter::TRACE,
        };
        let filter = tracing_subscriber::filter::Targets::new().with_target(OWN_TARGET, level);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .log_internal_errors(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.event_format(Plain).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_target(false).boxed(),
        };
        tracing_subscriber::registry().with(filter).with(lines).init();
    }
}

/// `level: [instance] message key=value`, always on one line.
struct Plain;

impl<S, N> FormatEvent<S, N> for Plain
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = Line::default();
        event.record(&mut line);
        let level = event.metadata().level().as_str().to_lowercase();
        writeln!(out, "{level}:{}", printable(&line.0))
    }
}

#[derive(Default)]
struct Line(String);

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "instance" => self.0.insert_str(0, &format!(" [{value:?}]")),
            "message" => drop(write!(self.0, " {value:?}")),
            name => drop(write!(self.0, " {name}={value:?}")),
        }
    }
}
