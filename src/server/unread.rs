//! Memory that HTTP answers hold until their clients have read them.

use std::sync::Arc;

use axum::body::{Bytes, to_bytes};
use axum::response::Response;
use tokio_util::sync::CancellationToken;

use super::roster::{Roster, Ticket};

/// For all connections of a listener.
const MAX_UNREAD_BYTES: usize = 64 << 20;
/// So many answers fit whatever their size, or two Prometheus servers could cut each other's scrapes short.
const ANSWERS_THAT_ALWAYS_FIT: usize = 4;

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
        let _ticket = self.0.join(bytes.len().min(MAX_UNREAD_BYTES / ANSWERS_THAT_ALWAYS_FIT), evict.clone());
        Ok(Response::from_parts(head, Bytes::from_owner(CountedBody { bytes, _ticket }).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn four_answers_of_any_size_fit_and_then_the_oldest_unsent_one_goes() {
        let (unread, huge) = (Unread::new(), Bytes::from(vec![0; 2 * MAX_UNREAD_BYTES]));
        let connections = [(); 6].map(|()| CancellationToken::new());
        let mut unsent = Vec::new();
        for (number, connection) in connections.iter().enumerate() {
            let answer = unread.count(Response::new(huge.clone().into()), connection).await.unwrap();
            unsent.extend((number > 0).then_some(answer));
        }
        assert_eq!(connections.map(|connection| connection.is_cancelled()), [false, true, false, false, false, false]);
    }
}
