//! Follows the master that Sentinels name. They are asked all the time, not just after a failure, because a master
//! that has been replaced goes on accepting writes for seconds and then loses them.

use std::time::Duration;

use futures_util::future::join_all;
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
        let mut known = None;
        while !publish.is_closed() {
            let answers = join_all(sentinels.iter().map(|sentinel| ask(&pool, sentinel, &name))).await;
            let votes = |master| answers.iter().flatten().filter(|other| *other == master).count();
            match answers.iter().flatten().max_by_key(|master| votes(*master)) {
                Some(master) if known.as_ref() != Some(master) => {
                    tracing::info!(%master, "Sentinel named the Redis master");
                    known = Some(master.clone());
                    publish.send_replace(Some(Ok(master.clone())));
                }
                // A master outlives its Sentinels, so the last one named stands.
                None if known.is_none() => {
                    let is_telling =
                        |answer: &&Result<_, Failure>| matches!(answer, Err(it) if it.cause != Cause::Connection);
                    publish.send_replace(answers.iter().find(is_telling).or(answers.first()).cloned());
                }
                _ => {}
            }
            tokio::time::sleep(INTERVAL).await;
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
