//! Tests from outside the process. They share one binary, so that they link once.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod admin;
mod docs;
mod envoy;
mod redis;
mod redis_access;
mod redis_failures;
mod reloading;
mod rude_clients;
mod rule_files;
mod serving;
mod simulate;
mod state_file;
mod steadiness;
mod support;
mod swap;
mod tls;
mod traces;
mod xds;
