//! End-to-end tests: the real binary, and real libraries.
//!
//! Tests marked `#[ignore]` need the public trace or other programs. `.ci/run` provides them.

mod support;

mod abi;
mod answers;
mod authoring;
mod benching;
mod boundary;
mod combining;
mod comparing;
mod config;
mod containment;
mod delivery;
mod draining;
mod examples;
mod explaining;
mod extraction;
mod faults;
mod header;
mod importing;
mod inputs;
mod interceptors;
mod languages;
mod live;
mod observability;
mod operating;
mod policies;
mod properties;
mod queueing;
mod refusals;
mod released;
mod replay;
mod rules;
mod shipping;
mod sorted;
mod study;
mod trust;
mod untidy;
