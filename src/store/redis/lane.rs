//! The task that takes one thread's calls for one partition to Redis, in batches, and answers each in time.
//!
//! A batch is never abandoned. Its callers are answered locally when they can wait no longer, but it is sent again
//! until Redis replies. Receipts make that safe, and the reply shows exactly what there is to undo.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::Cmd;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::Shared;
use super::batch::Batch;
use super::call::{Caller, Moment, RedisCall, Ruling};
use super::failure::{Cause, Failure};
use super::health::Stuck;
use super::pool::{Pool, SILENCE};
use super::reply::Reply;
use super::router::Attempt;
use crate::clock::Now;

/// More than one, so that a call need not wait out another's round trip.
const MAX_FLIGHTS: usize = 4;
/// Charges in one script run, which holds up Redis for a millisecond or two.
const MAX_BATCH: usize = 512;
const MAX_GATHERING_ROUNDS: usize = 3;
/// Repayments in flight at once, so that they leave Redis time for calls.
const MAX_REPAYMENTS: usize = 128;
const MAX_QUEUE: usize = 16_384;
/// The breaker opens before `SILENCE` if this many calls have waited in vain, and for this long.
const STALL: (usize, Duration) = (8, Duration::from_millis(250));
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const MIGRATION_PAUSE: Duration = Duration::from_millis(3);

pub struct Lane {
    shared: Arc<Shared>,
    pool: Arc<Pool>,
    partition: usize,
    queue: VecDeque<RedisCall>,
    flights: [Flight; MAX_FLIGHTS],
    attempts: FuturesUnordered<BoxFuture<'static, Landing>>,
    /// No waiting caller gives up before this.
    alarm: Option<Instant>,
    /// Calls that have waited in vain since the last reply.
    late_calls: usize,
}

/// A place for one batch at a time, with a receipt of its own in Redis.
#[derive(Default)]
struct Flight {
    sender: u64,
    number: u64,
    batch: Batch,
    /// `None` while it is free.
    sent: Option<Instant>,
    repays: bool,
    failures: usize,
    stuck: Option<Stuck>,
}

struct Landing {
    flight: usize,
    command: Cmd,
    result: Result<Reply, Failure>,
}

impl Lane {
    /// Runs on the current runtime until the sender is dropped.
    pub fn spawn(shared: Arc<Shared>, pool: Arc<Pool>, partition: usize) -> mpsc::UnboundedSender<RedisCall> {
        let flights = std::array::from_fn(|_| Flight { sender: RandomState::new().hash_one(()), ..Flight::default() });
        let (queue, attempts) = Default::default();
        let (sender, inbox) = mpsc::unbounded_channel();
        tokio::spawn(Self { shared, pool, partition, queue, flights, attempts, alarm: None, late_calls: 0 }.run(inbox));
        sender
    }

    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<RedisCall>) {
        let mut timer = std::pin::pin!(sleep_until(Instant::now()));
        let mut arrivals = Vec::new();
        loop {
            // Replies first: one that has arrived beats a deadline that has passed.
            tokio::select! {
                biased;
                Some(landing) = self.attempts.next() => self.land(landing),
                () = &mut timer, if self.alarm.is_some() => self.ring(),
                count = inbox.recv_many(&mut arrivals, MAX_QUEUE) => match count {
                    0 => return,
                    _ => arrivals.drain(..).for_each(|call| self.enqueue(call)),
                },
            }
            if self.shared.health.is_down(self.partition) {
                self.give_up(|_| true);
            } else {
                self.gather(&mut inbox).await;
                self.dispatch();
            }
            if let Some(alarm) = self.alarm.filter(|alarm| *alarm != timer.deadline()) {
                timer.as_mut().reset(alarm);
            }
        }
    }

    /// In a rush, takes along the calls that the thread has yet to read. A lone call leaves at once.
    async fn gather(&mut self, inbox: &mut mpsc::UnboundedReceiver<RedisCall>) {
        let mut known = 1;
        for _ in 0..MAX_GATHERING_ROUNDS {
            if self.queue.len() <= known || self.flights.iter().all(|flight| flight.sent.is_some()) {
                return;
            }
            known = self.queue.len();
            tokio::task::yield_now().await;
            std::iter::from_fn(|| inbox.try_recv().ok()).for_each(|call| self.enqueue(call));
        }
    }

    fn enqueue(&mut self, mut call: RedisCall) {
        if self.queue.len() >= MAX_QUEUE {
            return answer_locally(&self.shared, &mut call);
        }
        if let Caller::Waiting { until, .. } = call.caller {
            self.alarm = Some(self.alarm.map_or(until, |alarm| alarm.min(until)));
        }
        self.queue.push_back(call);
    }

    /// Sends what is waiting, as far as there are free flights.
    fn dispatch(&mut self) {
        while let Some(index) = self.flights.iter().position(|flight| flight.sent.is_none()) {
            self.board(index);
            let flight = &mut self.flights[index];
            if flight.batch.calls.is_empty() {
                return;
            }
            (flight.sent, flight.number) = (Some(Instant::now()), flight.number + 1);
            let command = self.shared.command(&flight.batch, self.partition, flight.sender, flight.number);
            self.attempt(index, command, Duration::ZERO);
        }
    }

    fn board(&mut self, index: usize) {
        let may_repay = !self.flights.iter().any(|flight| flight.repays);
        let Flight { batch, repays, .. } = &mut self.flights[index];
        let mut ledger = self.shared.local.ledger(self.partition);
        let owing_at = (ledger.len() > 0).then(|| self.shared.local.mirror.now());
        while batch.size() < MAX_BATCH
            && let Some(call) = self.queue.pop_front()
        {
            // What a bucket owes goes first, or Redis would hand out the same tokens again.
            if let Some(now) = owing_at {
                call.keys.iter().filter_map(|key| ledger.repayment(key, now)).for_each(|owed| batch.push(owed));
            }
            batch.push(call);
        }
        if let Some(now) = owing_at.filter(|_| may_repay) {
            for repayment in std::iter::from_fn(|| ledger.next_repayment(now)).take(MAX_REPAYMENTS) {
                batch.push(repayment);
                *repays = true;
            }
        }
        // While the ledger is locked, so that a debt is always to be seen in one or the other.
        if !batch.calls.is_empty() {
            self.shared.partitions[self.partition].batches_out.fetch_add(1, SeqCst);
        }
    }

    fn attempt(&mut self, flight: usize, command: Cmd, pause: Duration) {
        let (shared, pool, partition) = (self.shared.clone(), self.pool.clone(), self.partition);
        let (buckets, failures) = (self.flights[flight].batch.buckets(), self.flights[flight].failures);
        self.attempts.push(Box::pin(async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            let started = Instant::now();
            let attempt =
                Attempt { pool: &pool, partition, command: &command, script: &shared.script, buckets, failures };
            let result = shared.router.run(attempt).await;
            match &result {
                Ok(_) => shared.meters.duration.record(started.elapsed()),
                Err(failure) => shared.meters.errors(failure.cause).increment(1),
            }
            Landing { flight, command, result }
        }));
    }

    fn land(&mut self, Landing { flight: index, command, result }: Landing) {
        let flight = &mut self.flights[index];
        let failure = match result {
            Ok(reply) => return self.deliver(index, reply),
            Err(failure) => failure,
        };
        flight.failures += 1;
        let pause = match failure.cause {
            _ if flight.stuck.is_some() || flight.sent.is_some_and(|sent| sent.elapsed() >= SILENCE) => RETRY_PAUSE,
            Cause::Migrating => MIGRATION_PAUSE,
            // A connection that went stale is no outage, if a new one works.
            _ if flight.failures == 1 => Duration::ZERO,
            _ => RETRY_PAUSE,
        };
        if pause == RETRY_PAUSE {
            self.shared.health.trip(self.partition, &mut flight.stuck, &failure);
        }
        self.attempt(index, command, pause);
    }

    fn deliver(&mut self, index: usize, reply: Reply) {
        let (shared, flight) = (&self.shared, &mut self.flights[index]);
        let age = reply.answered_at.saturating_sub(reply.ran_at);
        let local_steady = shared.local.mirror.now().steady.saturating_sub(age);
        let moment = Moment { now: Now::at(reply.ran_at), local_steady };
        // In an outage the mirror is ahead of Redis.
        let is_news = !shared.health.is_down(self.partition);
        let rule = |call: &mut RedisCall, ruling: &mut Ruling| {
            match std::mem::replace(&mut call.caller, Caller::Nobody) {
                Caller::Waiting { recipient, .. } => recipient.give(ruling),
                Caller::AnsweredLocally => {
                    shared.local.undo(call, ruling);
                    return false;
                }
                Caller::Nobody => {}
            }
            is_news
        };
        let (keys, states) = flight.batch.replay(reply.states, moment, rule);
        shared.local.learn(&keys, &states, moment);
        (flight.sent, flight.repays, flight.failures, self.late_calls) = (None, false, 0, 0);
        shared.partitions[self.partition].batches_out.fetch_sub(1, SeqCst);
        let was_stuck = flight.stuck.take().is_some();
        if !shared.partitions[self.partition].answered.swap(true, Relaxed) || was_stuck {
            shared.health.recover();
        }
    }

    fn ring(&mut self) {
        let now = Instant::now();
        let late_calls = self.give_up(|until| until <= now);
        self.shared.meters.late_calls.increment(late_calls as u64);
        self.late_calls += late_calls;
        let is_stalled = |flight: &&mut Flight| flight.sent.is_some_and(|sent| now - sent >= STALL.1);
        if let Some(flight) = self.flights.iter_mut().find(is_stalled).filter(|_| self.late_calls >= STALL.0) {
            let failure = Failure::new(Cause::Timeout, format_args!("{} calls waited in vain", self.late_calls));
            self.shared.health.trip(self.partition, &mut flight.stuck, &failure);
        }
    }

    /// Answers the callers that are `overdue` without Redis, and returns how many they were.
    fn give_up(&mut self, overdue: impl Fn(Instant) -> bool) -> usize {
        let (mut count, mut alarm) = (0, None::<Instant>);
        let in_flight = self.flights.iter_mut().flat_map(|flight| &mut flight.batch.calls);
        for call in in_flight.chain(&mut self.queue) {
            match call.caller {
                Caller::Waiting { until, .. } if overdue(until) => {
                    answer_locally(&self.shared, call);
                    count += 1;
                }
                Caller::Waiting { until, .. } => alarm = Some(alarm.map_or(until, |alarm| alarm.min(until))),
                _ => {}
            }
        }
        self.queue.retain(|call| matches!(call.caller, Caller::Waiting { .. }));
        self.alarm = alarm;
        count
    }
}

fn answer_locally(shared: &Shared, call: &mut RedisCall) {
    if let Caller::Waiting { recipient, .. } = std::mem::replace(&mut call.caller, Caller::AnsweredLocally)
        && let Some(mut ruling) = shared.local.stand_in(&call.keys, &call.charges)
    {
        recipient.give(&mut ruling);
    }
}
