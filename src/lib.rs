//! Spillway, a rate-limit decision server for Envoy.

pub mod call;
pub mod limit;
pub mod rules;
#[cfg(test)]
mod testing;
