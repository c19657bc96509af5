//! One connection to each server, made when first needed and made anew when it breaks.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::failure::Failure;
use super::settings::{Address, Login, Tls};

/// A server that says nothing for this long is taken for dead.
pub const SILENCE: Duration = Duration::from_secs(1);
/// The least time between two connections to one server, however many batches are retrying.
const REDIAL: Duration = Duration::from_millis(100);
/// Keeps a NAT or a load balancer from forgetting an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub struct Pool {
    login: Login,
    database: u16,
    tls: Option<Tls>,
    lines: Mutex<HashMap<Address, Arc<Line>>>,
}

struct Line {
    connection: OnceCell<Result<MultiplexedConnection, Failure>>,
    dialed: Instant,
    broken: AtomicBool,
}

impl Pool {
    pub fn new(login: Login, database: u16, tls: Option<Tls>) -> Self {
        Self { login, database, tls, lines: Mutex::default() }
    }

    /// Any failure retires the connection, since a new one may find a new address, master or password.
    pub async fn with<T, F>(
        &self,
        address: &Address,
        work: impl FnOnce(MultiplexedConnection) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let line = self.line(address);
        let result = match line.connection.get_or_init(|| Box::pin(self.connect(address))).await {
            Ok(connection) => work(connection.clone()).await,
            Err(failure) => Err(failure.clone()),
        };
        result.inspect_err(|_| line.broken.store(true, Relaxed)).map_err(|failure| failure.at(address))
    }

    fn line(&self, address: &Address) -> Arc<Line> {
        let mut lines = self.lines.lock();
        lines.retain(|_, line| !line.broken.load(Relaxed) || line.dialed.elapsed() < REDIAL);
        lines.get(address).cloned().unwrap_or_else(|| {
            let line = Arc::new(Line { connection: OnceCell::new(), dialed: Instant::now(), broken: false.into() });
            lines.insert(address.clone(), line.clone());
            line
        })
    }

    async fn connect(&self, address: &Address) -> Result<MultiplexedConnection, Failure> {
        // Naming the library takes `CLIENT SETINFO`, which the documented ACL refuses and Redis then logs.
        let mut session = RedisConnectionInfo::default().set_db(self.database.into()).set_skip_set_lib_name();
        if let Some(username) = &self.login.username {
            session = session.set_username(username);
        }
        if let Some(password) = &self.login.password {
            session = session.set_password(password.reveal()?);
        }
        let target = match (address.clone(), &self.tls) {
            (Address::Unix(path), _) => ConnectionAddr::Unix(path),
            (Address::Tcp(host, port), None) => ConnectionAddr::Tcp(host, port),
            (Address::Tcp(host, port), Some(tls)) => {
                let plain = ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
                let mut secured = Client::build_with_tls(plain, tls.read()?)?.get_connection_info().addr().clone();
                secured.set_danger_accept_invalid_hostnames(tls.skip_hostname_check);
                secured
            }
        };
        let tcp = TcpSettings::default().set_nodelay(true).set_keepalive(TcpKeepalive::new().with_time(KEEPALIVE));
        let client = Client::open(target.into_connection_info()?.set_redis_settings(session).set_tcp_settings(tcp))?;
        let config = AsyncConnectionConfig::new().set_connection_timeout(Some(SILENCE));
        Ok(client.get_multiplexed_async_connection_with_config(&config.set_response_timeout(Some(SILENCE))).await?)
    }
}
