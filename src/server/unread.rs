//! Memory that HTTP answers hold until their clients have read them.

use std::sync::Arc;

use axum::body::{Bytes, to_bytes};
use axum::response::Response;
use tokio_util::sync::CancellationToken;

use super::roster::{Roster, Ticket};

/// For all connections of a listener.
const MAX_UNREAD_BYTES: usize = 64 << 20;
/// Five answers of any size fit beside small ones, or Prometheus servers could cut each other's scrapes short.
const LARGEST_SHARE: usize = 12 << 20;

#[derive(Clone)]
pub struct Unread(Arc<Roster>);

/// hyper drops it once its last byte is written.
struct CountedBody {
    bytes: Bytes,
    _ticket: Ticket,
}

impl AsRef<[u8]> for CountedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Unread {
    pub fn new() -> Self {
        Self(Roster::new(MAX_UNREAD_BYTES))
    }

    /// Counts an answer until it is sent. `evict` closes its connection, should newer answers need the room.
    pub async fn count(&self, answer: Response, evict: &CancellationToken) -> Result<Response, axum::Error> {
        let (head, body) = answer.into_parts();
        let bytes = to_bytes(body, usize::MAX).await?;
        let _ticket = self.0.join(bytes.len().min(LARGEST_SHARE), evict.clone());
        Ok(Response::from_parts(head, Bytes::from_owner(CountedBody { bytes, _ticket }).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn five_answers_of_any_size_fit_beside_small_ones_and_then_the_oldest_goes() {
        let (unread, huge) = (Unread::new(), Bytes::from(vec![0; 2 * MAX_UNREAD_BYTES]));
        let (mut unsent, connections) = (Vec::new(), [(); 7].map(|()| CancellationToken::new()));
        for (number, connection) in connections.iter().enumerate() {
            assert!(!connections.iter().any(CancellationToken::is_cancelled));
            let body = if number == 5 { huge.slice(..100) } else { huge.clone() };
            unsent.push(unread.count(Response::new(body.into()), connection).await.unwrap());
        }
        assert_eq!(connections.map(|connection| u8::from(connection.is_cancelled())), [1, 0, 0, 0, 0, 0, 0]);
    }
}
