//! Helpers shared by the unit tests.

use proptest::test_runner::{Config, RngSeed};

/// Property tests draw the same cases on every run. `FUZZ=N` draws N times as many, and new ones.
pub fn seeded(cases: u32) -> Config {
    let factor = std::env::var("FUZZ").ok().map(|factor| factor.parse().expect("FUZZ is a number"));
    let (cases, rng_seed) = factor.map_or((cases, RngSeed::Fixed(1)), |factor: u32| (cases * factor, RngSeed::Random));
    Config { cases, rng_seed, failure_persistence: None, ..Config::default() }
}
