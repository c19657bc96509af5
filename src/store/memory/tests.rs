use std::time::Duration;

use super::*;
use crate::clock::ManualClock;
use crate::limit::{Limit, Rate, Unit};

fn store(max_buckets: usize) -> (MemoryStore, Arc<ManualClock>) {
    let clock = ManualClock::at(1_798_761_600_000_000);
    (MemoryStore::new(max_buckets, clock.clone()), clock)
}

fn key(number: u64) -> Key {
    Key(u128::from(number).to_le_bytes())
}

/// A charge on a bucket that regains one token a minute.
fn charge(burst: u64, cost: u64) -> Charge {
    Charge::new(Limit::bucket(Rate::new(1, Unit::Minute.micros().into()).unwrap(), burst), cost)
}

fn balance(store: &MemoryStore, number: u64, burst: u64) -> i64 {
    store.take(&[key(number)], &[charge(burst, 0)]).outcomes[0].balance
}

fn sweep(store: &MemoryStore) {
    (0..store.shards()).for_each(|shard| store.sweep(shard));
}

#[test]
fn a_bucket_takes_56_bytes() {
    assert_eq!(size_of::<(Key, State)>(), 56);
}

#[test]
fn racing_threads_take_all_or_nothing() {
    let (store, _) = store(100_000);
    let shared = [(key(0), charge(5_000, 1)), (key(1), charge(8_000, 1))];
    let race = |thread: u64| {
        let mut call = [shared[0], shared[1], (key(2 + thread), charge(10_000, 1))];
        call.rotate_left(thread as usize % 3);
        let (keys, charges): (Vec<_>, Vec<_>) = call.into_iter().unzip();
        (0..2_000).filter(|_| store.take(&keys, &charges).passed).count() as i64
    };
    let passed: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|thread| scope.spawn(move || race(thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(passed.iter().sum::<i64>(), 5_000);
    assert_eq!(balance(&store, 1, 8_000), 3_000);
    for (thread, passed) in (0..).zip(passed) {
        assert_eq!(balance(&store, 2 + thread, 10_000), 10_000 - passed);
    }
}

#[test]
fn a_sweep_forgets_full_buckets_and_keeps_every_other_balance() {
    let (store, clock) = store(10_000);
    (0..5_000).for_each(|number| drop(store.take(&[key(number)], &[charge(10, 1 + number % 5)])));
    clock.advance(Duration::from_secs(120));
    sweep(&store);
    assert_eq!(store.buckets(), 3_000);
    for number in 0..5_000 {
        assert_eq!(balance(&store, number, 10), (11 - number as i64 % 5).min(10));
    }
    assert_eq!(store.evictions(), 0);
}

#[test]
fn a_checked_bucket_is_kept_for_an_hour_though_full() {
    let (store, clock) = store(10);
    store.take(&[key(0)], &[Charge { check: true, ..charge(10, 0) }]);
    for (seconds, buckets) in [(3_599, 1), (1, 0)] {
        clock.advance(Duration::from_secs(seconds));
        sweep(&store);
        assert_eq!(store.buckets(), buckets);
    }
}

#[test]
fn a_flood_of_new_keys_neither_frees_limited_clients_nor_locks_newcomers_out() {
    for max_buckets in [10, 1_000, 20_000] {
        let (store, _) = store(max_buckets);
        let (heavy, denied) = (0, 1);
        store.take(&[key(heavy)], &[charge(10, 9)]);
        store.take(&[key(denied)], &[charge(10, 1)]);
        assert!(!store.take(&[key(denied)], &[charge(10, 10)]).passed);
        for number in 2..30_000 {
            assert!(store.take(&[key(number)], &[charge(10, 2)]).passed);
            assert!(store.buckets() <= max_buckets);
        }
        assert_eq!([heavy, denied, 29_999].map(|number| balance(&store, number, 10)), [1, 9, 8]);
        assert_eq!(store.evictions() + store.buckets() as u64, 30_000);
    }
}

/// Among so many, the first slot tried is often another bucket's.
#[test]
fn a_call_on_several_buckets_finds_each_among_thousands() {
    let (store, _) = store(8_192);
    for round in 1..=2 {
        for first in (0..6_000).step_by(3) {
            let numbers = [first, first + 1, first + 2];
            let verdict = store.take(&numbers.map(key), &numbers.map(|number| charge(20_000, number + 1)));
            let balances: Vec<_> = verdict.outcomes.iter().map(|outcome| outcome.balance as u64).collect();
            assert_eq!(balances, numbers.map(|number| 20_000 - round * (number + 1)));
        }
    }
    assert_eq!(store.buckets(), 6_000);
}
