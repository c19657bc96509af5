//! Answering a rate-limit request, whether it came by gRPC or as JSON.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::Histogram;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::wire::{self, AnswerOptions};
use crate::call::{Call, Entry};
use crate::limiter::{Error, Limiter};
use crate::metrics::{CALL_ERRORS, DECISION_DURATION};
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};

/// What large calls may hold together while they wait for the store.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// Calls up to this size are not counted, since the store's cap on their number is enough.
const ORDINARY_CALL_BYTES: usize = 16 << 10;
/// About what a descriptor takes besides its entries, with its claim and its charge.
const DESCRIPTOR_BYTES: usize = 512;

pub struct Decider {
    limiter: Arc<Limiter>,
    options: AnswerOptions,
    duration: Histogram,
    waiting_bytes: Semaphore,
}

impl Decider {
    pub fn new(limiter: Arc<Limiter>, options: AnswerOptions) -> Self {
        let (duration, waiting_bytes) = (metrics::histogram!(DECISION_DURATION), Semaphore::new(MAX_WAITING_BYTES));
        Self { limiter, options, duration, waiting_bytes }
    }

    /// `request` keeps the `message_bytes` that it came in alive, even those that no field uses.
    pub async fn answer(
        &self,
        request: RateLimitRequest,
        message_bytes: usize,
        timeout: Option<Duration>,
    ) -> Result<RateLimitResponse, Error> {
        let started = Instant::now();
        let mut call = wire::call(request, timeout);
        let room = self.room_to_wait(&mut call, message_bytes);
        let mut decision = self.limiter.decide(&call).await.inspect_err(count_error)?;
        self.duration.record(started.elapsed());
        let (hold, response) = (decision.hold.take(), wire::response(&call, decision, &self.options));
        // It can be megabytes, and a hold can be long.
        drop((call, room));
        if let Some(hold) = hold {
            Box::pin(hold.wait()).await;
        }
        Ok(response)
    }

    /// A large call for which there is no room gets no time to wait, so that a slow store cannot fill the memory.
    fn room_to_wait(&self, call: &mut Call, message_bytes: usize) -> Option<SemaphorePermit<'_>> {
        let entries: usize = call.descriptors.iter().map(|descriptor| descriptor.entries.len()).sum();
        let bytes = message_bytes + call.descriptors.len() * DESCRIPTOR_BYTES + entries * size_of::<Entry>();
        if bytes <= ORDINARY_CALL_BYTES {
            return None;
        }
        let room = self.waiting_bytes.try_acquire_many(bytes.min(MAX_WAITING_BYTES) as u32);
        room.inspect_err(|_| call.timeout = Some(Duration::ZERO)).ok()
    }
}

#[cold]
fn count_error(error: &Error) {
    let cause = if matches!(error, Error::Store(_)) { "store" } else { "invalid" };
    metrics::counter!(CALL_ERRORS, "cause" => cause).increment(1);
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::clock::ManualClock;
    use crate::limit::UnitLimits;
    use crate::limiter::Policy;
    use crate::proto::common::{RateLimitDescriptor, rate_limit_descriptor};
    use crate::rules::RuleSet;
    use crate::store::{Store, redis};

    #[tokio::test(start_paused = true)]
    async fn large_calls_wait_for_a_silent_store_only_while_there_is_room() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", silent.local_addr().unwrap());
        let store = Store::Redis(redis::testing::store(&url, ManualClock::at(1_000_000), true));
        let limiter = Arc::new(Limiter::new(store, Policy::default(), None));
        let rules = "{domain: edge, descriptors: [{key: user, rate_limit: {rate: 1000000/s}}]}";
        limiter.install(RuleSet::from_yaml(rules, UnitLimits::default()).unwrap());
        let decider = Decider::new(limiter, AnswerOptions::default());

        let waits = async |descriptors: usize, message_bytes: usize| {
            let entries = vec![rate_limit_descriptor::Entry { key: "user".into(), value: "ada".into() }];
            let descriptors = vec![RateLimitDescriptor { entries, ..Default::default() }; descriptors];
            let request = RateLimitRequest { domain: "edge".into(), descriptors, hits_addend: 0 };
            let started = tokio::time::Instant::now();
            let response = decider.answer(request, message_bytes, Some(Duration::from_millis(20))).await.unwrap();
            assert!(response.statuses[0].current_limit.is_some());
            started.elapsed() > Duration::from_millis(5)
        };
        // Each round finds the room that the last one gave back.
        for (descriptors, message_bytes, waiting) in [(1, 4 << 20, 15), (1_024, 0, 113), (1, 100, 120)] {
            let waited = join_all((0..120).map(|_| waits(descriptors, message_bytes))).await;
            assert_eq!(waited.into_iter().filter(|&waited| waited).count(), waiting);
        }
    }
}
