//! Which calls on an empty bucket are refused without asking Redis.

use super::*;

struct Flooded {
    clock: Arc<ManualClock>,
    store: RedisStore,
    /// Another replica, whose refund only a call that reaches Redis can see.
    other: RedisStore,
    _redis: Redis,
}

async fn flooded(limit: Limit) -> Flooded {
    let (redis, clock) = (Redis::start(), ManualClock::at(START));
    let [store, other] = [(); 2].map(|()| testing::store(&redis.url(), clock.clone(), true));
    assert!(take(&store, Charge::new(limit, limit.capacity)).await.passed);
    assert!(!take(&store, Charge::new(limit, 1)).await.passed);
    take(&other, Charge { refund: 1, ..Charge::new(limit, 0) }).await;
    Flooded { clock, store, other, _redis: redis }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flood_is_refused_locally_until_tokens_are_due_and_for_a_second_at_most() {
    for (limit, refused_for) in [(daily(5), SECOND), (bucket(4, SECOND, 5), SECOND / 4)] {
        let Flooded { clock, store, _redis, .. } = flooded(limit).await;
        clock.advance(Duration::from_micros(refused_for - 1));
        let refusal = take(&store, Charge::new(limit, 1)).await;
        assert_eq!((refusal.passed, refusal.fallback), (false, false));
        clock.advance(Duration::from_micros(1));
        assert!(take(&store, Charge::new(limit, 1)).await.passed);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flood_that_varies_its_other_descriptors_is_refused_locally_too() {
    let Flooded { store, _redis, .. } = flooded(daily(5)).await;
    let verdict = store.take(&[Key([1; 16]), KEY], &[Charge::new(daily(5), 1); 2], None).await.unwrap();
    assert!(!verdict.passed && verdict.outcomes[0].had_room);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_raised_limit_applies_at_once() {
    let Flooded { store, _redis, .. } = flooded(daily(5)).await;
    assert_eq!(take(&store, Charge::new(daily(8), 1)).await.outcomes[0].balance, 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn reports_and_refunds_reach_redis_during_a_flood() {
    let limit = Limit::window(5, Unit::Day.into());
    let Flooded { store, other, _redis, .. } = flooded(limit).await;
    take(&store, Charge { reported: 30, ..Charge::new(limit, 30) }).await;
    take(&store, Charge { refund: 4, ..Charge::new(limit, 1) }).await;
    assert_eq!(balance(&other, limit).await, 1 - 30 + 4);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_limit_of_zero_is_refused_without_redis_unless_the_call_reports_usage() {
    let (redis, quota) = (Redis::start(), Limit::window(5, Unit::Day.into()));
    let store = testing::store(&redis.url(), ManualClock::at(START), true);
    let barred = Charge::new(Limit::window(0, Unit::Second.into()), 1);
    for (reported, keys_in_redis) in [(0, 0), (2, 1)] {
        let charges = [barred, Charge { reported, ..Charge::new(quota, 2) }];
        let verdict = store.take(&[Key([1; 16]), KEY], &charges, None).await.unwrap();
        assert_eq!((verdict.passed, verdict.fallback, redis.buckets().len()), (false, false, keys_in_redis));
    }
    assert_eq!(balance(&store, quota).await, 3);
}
