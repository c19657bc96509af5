//! A TCP proxy that holds up or loses bytes on request.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::Redis;

/// What the proxy does with the bytes going one way.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Flow {
    #[default]
    Pass,
    /// Keeps them until told otherwise, even if their sender hangs up.
    Hold,
    Lose,
}

/// A connection's requests and replies.
type Flows = Arc<Mutex<[Flow; 2]>>;

pub struct Proxy {
    pub port: u16,
    connections: Arc<Mutex<Vec<Flows>>>,
    refusing: Arc<AtomicBool>,
}

impl Proxy {
    pub fn to(redis: &Redis) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), redis.port);
        let (connections, refusing) = Default::default();
        let proxy = Self { port: listener.local_addr().unwrap().port(), connections, refusing };
        let (connections, refusing) = (proxy.connections.clone(), proxy.refusing.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| !refusing.load(SeqCst)) {
                let (Ok(server), flows) = (TcpStream::connect(("127.0.0.1", target)), Flows::default()) else { return };
                connections.lock().push(flows.clone());
                for (way, (from, to)) in [(&client, &server), (&server, &client)].into_iter().enumerate() {
                    let (from, to, flows) = (from.try_clone().unwrap(), to.try_clone().unwrap(), flows.clone());
                    std::thread::spawn(move || relay(from, to, || flows.lock()[way]));
                }
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Applies to the connections that are open now.
    pub fn set(&self, requests: Flow, replies: Flow) {
        self.connections.lock().iter().for_each(|flows| *flows.lock() = [requests, replies]);
    }

    pub fn refuse_connections(&self, refusing: bool) {
        self.refusing.store(refusing, SeqCst);
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, flow: impl Fn() -> Flow) {
    let mut buffer = [0; 65_536];
    to.set_nodelay(true).unwrap();
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        while flow() == Flow::Hold {
            std::thread::sleep(Duration::from_millis(5));
        }
        if flow() == Flow::Pass && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    _ = to.shutdown(Shutdown::Write);
}
