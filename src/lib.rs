//! Spillway, a rate-limit decision server for Envoy.

pub mod bucket;
pub mod call;
pub mod clock;
pub mod limit;
pub mod rules;
pub mod store;
#[cfg(test)]
mod testing;
