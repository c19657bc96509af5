//! Serving one gRPC connection: tonic's services on h2 directly, so that the calls of one read share one write.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use futures_util::{FutureExt, TryStreamExt};
use h2::RecvStream;
use h2::server::{Connection, SendResponse};
use http::{Request, Response};
use http_body::{Body as _, Frame};
use http_body_util::StreamBody;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tracing::debug;

use super::acceptor::{Io, Lease, Peer};
use super::backlog::{Backlog, MAX_STREAMS, Outgoing, Socket};
use super::grpc::{self, Services};
use super::roster::Roster;
use super::threads::Seat;
use super::tls::Tls;

type Error = Box<dyn std::error::Error + Send + Sync>;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// What all connections together may hold while they wait for their peers.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// What a connection may hold uncounted. A health watch never ends, so it must not mark its connection as stuck.
const FREE_BACKLOG_BYTES: usize = 20 << 10;
const MAX_HEADER_BYTES: u32 = 16 << 10;
const USUAL_CALLS_PER_READ: usize = 32;
/// How many calls a busy connection makes between telling the roster that it is alive.
const CALLS_PER_PROGRESS_REPORT: u64 = 256;

pub struct Endpoint {
    services: Services,
    tls: Option<Arc<Tls>>,
    max_age: Option<Duration>,
    backlogs: Arc<Roster>,
}

impl Endpoint {
    pub fn new(services: Services, tls: Option<Arc<Tls>>, max_age: Option<Duration>) -> Arc<Self> {
        Arc::new(Self { services, tls, max_age, backlogs: Roster::new(MAX_BACKLOG_BYTES) })
    }

    pub async fn serve(self: Arc<Self>, peer: Peer, seat: Seat) {
        let Ok((io, lease)) = peer.open() else { return };
        let (evicted, backlog) = (lease.evicted.clone(), Backlog::default());
        let served = evicted.run_until_cancelled(async {
            match lease.closing.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, self.handshake(io, &backlog))).await {
                Some(connection) => self.answer_calls(connection??, &backlog, lease, seat).await,
                None => Ok(()),
            }
        });
        if let Err(cause) = served.await.unwrap_or_else(|| Err("closed to make room for others".into())) {
            debug!(%cause, "a connection failed");
        }
    }

    async fn handshake(&self, io: Box<dyn Io>, backlog: &Backlog) -> Result<Connection<Socket, Outgoing>, Error> {
        let io = match &self.tls {
            Some(tls) => tls.accept(io).await?,
            None => io,
        };
        let mut http2 = h2::server::Builder::new();
        http2.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES);
        http2.initial_window_size(1 << 20).initial_connection_window_size(1 << 20);
        // Envoy resets each call that times out. After a stall they all arrive at once, and are no attack.
        http2.max_pending_accept_reset_streams(100_000);
        Ok(http2.handshake(backlog.watch(io)).await?)
    }

    async fn answer_calls(
        &self,
        mut connection: Connection<Socket, Outgoing>,
        backlog: &Backlog,
        mut lease: Lease,
        mut seat: Seat,
    ) -> Result<(), Error> {
        let mut backlog_ticket = None;
        let closing = &lease.closing;
        let mut retirement = pin!(closing.run_until_cancelled(grow_old(self.max_age)).fuse());
        let (mut arrived, mut decided) = (Vec::new(), Vec::new());
        let (mut waiting, mut sending) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut accepted, mut decides) = (0, false);

        poll_fn(|cx| {
            if retirement.poll_unpin(cx).is_ready() {
                closing.cancel();
                connection.graceful_shutdown();
            }
            // Accepting also writes, so every call that has arrived is accepted before any is answered.
            while let Poll::Ready(call) = connection.poll_accept(cx) {
                let Some(call) = call.transpose()? else { return Poll::Ready(Ok(())) };
                decides = decides || grpc::is_decision(&call.0);
                seat.set_counted(decides);
                if accepted % CALLS_PER_PROGRESS_REPORT == 0 {
                    lease.ticket.made_progress();
                }
                accepted += 1;
                arrived.push(call);
            }
            for (request, respond) in arrived.drain(..) {
                if !grpc::is_decision(&request) {
                    sending.push(self.answer_stream(request, respond, backlog, closing).boxed());
                    continue;
                }
                // Most calls are decided at once, and need no place among those that wait.
                let mut call = Box::pin(self.decide(request, backlog));
                match call.poll_unpin(cx) {
                    Poll::Ready(response) => decided.push((response, respond)),
                    Poll::Pending => waiting.push(call.map(|response| (response, respond))),
                }
            }
            while let Poll::Ready(Some(call)) = waiting.poll_next_unpin(cx) {
                decided.push(call);
            }
            // One step for all the calls, and then the next, keeps each step's code in the cache.
            let mut answered = !decided.is_empty();
            for (response, respond) in decided.drain(..) {
                let Ok(response) = response else { continue };
                let mut answer = send(response, respond, backlog).boxed();
                if answer.poll_unpin(cx).is_pending() {
                    sending.push(answer);
                }
            }
            arrived.shrink_to(USUAL_CALLS_PER_READ);
            decided.shrink_to(USUAL_CALLS_PER_READ);
            while let Poll::Ready(Some(_)) = sending.poll_next_unpin(cx) {
                answered = true;
            }
            if answered {
                // Writes the answers now. It may read more calls too, hence the wake-up.
                if connection.poll_closed(cx)?.is_ready() {
                    return Poll::Ready(Ok(()));
                }
                cx.waker().wake_by_ref();
            }
            match backlog.bytes() {
                ..=FREE_BACKLOG_BYTES => backlog_ticket = None,
                bytes => {
                    backlog_ticket.get_or_insert_with(|| self.backlogs.join(0, lease.evicted.clone())).resize(bytes)
                }
            }
            Poll::Pending
        })
        .await
    }

    async fn decide(&self, mut request: Request<RecvStream>, backlog: &Backlog) -> Result<Response<Body>, h2::Error> {
        let response = match receive(request.body_mut(), backlog).await? {
            Some(message) => self.services.decide(request.map(|_| message)),
            None => grpc::refuse(Status::invalid_argument("the call is larger than 4 MiB")),
        };
        let Ok(response) = response.await;
        Ok(response)
    }

    /// Health watches and reflection stay open for as long as the peer likes, or until the connection is closing.
    async fn answer_stream(
        &self,
        request: Request<RecvStream>,
        respond: SendResponse<Outgoing>,
        backlog: &Backlog,
        closing: &CancellationToken,
    ) -> Result<(), h2::Error> {
        let _held = backlog.hold(MAX_HEADER_BYTES as usize);
        let request = request.map(|mut body| {
            let data = stream::poll_fn(move |cx| poll_data(&mut body, cx));
            Body::new(StreamBody::new(data.map_ok(Frame::data)))
        });
        let Ok(response) = self.services.other(request).await;
        tokio::select! {
            biased;
            sent = send(response, respond, backlog) => sent,
            () = closing.cancelled() => Ok(()),
        }
    }
}

/// Ends after `max_age`, give or take a tenth, so that connections opened together do not all close together.
async fn grow_old(max_age: Option<Duration>) {
    let spread = fastrand::f64() / 5.0;
    sleep(max_age.map_or(Duration::MAX, |age| age.saturating_add(age.mul_f64(spread)) - age / 10)).await;
}

fn poll_data(body: &mut RecvStream, cx: &mut std::task::Context) -> Poll<Option<Result<Bytes, h2::Error>>> {
    let data = std::task::ready!(body.poll_data(cx));
    Poll::Ready(data.map(|data| data.and_then(|data| body.flow_control().release_capacity(data.len()).map(|()| data))))
}

/// A whole request body; `None` if it is too large. tonic would set memory aside on the word of its length prefix.
async fn receive(body: &mut RecvStream, backlog: &Backlog) -> Result<Option<Bytes>, h2::Error> {
    let (mut whole, mut _held) = (Vec::new(), None);
    loop {
        let next = poll_fn(|cx| {
            let next = poll_data(body, cx);
            if next.is_pending() {
                _held = Some(backlog.hold(MAX_HEADER_BYTES as usize + whole.capacity()));
            }
            next
        });
        match next.await.transpose()? {
            None => return Ok(Some(whole.into())),
            Some(data) if whole.is_empty() && body.is_end_stream() => return Ok(Some(data)),
            Some(data) if whole.len() + data.len() > grpc::MAX_BODY_BYTES => return Ok(None),
            Some(data) => whole.extend_from_slice(&data),
        }
    }
}

async fn send(
    response: Response<Body>,
    mut respond: SendResponse<Outgoing>,
    backlog: &Backlog,
) -> Result<(), h2::Error> {
    let (head, mut body) = response.into_parts();
    let mut stream = respond.send_response(Response::from_parts(head, ()), body.is_end_stream())?;
    while !body.is_end_stream() {
        let next = poll_fn(|cx| match Pin::new(&mut body).poll_frame(cx) {
            Poll::Pending => stream.poll_reset(cx).map(|_| None),
            ready => ready,
        });
        match next.await.and_then(Result::ok).map(Frame::into_data) {
            Some(Ok(data)) => stream.send_data(backlog.outgoing(data), false)?,
            Some(Err(trailers)) => return stream.send_trailers(trailers.into_trailers().unwrap_or_default()),
            None => break,
        }
    }
    Ok(())
}
