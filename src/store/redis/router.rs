//! Gets a batch to the server that holds its partition.
//!
//! A Cluster's layout is learned from its redirections alone. Each partition finds its own way, so a dead shard holds
//! up no other.

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Arg, Cmd, ErrorKind::Server, RedisError, RedisResult, ServerErrorKind, Value};

use super::failure::{Cause, Failure};
use super::pool::Pool;
use super::reply::Reply;
use super::sentinel::{self, Master};
use super::settings::{Address, Settings, Topology};

const MAX_REDIRECTIONS: usize = 4;

pub enum Router {
    Single(Address),
    Sentinel(Master),
    Cluster { seeds: Vec<Address>, owners: Vec<Mutex<Address>> },
}

/// One try at running a batch.
pub struct Attempt<'a> {
    pub pool: &'a Pool,
    pub partition: usize,
    pub command: &'a Cmd,
    pub script: &'a str,
    pub buckets: usize,
    /// How many tries failed before it.
    pub failures: usize,
}

impl Router {
    pub fn new(settings: &Settings, partitions: usize) -> Self {
        match settings.topology.clone() {
            Topology::Single(address) => Self::Single(address),
            Topology::Sentinel { sentinels, master, login } => {
                Self::Sentinel(sentinel::follow(Pool::new(login, 0, settings.tls.clone()), sentinels, master))
            }
            Topology::Cluster { seeds } => Self::Cluster {
                owners: seeds.iter().cycle().take(partitions).cloned().map(Mutex::new).collect(),
                seeds,
            },
        }
    }

    pub async fn run(&self, attempt: Attempt<'_>) -> Result<Reply, Failure> {
        let (mut address, mut asking) = (self.first_stop(&attempt).await?, false);
        for _ in 0..=MAX_REDIRECTIONS {
            let result = attempt.pool.with(&address, |connection| attempt.exchange(connection, asking)).await?;
            if let (Self::Cluster { owners, .. }, Ok(_), false) = (self, &result, asking) {
                owners[attempt.partition].lock().clone_from(&address);
            }
            let redirection = match result {
                Ok(reply) => return Ok(reply),
                Err(redirection) if matches!(self, Self::Cluster { .. }) => redirection,
                Err(_) => {
                    let remedy =
                        "this is a Cluster, so start the --redis URL with redis+cluster:// or rediss+cluster://";
                    return Err(Failure::new(Cause::Config, remedy).at(address));
                }
            };
            asking = redirection.kind() == Server(ServerErrorKind::Ask);
            address = destination(&redirection, &address).ok_or_else(|| Failure::from(redirection).at(&address))?;
        }
        Err(Failure::new(Cause::Migrating, "too many redirections").at(address))
    }

    async fn first_stop(&self, attempt: &Attempt<'_>) -> Result<Address, Failure> {
        match self {
            Self::Single(address) => Ok(address.clone()),
            Self::Sentinel(master) => {
                let named = master.clone().wait_for(Option::is_some).await.ok().and_then(|named| named.clone());
                named.unwrap_or_else(|| Err(Failure::new(Cause::Connection, "Sentinel is no longer followed")))
            }
            Self::Cluster { owners, .. } if attempt.failures == 0 => Ok(owners[attempt.partition].lock().clone()),
            // The owner may be gone for good. Any other node knows who has taken over.
            Self::Cluster { seeds, owners } => {
                let owner = owners[attempt.partition].lock().clone();
                let mut nodes: Vec<_> = owners.iter().map(|owner| owner.lock().clone()).chain(seeds.clone()).collect();
                nodes.sort_unstable_by(|a, b| (*a == owner, a).cmp(&(*b == owner, b)));
                nodes.dedup();
                Ok(nodes.swap_remove((attempt.failures - 1) % nodes.len()))
            }
        }
    }
}

/// Where `MOVED` or `ASK` points. An empty host means the one that said so.
fn destination(redirection: &RedisError, from: &Address) -> Option<Address> {
    let (host, port) = redirection.redirect_node()?.0.rsplit_once(':')?;
    let host = match from {
        Address::Tcp(same, _) if host.is_empty() => same,
        _ => host.trim_matches(['[', ']']),
    };
    Some(Address::Tcp(host.into(), port.parse().ok()?))
}

impl Attempt<'_> {
    /// The inner error is a Cluster's word on where keys are, which is no fault of the connection.
    async fn exchange(
        &self,
        mut connection: MultiplexedConnection,
        asking: bool,
    ) -> Result<RedisResult<Reply>, Failure> {
        use ServerErrorKind::{Ask, CrossSlot, Moved, NoScript, TryAgain};

        let mut result = send(&mut connection, self.command, asking).await;
        if result.as_ref().is_err_and(|error| error.kind() == Server(NoScript)) {
            result = send(&mut connection, &self.with_source(), asking).await;
        }
        match result.and_then(|value| Ok(redis::from_redis_value::<(u64, Vec<u8>)>(value)?)) {
            Ok((time, found)) => Reply::parse(time, &found, self.buckets)
                .map(Ok)
                .ok_or_else(|| Failure::new(Cause::Other, "the script's reply is malformed")),
            Err(error) if matches!(error.kind(), Server(Moved | Ask | TryAgain | CrossSlot)) => Ok(Err(error)),
            Err(error) => Err(error.into()),
        }
    }

    /// The same command as an `EVAL`, which also teaches the server the script.
    fn with_source(&self) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(self.script);
        for argument in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        command
    }
}

async fn send(connection: &mut MultiplexedConnection, command: &Cmd, asking: bool) -> RedisResult<Value> {
    if !asking {
        return connection.send_packed_command(command).await?.extract_error();
    }
    let mut pipeline = redis::pipe();
    pipeline.cmd("ASKING").add_command(command.clone());
    connection.send_packed_commands(&pipeline, 1, 1).await?.pop().unwrap_or(Value::Nil).extract_error()
}
