//! Wall clocks that step: Redis's, the replica's, or both.

use super::*;
use crate::clock::Clock;
use crate::store::Store;

const MINUTE: i64 = 60 * SECOND as i64;
/// Whole minutes, so that a window is as old after a step as before it.
const STEPS: [i64; 6] = [MINUTE, -MINUTE, 1_440 * MINUTE, -1_440 * MINUTE, 5_000_000 * MINUTE, -5_000_000 * MINUTE];
const CAPACITY: u64 = 3;

/// Goes before the script, which then reads its time from a key.
const CLOCK_IN_A_KEY: &str = "local redis = { call = function(name, ...)
    if name == 'TIME' then return redis.call('HMGET', 'clock', 'second', 'micros') end
    return redis.call(name, ...)
end }
";

struct Clocks {
    replica: Arc<ManualClock>,
    redis: Redis,
    redis_time: u64,
}

impl Clocks {
    fn start() -> Self {
        let mut clocks = Self { replica: ManualClock::at(START), redis: Redis::start(), redis_time: START };
        clocks.step(0, 0);
        clocks
    }

    fn store(&self) -> Store {
        let mirror = Arc::new(MemoryStore::new(10, self.replica.clone()));
        let script = format!("{CLOCK_IN_A_KEY}{}", batch::SCRIPT);
        Store::Redis(RedisStore::with_script(self.redis.url().parse().unwrap(), mirror, false, script))
    }

    fn step(&mut self, replica: i64, redis: i64) {
        let now = self.replica.now();
        self.replica.set(Now { utc: now.utc.saturating_add_signed(replica), ..now });
        self.redis_time = self.redis_time.saturating_add_signed(redis);
        self.redis.run::<()>(&format!("HSET clock second {} micros 0", self.redis_time / SECOND));
    }

    fn pass(&mut self, seconds: u64) {
        self.replica.advance(Duration::from_secs(seconds));
        self.step(0, (seconds * SECOND) as i64);
    }
}

/// How many calls pass before the first that does not.
async fn drain(store: &Store, key: Key, limit: Limit) -> u64 {
    for passed in 0..100 {
        if !store.take(&[key], &[Charge::new(limit, 1)], None).await.unwrap().passed {
            return passed;
        }
    }
    panic!("tokens have no end");
}

/// Drains limits that refill in a minute, around each step. `sign` says whose clock takes it: the replica's, Redis's.
async fn assert_steps_do_no_harm(clocks: &mut Clocks, store: &Store, sign: (i64, i64)) {
    let limits = [bucket(CAPACITY, 60 * SECOND, CAPACITY), Limit::window(CAPACITY, Unit::Minute.into())];
    for (key, limit) in [Key([1; 16]), Key([2; 16])].into_iter().zip(limits) {
        for step in STEPS {
            let case = format!("{limit:?}, stepped by {step} × {sign:?}");
            clocks.pass(60);
            assert_eq!(drain(store, key, limit).await, CAPACITY, "{case}");

            clocks.step(step * sign.0, step * sign.1);
            // After this the replica asks Redis, rather than refuse by itself.
            clocks.pass(1);
            let deciding_step = match store {
                Store::Redis(_) => step * sign.1,
                Store::Memory(_) if limit.is_window() => step * sign.0,
                Store::Memory(_) => 0,
            };
            assert_eq!(drain(store, key, limit).await, if deciding_step > 0 { CAPACITY } else { 0 }, "{case}");

            clocks.pass(119);
            assert_eq!(drain(store, key, limit).await, CAPACITY, "{case}");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_step_of_any_clock_gives_one_refill_at_most_and_locks_nobody_out() {
    let mut clocks = Clocks::start();
    let (shared, memory) = (clocks.store(), Store::Memory(Arc::new(MemoryStore::new(10, clocks.replica.clone()))));
    assert_steps_do_no_harm(&mut clocks, &memory, (1, 0)).await;
    for sign in [(1, 0), (0, 1), (1, 1), (1, -1)] {
        assert_steps_do_no_harm(&mut clocks, &shared, sign).await;
    }
}
