//! Spillway, a rate-limit decision server for Envoy. A request goes one way:
//!
//! ```text
//!  server (gRPC, JSON) ──► limiter ──► rules    finds the limits
//!                             ├──────► store    takes the tokens ──► bucket   pure arithmetic
//!                             └──────► metrics
//!
//!  files, xDS ──► rules::schema ──► rules::compile ──► limiter swaps in the new tree
//! ```
//!
//! [`call`] and [`limit`] hold the types that they share, and [`cli`] alone reads flags and the environment.
//! The library exists to serve the binary and its tests, and makes no promise of a stable API.

pub mod admin;
pub mod bucket;
pub mod call;
mod chore;
pub mod cli;
pub mod clock;
pub mod limit;
pub mod limiter;
pub mod metrics;
pub mod proto;
pub mod rules;
pub mod server;
pub mod simulate;
pub mod store;
#[cfg(test)]
mod testing;
