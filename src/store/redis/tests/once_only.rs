//! Whatever becomes of a batch on its way, each admitted call is charged once.

use super::proxy::{Flow, Proxy};
use super::*;

/// A replica that reaches Redis through a proxy, and one that sees it directly.
struct Scene {
    clock: Arc<ManualClock>,
    proxy: Proxy,
    store: RedisStore,
    witness: RedisStore,
    limit: Limit,
    redis: Redis,
}

/// What can happen to a batch: it runs late, its reply is late, it never runs, or it runs unbeknown.
const FATES: [(Flow, Flow); 4] =
    [(Flow::Hold, Flow::Pass), (Flow::Pass, Flow::Hold), (Flow::Lose, Flow::Pass), (Flow::Pass, Flow::Lose)];

impl Scene {
    /// Ten tokens are spent already.
    async fn new(limit: Limit, stands_in: bool) -> Self {
        let (redis, clock) = (Redis::start(), ManualClock::at(START));
        let proxy = Proxy::to(&redis);
        let store = testing::store(&proxy.url(), clock.clone(), stands_in);
        let witness = testing::store(&redis.url(), clock.clone(), false);
        assert!(!take(&store, Charge::new(limit, 10)).await.fallback);
        Self { clock, proxy, store, witness, limit, redis }
    }

    async fn hurried(&self, cost: u64) -> Result<Verdict, Unavailable> {
        self.store.take(&[KEY], &[Charge::new(self.limit, cost)], Some(Duration::from_millis(20))).await
    }

    async fn outage(&self) {
        self.proxy.refuse_connections(true);
        self.proxy.set(Flow::Lose, Flow::Lose);
        eventually("the breaker opens", async || !self.store.status().up).await;
    }

    /// With no further traffic, Redis comes to hold `expected`, and nothing is left on its way that would change it.
    async fn settles_at(&self, expected: i64) {
        self.proxy.refuse_connections(false);
        let is_settled = async || self.store.status().up && balance(&self.witness, self.limit).await == expected;
        eventually("Redis has the balance", is_settled).await;
        // Whatever was held up arrives now, after the batches that replaced it.
        self.proxy.set(Flow::Pass, Flow::Pass);
        tokio::time::sleep(pool::SILENCE + HEARTBEAT / 2).await;
        assert_eq!([balance(&self.store, self.limit).await, balance(&self.witness, self.limit).await], [expected; 2]);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn calls_that_were_given_up_on_are_charged_once() {
    let scenario = async |(requests, replies)| {
        let scene = Scene::new(daily(100), true).await;
        scene.proxy.set(requests, replies);
        for (cost, balance) in [(1, 89), (2, 87), (4, 83), (8, 75), (16, 59), (32, 27), (64, 27)] {
            let verdict = scene.hurried(cost).await.unwrap();
            assert_eq!((verdict.fallback, verdict.outcomes[0].balance), (true, balance));
        }
        scene.settles_at(27).await;
    };
    futures_util::future::join_all(FATES.map(scenario)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_repayment_is_charged_once() {
    let scenario = async |(requests, replies)| {
        let scene = Scene::new(daily(100), true).await;
        scene.proxy.set(requests, replies);
        scene.store.shared.local.stand_in(&[KEY], &[Charge::new(scene.limit, 7)]);
        eventually("the repayment leaves", async || scene.store.shared.local.owing_buckets() == 0).await;
        scene.settles_at(83).await;
    };
    futures_util::future::join_all(FATES.map(scenario)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_local_fallback_a_call_that_redis_ran_too_late_takes_nothing() {
    let scene = Scene::new(daily(100), false).await;
    scene.proxy.set(Flow::Pass, Flow::Hold);
    assert_eq!(scene.hurried(5).await, Err(Unavailable));
    eventually("Redis runs it", async || balance(&scene.witness, scene.limit).await == 85).await;
    scene.settles_at(90).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_slow_reply_leaves_the_store_up() {
    let scene = Scene::new(daily(100), true).await;
    scene.proxy.set(Flow::Pass, Flow::Hold);
    assert!(scene.hurried(1).await.unwrap().fallback);
    scene.proxy.set(Flow::Pass, Flow::Pass);
    assert!(!take(&scene.store, Charge::new(scene.limit, 1)).await.fallback);
    assert_eq!(scene.store.status().last_error, None);
    scene.settles_at(88).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_exhausted_quota_stays_exhausted_through_an_outage_and_after() {
    let scene = Scene::new(daily(12), true).await;
    scene.outage().await;
    for passed in [true, true, false] {
        assert_eq!(scene.hurried(1).await.unwrap().passed, passed);
    }
    scene.proxy.refuse_connections(false);
    eventually("Redis is back", async || {
        assert!(!scene.hurried(1).await.unwrap().passed);
        scene.store.status().up
    })
    .await;
    scene.settles_at(0).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_was_admitted_in_one_window_is_not_charged_to_the_next() {
    let scene = Scene::new(Limit::window(100, Unit::Minute.into()), true).await;
    scene.outage().await;
    scene.hurried(50).await.unwrap();
    scene.clock.advance(Duration::from_secs(60));
    scene.hurried(3).await.unwrap();
    scene.settles_at(97).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_comes_back_empty_is_charged_for_the_outage() {
    let mut scene = Scene::new(daily(100), true).await;
    scene.outage().await;
    scene.hurried(5).await.unwrap();
    scene.redis.kill();
    scene.redis.restart();
    scene.settles_at(95).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_caller_that_goes_away_is_charged_all_the_same() {
    let scene = Scene::new(daily(100), true).await;
    assert!(futures_util::FutureExt::now_or_never(take(&scene.store, Charge::new(scene.limit, 5))).is_none());
    scene.settles_at(85).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_late_denial_shows_that_a_quota_is_exhausted() {
    let scene = Scene::new(daily(100), true).await;
    take(&scene.witness, Charge::new(scene.limit, 85)).await;
    scene.proxy.set(Flow::Pass, Flow::Hold);
    // Denied here too, so no repayment follows whose reply would bring the news.
    assert!(!scene.hurried(95).await.unwrap().passed);
    scene.proxy.set(Flow::Pass, Flow::Pass);
    eventually("the reply arrives", async || scene.store.shared.is_settled(0)).await;
    scene.outage().await;
    assert_eq!(scene.hurried(1).await.unwrap().outcomes[0].balance, 4);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_that_stops_pays_what_it_owes_first() {
    let scene = Scene::new(daily(100), true).await;
    for number in 0..2_000_u128 {
        scene.store.shared.local.stand_in(&[Key(number.to_le_bytes())], &[Charge::new(scene.limit, 1)]);
    }
    scene.store.finish(Duration::from_secs(30)).await;
    assert_eq!(scene.redis.buckets().len(), 2_001);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_that_stops_does_not_wait_for_a_redis_that_is_away() {
    let scene = Scene::new(daily(100), true).await;
    scene.outage().await;
    scene.hurried(5).await.unwrap();
    tokio::time::timeout(Duration::from_secs(30), scene.store.finish(Duration::MAX)).await.unwrap();
    assert_eq!(scene.store.shared.local.owing_buckets(), 1);
}
