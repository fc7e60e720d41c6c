//! Berth: a host for placement policies and interceptors. `docs/architecture.md` is the map.

pub mod cli;
mod cluster;
mod config;
mod conformance;
mod constraints;
mod csv_row;
mod engine;
mod failure;
#[cfg(test)]
mod fuzz;
mod import;
mod input;
mod kubernetes;
mod logging;
mod metrics;
mod os_path;
mod plugin;
mod problem;
mod process;
mod replay;
mod report;
mod setup;
#[cfg(test)]
mod testing;
mod text;
mod units;
