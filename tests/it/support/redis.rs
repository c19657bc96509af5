//! Real Redis servers on free ports. The store's unit tests use them too.
//!
//! `REDIS_SERVER=valkey-server` runs everything against Valkey.

use std::path::PathBuf;
use std::process::Command;

use redis::{FromRedisValue, RedisResult};
use rustix::process::Signal;
use tempfile::TempDir;

use super::process::{Process, free_port, wait_until};

pub struct Redis {
    pub port: u16,
    /// For a Cluster's gossip, or for TLS.
    pub second_port: u16,
    pub process: Process,
    folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `config` is added to its redis.conf, with `SECOND_PORT` filled in.
    pub fn with(config: &str) -> Self {
        let (port, second_port, folder) = (free_port(), free_port(), TempDir::new().unwrap());
        let socket = folder.path().join("redis.sock");
        let common = format!("bind 127.0.0.1\nport {port}\nunixsocket {}\n", socket.display());
        let storage = if config.contains("sentinel") { "" } else { "save \"\"\nrepl-diskless-sync-delay 0\n" };
        let config = config.replace("SECOND_PORT", &second_port.to_string());
        std::fs::write(folder.path().join("redis.conf"), common + storage + &config).unwrap();
        Self { port, second_port, process: launch(&folder), folder }
    }

    pub fn replica_of(master: &Self) -> Self {
        let replica = Self::with(&format!("replicaof 127.0.0.1 {}", master.port));
        master.wait_until_streaming_to(&replica);
        replica
    }

    /// The link is up as much as a second before a master starts to pass its writes on.
    fn wait_until_streaming_to(&self, replica: &Self) {
        replica.wait_for_info("replication", "master_link_status:up");
        self.run::<()>("FLUSHALL");
        replica.wait_for_info("commandstats", "cmdstat_flushall");
    }

    /// A Sentinel that watches `master` as `main`, and knows its replica.
    pub fn sentinel_of(master: &Self) -> Self {
        let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", master.port);
        let sentinel = Self::with(&format!("{monitor}\nsentinel down-after-milliseconds main 1000"));
        let knows_replica =
            || format!("{:?}", sentinel.run::<redis::Value>("SENTINEL REPLICAS main")).contains("\"ok\"");
        wait_until("Sentinel knows the replica", knows_replica);
        sentinel
    }

    /// Three masters, and with `replicated` a fourth node that is the first one's replica.
    pub fn cluster(replicated: bool) -> Vec<Self> {
        let config = "cluster-enabled yes\ncluster-port SECOND_PORT\ncluster-node-timeout 2000\n\
            cluster-require-full-coverage no";
        let nodes: Vec<_> = (0..3 + usize::from(replicated)).map(|_| Self::with(config)).collect();
        for (index, (node, slots)) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]).enumerate() {
            node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        }
        for (index, node) in nodes.iter().enumerate() {
            for other in &nodes[..index] {
                node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {}", other.port, other.second_port));
            }
        }
        if let Some(replica) = nodes.get(3) {
            let replicate = format!("CLUSTER REPLICATE {}", nodes[0].id());
            wait_until("the replica knows its master", || replica.try_run::<()>(&replicate).is_ok());
            nodes[0].wait_until_streaming_to(replica);
        }
        let is_formed = |node: &Self| {
            let info = node.run::<String>("CLUSTER INFO");
            let knows_replica = !replicated || node.run::<String>("CLUSTER NODES").contains("slave");
            info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384") && knows_replica
        };
        wait_until("the Cluster forms", || nodes.iter().all(is_formed));
        nodes
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn cluster_url(&self) -> String {
        format!("redis+cluster://127.0.0.1:{}", self.port)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn id(&self) -> String {
        self.run("CLUSTER MYID")
    }

    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut connection)
    }

    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    pub fn wait_for_info(&self, section: &str, text: &str) {
        wait_until(text, || self.run::<String>(&format!("INFO {section}")).contains(text));
    }

    /// The names of the keys that are buckets.
    pub fn buckets(&self) -> Vec<String> {
        self.run::<Vec<String>>("KEYS *").into_iter().filter(|key| !key.contains("receipt:")).collect()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.process.wait_for_exit();
    }

    /// After `kill`: on the same port, with whatever it had saved.
    pub fn restart(&mut self) {
        self.process = launch(&self.folder);
    }
}

fn launch(folder: &TempDir) -> Process {
    let mut command = Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".into()));
    command.arg("redis.conf").current_dir(folder);
    if std::fs::read_to_string(folder.path().join("redis.conf")).unwrap().contains("sentinel") {
        command.arg("--sentinel");
    }
    let mut process = Process::start(&mut command);
    wait_until("Redis listens", || {
        assert!(process.is_running(), "Redis exited");
        std::os::unix::net::UnixStream::connect(folder.path().join("redis.sock")).is_ok()
    });
    process
}
