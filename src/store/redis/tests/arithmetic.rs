//! Holds the script to the Rust arithmetic, and a call that spans shards to one that does not.

use futures_util::future::join_all;
use proptest::{collection::vec, prelude::*, sample::select, test_runner::TestRunner};

use super::*;
use crate::bucket::{Kind, Role, State};
use crate::clock::Clock;
use crate::limit::{MAX_COUNT, MAX_PERIOD_MICROS, Period};
use crate::store::Store;
use crate::store::redis::call::Recipient;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn both_stores_follow_one_timeline_to_the_microsecond() {
    let (redis, clock) = (Redis::start(), ManualClock::at(START));
    let memory = Store::Memory(Arc::new(MemoryStore::new(10, clock.clone())));
    let stores = [memory, Store::Redis(testing::store(&redis.url(), clock.clone(), false))];
    let (thirds, vast) = (bucket(3, SECOND, 5), bucket(999_999_937, Unit::Year.micros(), MAX_COUNT));
    let (monthly, day) = (Limit::window(10, Unit::Month.into()), Unit::Day.micros());
    // 2028 is a leap year.
    let march = (365 + 31 + 29) * day;
    for (key, time, limit, cost, passed, balance) in [
        (0, 0, thirds, 5, true, 0),
        (0, 333_333, thirds, 1, false, 0),
        (0, 333_334, thirds, 1, true, 0),
        (0, 999_999, thirds, 2, false, 1),
        (0, SECOND, thirds, 2, true, 0),
        (0, SECOND, bucket(3, SECOND, 8), 1, true, 2),
        (0, 60 * SECOND, thirds, 6, false, 5),
        (1, day, vast, MAX_COUNT, true, 0),
        (1, 366 * day - 1, vast, 999_999_937, false, 999_999_936),
        (1, 366 * day, vast, 999_999_937, true, 0),
        (1, 366 * day, vast, 0, true, 0),
        (2, march - 29 * day, monthly, 10, true, 0),
        (2, march - 1, monthly, 1, false, 0),
        (2, march, monthly, 1, true, 9),
    ] {
        clock.set(Now::at(START + time));
        for store in &stores {
            let verdict = store.take(&[Key([key; 16])], &[Charge::new(limit, cost)], None).await.unwrap();
            let kind = store.status().kind;
            assert_eq!((verdict.passed, verdict.outcomes[0].balance), (passed, balance), "{kind} at {time}");
        }
    }
}

fn counts() -> impl Strategy<Value = u64> {
    prop_oneof![12 => 0..12u64, 2 => 0..10_000_000u64, 1 => 0..=MAX_COUNT, 1 => Just(MAX_COUNT)]
}

fn limits() -> impl Strategy<Value = Limit> {
    let micros = prop_oneof![1..100 * SECOND, Just(Unit::Month.micros()), 1..=MAX_PERIOD_MICROS];
    let window = |(count, unit, multiplier)| Limit::window(count, Period::new(unit, multiplier).unwrap());
    prop_oneof![
        2 => (counts(), micros, counts()).prop_map(|(tokens, micros, burst)| bucket(tokens, micros, burst)),
        1 => (counts(), select(&Unit::ALL[..]), 1..8u32).prop_map(window),
    ]
}

prop_compose! {
    /// A charge, and now and then a new limit for its bucket.
    fn charges()(
        new_limit in proptest::option::weighted(0.1, limits()),
        role in prop_oneof![3 => Just(Role::Required), 1 => (0..2u16).prop_map(Role::Optional),
            2 => (2..4u16).prop_map(Role::Alternative)],
        (cost, is_report) in (prop_oneof![0..4u64, counts()], any::<bool>()),
        refund in prop_oneof![6 => Just(0), 1 => counts()],
        (check, overdraft, keep_spending) in (proptest::bool::weighted(0.1), any::<Option<bool>>(), any::<bool>()),
        max_delay in prop_oneof![Just(0), 0..100 * SECOND],
    ) -> (Option<Limit>, Charge) {
        let reported = if is_report { cost } else { 0 };
        (new_limit, Charge { role, reported, refund, check, overdraft, keep_spending, max_delay, ..Charge::new(daily(1), cost) })
    }
}

/// Calls that arrive together, and how far the clock moves before they do.
type Burst = (i64, Vec<(Vec<Key>, Vec<Charge>)>);

/// Histories of four buckets of their own.
fn histories(most_at_once: usize) -> impl Strategy<Value = Vec<Burst>> {
    let second = SECOND as i64;
    let steps =
        prop_oneof![4 => 0..3 * second, 2 => 0..5_000 * second, 1 => 0..40_000_000 * second, 1 => -9 * second..0];
    let calls = vec(vec(proptest::option::weighted(0.6, charges()), 4), 1..=most_at_once);
    (vec((any::<[u8; 16]>(), limits()), 4).no_shrink(), vec((steps, calls), 1..20)).prop_map(|(mut buckets, bursts)| {
        let mut call = |charges: Vec<Option<(Option<Limit>, Charge)>>| {
            let charged = buckets.iter_mut().zip(charges).filter_map(|((key, limit), charge)| {
                let (new_limit, charge) = charge?;
                *limit = new_limit.unwrap_or(*limit);
                let max_delay = if limit.is_window() { 0 } else { charge.max_delay };
                Some((Key(*key), Charge { limit: *limit, max_delay, ..charge }))
            });
            Some(charged.unzip()).filter(|(keys, _): &(Vec<_>, _)| !keys.is_empty())
        };
        bursts.into_iter().map(|(step, calls)| (step, calls.into_iter().filter_map(&mut call).collect())).collect()
    })
}

/// Runs `check` on each burst, with the verdicts that the memory store gives.
fn replay(url: &str, most_at_once: usize, check: impl AsyncFn(&RedisStore, &MemoryStore, &Burst, Vec<Verdict>)) {
    let (runtime, clock) =
        (runtime::Builder::new_current_thread().enable_all().build().unwrap(), ManualClock::at(START));
    let store = runtime.block_on(async { testing::store(url, clock.clone(), false) });
    let config = proptest::test_runner::Config { max_shrink_iters: 0, ..crate::testing::seeded(300) };
    let result = TestRunner::new(config).run(&histories(most_at_once), |history| {
        let memory = MemoryStore::new(10, clock.clone());
        clock.set(Now::at(START));
        for burst in &history {
            clock.set(Now::at(clock.now().utc.saturating_add_signed(burst.0)));
            let verdicts = burst.1.iter().map(|(keys, charges)| memory.take(keys, charges)).collect();
            runtime.block_on(check(&store, &memory, burst, verdicts));
        }
        Ok(())
    });
    result.map_err(|error| error.to_string().lines().take(4).collect::<Vec<_>>().join("\n")).unwrap();
}

/// Goes straight to Redis, past the refusal of floods.
async fn rule(store: &RedisStore, keys: &[Key], charges: &[Charge]) -> call::Ruling {
    store.lanes().submit(keys.into(), charges.into(), call::give_up_time(None), Recipient::Ruling).await.unwrap()
}

#[test]
#[ignore = "needs redis-server"]
fn the_script_gives_the_verdicts_and_leaves_the_states_that_memory_does() {
    replay(&Redis::start().url(), 4, async |store, memory, (_, calls), expected| {
        let rulings = join_all(calls.iter().map(|(keys, charges)| rule(store, keys, charges))).await;
        assert_eq!(rulings.into_iter().map(|ruling| ruling.verdict).collect::<Vec<_>>(), expected, "{calls:?}");
        for key in calls.iter().flat_map(|(keys, _)| keys) {
            let stored = rule(store, &[*key], &[Charge::new(daily(1), 0)]).await.before[0];
            let (expected, now) = memory.update(&[*key], |states, now| (states[0], now));
            // Memory keeps no new bucket that does not matter, and Redis has no need of the last two fields.
            let kept = |state: State| {
                state.matters(now).then_some(State {
                    denied_for: 0,
                    kind: if state.is_window() { Kind::Bucket } else { state.kind },
                    ..state
                })
            };
            assert_eq!(kept(stored), kept(expected), "{calls:?}");
        }
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_spans_shards_is_decided_as_in_memory_and_gives_back_what_it_took_in_vain() {
    let cluster = Redis::cluster(false);
    replay(&cluster[0].cluster_url(), 1, async |store, _, (_, calls), expected| {
        for ((keys, charges), expected) in calls.iter().zip(expected) {
            let verdict = spanning::take(store.lanes(), keys.clone(), charges.clone(), call::give_up_time(None)).await;
            assert_eq!(verdict.as_ref(), Some(&expected), "{charges:?}");
            for ((key, charge), outcome) in keys.iter().zip(charges).zip(expected.outcomes) {
                let ruling = rule(store, &[*key], &[call::reading(charge)]).await;
                assert!(ruling.verdict.outcomes[0].balance == outcome.balance || !charge.changes_state(), "{charge:?}");
            }
        }
    });
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_call_with_more_buckets_than_lua_can_unpack_is_settled_whole() {
    let redis = Redis::start();
    let store = testing::store(&redis.url(), ManualClock::at(START), false);
    let keys: Vec<_> = (0..9_000u128).map(|number| Key(number.to_le_bytes())).collect();
    for balance in [4, 3] {
        let verdict = store.take(&keys, &vec![Charge::new(daily(5), 1); keys.len()], None).await.unwrap();
        assert!(verdict.outcomes.iter().all(|outcome| outcome.balance == balance));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_that_holds_something_else_blocks_nothing() {
    let redis = Redis::start();
    let store = testing::store(&redis.url(), ManualClock::at(START), false);
    take(&store, Charge::new(daily(5), 1)).await;
    let name = &redis.buckets()[0];
    redis.run::<()>(&format!("SET {name} junk"));
    assert_eq!(take(&store, Charge::new(daily(5), 2)).await.outcomes[0].balance, 3);
    for byte in [0x7f, 0xfe, 0xff] {
        redis.run::<()>(&format!("EVAL redis.call('SET',KEYS[1],string.char({byte}):rep(38)) 1 {name}"));
        assert!(!take(&store, Charge::new(daily(5), 1)).await.fallback);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_expires_once_it_holds_nothing_that_matters() {
    let (redis, clock) = (Redis::start(), ManualClock::at(START));
    let store = testing::store(&redis.url(), clock.clone(), false);
    let (tenths, hourly) = (bucket(10, SECOND, 100), Limit::window(5, Unit::Hour.into()));
    let refund = Charge { refund: 9, ..Charge::new(hourly, 0) };
    // Each lifetime is in milliseconds, and `None` where the key keeps the expiry that it has.
    for (time, charge, lifetime) in [
        (0, Charge::new(tenths, 1), Some(101)),
        (50_000, Charge::new(tenths, 1), Some(151)),
        (50_000, Charge::new(tenths, 30), Some(4_000)),
        (60_000, Charge::new(tenths, 1), None),
        (60_000, Charge::new(tenths, 100), None),
        (60_000, Charge::new(tenths, 10), Some(5_000)),
        (8 * SECOND, Charge { keep_spending: true, ..Charge::new(tenths, 1) }, Some(1_001)),
        (10 * SECOND, Charge::new(hourly, 1), Some(3_590_000)),
        (20 * SECOND, Charge::new(hourly, 1), None),
        (30 * SECOND, refund, Some(1)),
        (3_599 * SECOND + 750_000, Charge::new(hourly, 1), Some(251)),
        (3_600 * SECOND, Charge { check: true, ..Charge::new(tenths, 0) }, Some(3_600_000)),
        (3_610 * SECOND, Charge::new(tenths, 1), Some(3_590_000)),
    ] {
        clock.set(Now::at(START + time));
        take(&store, charge).await;
        let name = &redis.buckets()[0];
        let hours = u64::try_from(redis.run::<i64>(&format!("TTL {name}"))).ok().map(|seconds| seconds.div_ceil(3_600));
        assert_eq!(hours, lifetime, "{charge:?} at {time}");
        redis.run::<()>(&format!("PERSIST {name}"));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_call_read_just_after_others_shares_their_batch() {
    let redis = Redis::start();
    let store = testing::store(&redis.url(), ManualClock::at(START), false);
    eventually("Redis answers", async || store.status().up).await;
    let call = || take(&store, Charge::new(daily(5), 1));
    let (.., last) = tokio::join!(call(), call(), async {
        tokio::task::yield_now().await;
        call().await
    });
    assert_eq!(last.outcomes[0].balance, 2);
    // One receipt, and one bucket.
    assert!(redis.run::<String>("INFO commandstats").contains("cmdstat_psetex:calls=2,"));
}
