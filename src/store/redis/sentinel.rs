//! Follows the master that Sentinels name. They are asked all the time, not just after a failure, because a master
//! that has been replaced goes on accepting writes for seconds and then loses them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt};
use tokio::sync::watch;

use super::failure::{Cause, Failure};
use super::pool::Pool;
use super::settings::Address;

const INTERVAL: Duration = Duration::from_millis(250);

/// `None` until the Sentinels have been asked, and a failure until one of them has answered.
pub type Master = watch::Receiver<Option<Answer>>;
type Answer = Result<Address, Failure>;

/// Keeps asking for as long as the result is held.
pub fn follow(pool: Pool, sentinels: Vec<Address>, name: String) -> Master {
    let (publish, master) = watch::channel(None);
    tokio::spawn(async move {
        // Each is asked at its own pace, so that a silent one holds up no other.
        let numbered = sentinels.iter().enumerate();
        let mut news = stream::select_all(
            numbered
                .map(|(index, sentinel)| Box::pin(answers(&pool, sentinel, &name).map(move |answer| (index, answer)))),
        );
        let (mut known, mut latest) = (None, BTreeMap::new());
        while let Some((index, answer)) = news.next().await.filter(|_| !publish.is_closed()) {
            latest.insert(index, answer);
            match elect(&latest, known.as_ref()) {
                Some(master) if known.as_ref() != Some(master) => {
                    tracing::info!(%master, "Sentinel named the Redis master");
                    known = Some(master.clone());
                    publish.send_replace(Some(Ok(master.clone())));
                }
                // A master outlives its Sentinels, so the last one named stands.
                None if known.is_none() && latest.len() == sentinels.len() => {
                    // A Sentinel that refuses says more than one that is away.
                    let failures = latest.values().filter_map(|answer| answer.clone().err());
                    publish.send_replace(failures.min_by_key(|failure| failure.cause == Cause::Connection).map(Err));
                }
                _ => {}
            }
        }
    });
    master
}

/// The master that most Sentinels name. A tie changes nothing, or losing a Sentinel could bring an old master back.
fn elect<'a>(latest: &'a BTreeMap<usize, Answer>, known: Option<&Address>) -> Option<&'a Address> {
    let named = || latest.values().flatten();
    named().max_by_key(|&master| (named().filter(|&other| other == master).count(), Some(master) == known))
}

fn answers(pool: &Pool, sentinel: &Address, name: &str) -> impl Stream<Item = Answer> {
    stream::unfold(Duration::ZERO, move |pause| async move {
        tokio::time::sleep(pause).await;
        Some((ask(pool, sentinel, name).await, INTERVAL))
    })
}

async fn ask(pool: &Pool, sentinel: &Address, name: &str) -> Answer {
    let query = |mut connection| async move {
        let master: Option<(String, u16)> =
            redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).query_async(&mut connection).await?;
        let (host, port) =
            master.ok_or_else(|| Failure::new(Cause::Config, format_args!("no master named {name:?}")))?;
        Ok(Address::Tcp(host, port))
    };
    pool.with(sentinel, query).await.map_err(|failure| failure.at("Sentinel"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_more_votes_than_the_known_master_has_to_replace_it() {
        let at = |port| Address::Tcp("redis".into(), port);
        let answer = |port: Option<u16>| port.map(at).ok_or(Failure::new(Cause::Connection, "away"));
        for (named, expected) in [
            ([Some(1), Some(1), Some(2)], Some(1)),
            ([None, Some(1), Some(2)], Some(1)),
            ([None, Some(2), Some(1)], Some(1)),
            ([Some(2), Some(2), Some(1)], Some(2)),
            ([None, None, Some(2)], Some(2)),
            ([None; 3], None),
        ] {
            let latest = named.map(answer).into_iter().enumerate().collect();
            assert_eq!(elect(&latest, Some(&at(1))), expected.map(at).as_ref(), "{named:?}");
        }
    }
}
