//! An OpenTelemetry span for each call, in Envoy's trace. Spans hold nothing from descriptors.

mod otlp;
mod parent;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use tonic::Status;
use tracing::{info, warn};

use self::parent::Parent;
use super::remote::{Remote, root_cause};
use crate::proto::rls::rate_limit_response::Code;
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};

/// Spans leave after this long, or as soon as there is a batch of them.
const EXPORT_INTERVAL: Duration = Duration::from_secs(1);
const BATCH: usize = 1_024;
/// More are dropped. This many fit in the 4 MiB that collectors accept.
const MAX_QUEUED: usize = 4_096;
const MAX_DOMAIN_BYTES: usize = 128;
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
const LAST_EXPORT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct TraceSettings {
    pub collector: Remote,
    pub protocol: TraceProtocol,
    /// The share of calls to trace among those that bring no decision of their own.
    pub sampling: f64,
    /// Attributes of this process, such as `service.name`.
    pub resource: Vec<(String, String)>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum TraceProtocol {
    #[default]
    Http,
    Grpc,
}

pub struct Tracer {
    settings: TraceSettings,
    queue: Mutex<Vec<Span>>,
    has_batch: Notify,
    /// Whether the last export failed. It is held for the whole of each.
    failing: tokio::sync::Mutex<bool>,
    dropped: metrics::Counter,
}

struct Span {
    trace: u128,
    parent: Option<u64>,
    start: SystemTime,
    duration: Duration,
    domain: Vec<u8>,
    descriptors: usize,
    /// Whether the call was allowed.
    outcome: Result<bool, Status>,
}

impl Tracer {
    pub fn start(settings: TraceSettings) -> Arc<Self> {
        let dropped = metrics::counter!(description: "Spans that no collector took.", "spillway_spans_dropped_total");
        let (queue, has_batch, failing) = Default::default();
        let tracer = Arc::new(Self { settings, queue, has_batch, failing, dropped });
        let exporter = Arc::clone(&tracer);
        tokio::spawn(async move {
            loop {
                timeout(EXPORT_INTERVAL, exporter.has_batch.notified()).await.ok();
                exporter.export().await;
            }
        });
        tracer
    }

    /// Answers the request, and records a span if it is sampled.
    pub async fn trace<Answer: Future<Output = Result<RateLimitResponse, crate::limiter::Error>>>(
        &self,
        request: tonic::Request<RateLimitRequest>,
        answer: impl FnOnce(RateLimitRequest) -> Answer,
    ) -> Result<RateLimitResponse, Status> {
        let Parent { ids, sampled } = Parent::read(request.metadata().as_ref());
        let request = request.into_inner();
        if !sampled.unwrap_or_else(|| fastrand::f64() < self.settings.sampling) {
            return Ok(answer(request).await?);
        }
        let domain = request.domain[..request.domain.len().min(MAX_DOMAIN_BYTES)].to_vec();
        let (descriptors, start, started) = (request.descriptors.len(), SystemTime::now(), Instant::now());
        let response = answer(request).await.map_err(Status::from);
        let outcome = response.as_ref().map(|response| response.overall_code() == Code::Ok).map_err(Status::clone);
        let (trace, parent) = ids.unzip();
        let trace = trace.unwrap_or_else(|| fastrand::u128(1..));
        self.enqueue(Span { trace, parent, start, duration: started.elapsed(), domain, descriptors, outcome });
        response
    }

    fn enqueue(&self, span: Span) {
        let mut queue = self.queue.lock();
        if queue.len() == MAX_QUEUED {
            return self.dropped.increment(1);
        }
        queue.push(span);
        if queue.len() == BATCH {
            self.has_batch.notify_one();
        }
    }

    /// Sends what is left, before the process exits.
    pub async fn finish(&self) {
        timeout(LAST_EXPORT_TIMEOUT, self.export()).await.ok();
    }

    async fn export(&self) {
        let mut failing = self.failing.lock().await;
        let spans = std::mem::take(&mut *self.queue.lock());
        if spans.is_empty() {
            return;
        }
        let (count, collector) = (spans.len() as u64, self.settings.collector.name());
        let sent = timeout(EXPORT_TIMEOUT, otlp::send(spans, &self.settings)).await;
        let sent = sent.unwrap_or_else(|_| Err("it did not answer in time".into()));
        self.dropped.increment(if sent.is_ok() { 0 } else { count });
        match (std::mem::replace(&mut *failing, sent.is_err()), sent) {
            (false, Err(failure)) => warn!(collector, cause = root_cause(&failure), "cannot export traces"),
            (true, Ok(())) => info!(collector, "exporting traces again"),
            _ => {}
        }
    }
}
