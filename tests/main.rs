//! End-to-end tests: the real binary, and real libraries.
//!
//! Tests marked `#[ignore]` need the public trace or other programs. `.ci/run` provides them.

mod support;

mod config;
mod draining;
mod extraction;
mod faults;
mod inputs;
mod interceptors;
mod observability;
mod properties;
mod replay;
mod sorted;
mod study;
