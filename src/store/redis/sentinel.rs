//! Follows the master that Sentinels name. They are asked all the time, not just after a failure, because a master
//! that has been replaced goes on accepting writes for seconds and then loses them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use tokio::sync::watch;

use super::failure::{Cause, Failure};
use super::pool::Pool;
use super::settings::Address;

const INTERVAL: Duration = Duration::from_millis(250);

/// `None` until the Sentinels have been asked, and a failure until one of them has answered.
pub type Master = watch::Receiver<Option<Result<Address, Failure>>>;

/// Keeps asking for as long as the result is held.
pub fn follow(pool: Pool, sentinels: Vec<Address>, name: String) -> Master {
    let (publish, master) = watch::channel(None);
    tokio::spawn(async move {
        // Each is asked at its own pace, so that a silent one holds up no other.
        let (pool, name) = (&pool, name.as_str());
        let mut news = stream::select_all(sentinels.iter().enumerate().map(|(index, sentinel)| {
            Box::pin(stream::unfold(Duration::ZERO, move |pause| async move {
                tokio::time::sleep(pause).await;
                Some(((index, ask(pool, sentinel, name).await), INTERVAL))
            }))
        }));
        let (mut known, mut latest) = (None, BTreeMap::new());
        while let Some((index, answer)) = news.next().await.filter(|_| !publish.is_closed()) {
            latest.insert(index, answer);
            let masters = || latest.values().flatten();
            let votes = |master| masters().filter(|other| *other == master).count();
            match masters().max_by_key(|master| votes(*master)) {
                Some(master) if known.as_ref() != Some(master) => {
                    tracing::info!(%master, "Sentinel named the Redis master");
                    known = Some(master.clone());
                    publish.send_replace(Some(Ok(master.clone())));
                }
                // A master outlives its Sentinels, so the last one named stands.
                None if known.is_none() && latest.len() == sentinels.len() => {
                    let is_telling =
                        |answer: &&Result<_, Failure>| matches!(answer, Err(it) if it.cause != Cause::Connection);
                    publish.send_replace(latest.values().find(is_telling).or(latest.values().next()).cloned());
                }
                _ => {}
            }
        }
    });
    master
}

async fn ask(pool: &Pool, sentinel: &Address, name: &str) -> Result<Address, Failure> {
    let query = |mut connection| async move {
        let master: Option<(String, u16)> =
            redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).query_async(&mut connection).await?;
        let (host, port) =
            master.ok_or_else(|| Failure::new(Cause::Config, format_args!("no master named {name:?}")))?;
        Ok(Address::Tcp(host, port))
    };
    pool.with(sentinel, query).await.map_err(|failure| failure.at("Sentinel"))
}
