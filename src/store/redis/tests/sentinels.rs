//! Finding the master when not every Sentinel answers.

use std::net::TcpListener;

use super::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_silent_sentinel_holds_up_no_other() {
    let master = Redis::start();
    let (_standby, sentinel) = (Redis::replica_of(&master), Redis::sentinel_of(&master));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis+sentinel://{},127.0.0.1:{}/main", silent.local_addr().unwrap(), sentinel.port);
    let store = testing::store(&url, ManualClock::at(START), false);
    // It gives up just before the silent one would be taken for dead.
    assert!(store.take(&[KEY], &[Charge::new(daily(5), 1)], Some(pool::SILENCE)).await.unwrap().passed);
}
