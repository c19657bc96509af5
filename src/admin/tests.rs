//! The routes with no socket, which lets them believe that they are on any address.

use axum::body::Body;
use axum::response::Response;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use super::*;
use crate::clock::ManualClock;
use crate::limiter::Policy;
use crate::store::{MemoryStore, Store};

const OFF_LOOPBACK: [&str; 4] = ["0.0.0.0:6070", "[::]:6070", "192.0.2.1:6070", "[::ffff:192.0.2.1]:6070"];
const LOCALHOST: (&str, &str) = ("host", "localhost");

fn routes(address: &str, token: Option<&str>) -> Router {
    let store = Store::Memory(Arc::new(MemoryStore::new(100, ManualClock::at(0))));
    let limiter = Arc::new(Limiter::new(store, Policy::default(), None));
    let (addr, audit) = (address.parse().unwrap(), AuditSettings::default());
    let (reloads, watch) = (Reloads::new(Arc::clone(&limiter)), Watch::start(&audit).unwrap());
    start(Settings { addr, token: token.map(Token::new), hosts: Vec::new(), audit }, limiter, reloads, watch)
}

async fn get(routes: &Router, path: &str, headers: &[(&str, &str)]) -> Response {
    let request = headers.iter().fold(http::Request::get(path), |request, &(name, value)| request.header(name, value));
    TowerToHyperService::new(routes.clone()).call(request.body(Body::empty()).unwrap()).await.unwrap()
}

/// Of an open route and a private one.
async fn statuses(routes: &Router, headers: &[(&str, &str)]) -> [u16; 2] {
    [get(routes, "/api/status", headers).await, get(routes, "/api/denied", headers).await]
        .map(|response| response.status().as_u16())
}

#[tokio::test]
async fn with_no_token_private_routes_are_open_on_loopback_alone() {
    for address in ["127.0.0.1:6070", "[::1]:6070", "[::ffff:127.0.0.1]:6070", "unix:admin"] {
        assert_eq!(statuses(&routes(address, None), &[LOCALHOST]).await, [200, 200], "{address}");
    }
    for address in OFF_LOOPBACK {
        for guess in ["", "Bearer ", "Bearer guess"] {
            let headers = [LOCALHOST, ("authorization", guess)];
            assert_eq!(statuses(&routes(address, None), &headers).await, [200, 403], "{address}");
        }
    }
}

#[tokio::test]
async fn off_loopback_the_token_opens_everything_under_any_name() {
    let (name, token) = (("host", "spillway.edge.svc:6070"), ("authorization", "Bearer open-sesame"));
    for address in OFF_LOOPBACK {
        let routes = routes(address, Some("open-sesame"));
        assert_eq!(statuses(&routes, &[LOCALHOST]).await, [200, 401]);
        assert_eq!(statuses(&routes, &[name]).await, [403, 403]);
        assert_eq!(statuses(&routes, &[name, token]).await, [200, 200]);
        assert_eq!(statuses(&routes, &[name, token, ("origin", "http://other.test")]).await, [403, 403]);
    }
    assert_eq!(statuses(&routes("127.0.0.1:6070", Some("open-sesame")), &[name, token]).await, [403, 403]);
}
