//! Memory that a connection holds while it waits for its peer: calls half received, and answers not yet read.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::acceptor::Io;

/// On one connection.
pub const MAX_STREAMS: u32 = 1_024;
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

/// While it takes no more, headers and trailers queue up unseen inside HTTP/2, so every stream counts as open.
pub struct Socket {
    io: Box<dyn Io>,
    backlog: Backlog,
    while_full: Option<Held>,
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

    pub fn watch(&self, io: Box<dyn Io>) -> Socket {
        Socket { io, backlog: self.clone(), while_full: None }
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

impl Socket {
    fn note<T>(&mut self, progress: Poll<T>) -> Poll<T> {
        self.while_full = progress.is_pending().then(|| self.backlog.hold(MAX_STREAMS as usize * STREAM_BYTES));
        progress
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let progress = Pin::new(&mut self.io).poll_write(cx, bytes);
        self.note(progress)
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
        let progress = Pin::new(&mut self.io).poll_write_vectored(cx, parts);
        self.note(progress)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let progress = Pin::new(&mut self.io).poll_flush(cx);
        self.note(progress)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_full_socket_counts_until_its_peer_reads() {
        let (backlog, (ours, mut peer)) = (Backlog::default(), tokio::io::duplex(1));
        let mut socket = backlog.watch(Box::new(ours));
        socket.write_u8(1).await.unwrap();
        assert_eq!(backlog.bytes(), 0);
        assert!(socket.write_u8(2).now_or_never().is_none());
        assert!(backlog.bytes() >= MAX_STREAMS as usize * STREAM_BYTES);
        peer.read_u8().await.unwrap();
        socket.write_u8(2).await.unwrap();
        assert_eq!(backlog.bytes(), 0);
    }
}
