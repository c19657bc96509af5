//! Memory that a connection holds while it waits for its peer: calls half received, and answers not yet read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{Buf, Bytes};

/// About what HTTP/2 keeps for a stream, besides its data.
const STREAM_BYTES: usize = 2 * 1024;

#[derive(Clone, Default)]
pub struct Backlog(Arc<AtomicUsize>);

/// Counts towards a backlog until dropped.
pub struct Held {
    backlog: Backlog,
    bytes: usize,
}

/// Part of an answer. HTTP/2 drops it once it is written.
pub struct Outgoing {
    data: Bytes,
    _held: Held,
}

impl Backlog {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Counts a stream with so many bytes of its own.
    pub fn hold(&self, bytes: usize) -> Held {
        self.0.fetch_add(STREAM_BYTES + bytes, Relaxed);
        Held { backlog: self.clone(), bytes: STREAM_BYTES + bytes }
    }

    pub fn outgoing(&self, data: Bytes) -> Outgoing {
        Outgoing { _held: self.hold(data.len()), data }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.backlog.0.fetch_sub(self.bytes, Relaxed);
    }
}

impl Buf for Outgoing {
    fn remaining(&self) -> usize {
        self.data.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.data.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
    }
}
