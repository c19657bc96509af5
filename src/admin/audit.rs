//! The audit log of denials, and what any log may show of a descriptor.
//!
//! It has a thread and a stream of its own, so a reader that falls behind holds up neither calls nor the main log.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use super::api::{bucket_id, timestamp};
use super::watch::Denied;
use crate::call::{Descriptor, Entry};
use crate::limiter::Denial;

const ROUND: Duration = Duration::from_secs(1);
/// How long a reader that has stopped can hold up the shutdown.
const LAST_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct AuditSettings {
    pub denials: bool,
    pub lines_per_second: u64,
    pub shown_keys: ShownKeys,
}

/// The keys whose values may be logged; `*` stands for all. Any other value could be an API key.
#[derive(Clone, Default)]
pub struct ShownKeys(pub Vec<String>);

impl ShownKeys {
    pub(super) fn mask(&self, descriptor: &Descriptor) -> String {
        let mask = |entry: &Entry| {
            let shown = self.0.iter().any(|key| key == "*" || key.as_bytes() == entry.key);
            Entry { key: entry.key.clone(), value: if shown { entry.value.clone() } else { "***".into() } }
        };
        Descriptor { entries: descriptor.entries.iter().map(mask).collect(), ..Descriptor::default() }.to_string()
    }
}

pub struct Audit {
    /// The denials of this round. Only the writer starts a new one, which bounds the queue.
    offered: Arc<AtomicU64>,
    cap: u64,
    queue: Sender<Message>,
}

enum Message {
    Denied(SystemTime, Denied),
    /// Ends the round early, and is dropped once all of it is written.
    Flush(Sender<()>),
}

struct Writer<W> {
    offered: Arc<AtomicU64>,
    settings: AuditSettings,
    queue: Receiver<Message>,
    out: W,
}

impl Audit {
    pub fn start(settings: &AuditSettings, out: impl Write + Send + 'static) -> io::Result<Self> {
        let (audit, mut writer) = Self::new(settings, out);
        std::thread::Builder::new().name("audit".into()).spawn(move || while writer.write_round(ROUND) {})?;
        Ok(audit)
    }

    fn new<W>(settings: &AuditSettings, out: W) -> (Self, Writer<W>) {
        let (offered, (sender, queue)) = (Arc::default(), mpsc::channel());
        let audit = Self { offered: Arc::clone(&offered), cap: settings.lines_per_second, queue: sender };
        (audit, Writer { offered, settings: settings.clone(), queue, out })
    }

    pub fn offer(&self, denial: &Denial<'_>) {
        if self.offered.fetch_add(1, Relaxed) < self.cap {
            self.queue.send(Message::Denied(SystemTime::now(), denial.into())).ok();
        }
    }

    pub fn flush(&self) {
        let (writing, written) = mpsc::channel();
        self.queue.send(Message::Flush(writing)).ok();
        written.recv_timeout(LAST_WAIT).ok();
    }
}

impl<W: Write> Writer<W> {
    /// Returns whether more can come.
    fn write_round(&mut self, length: Duration) -> bool {
        let end = Instant::now() + length;
        let (more, _writing) = loop {
            match self.queue.recv_timeout(end.saturating_duration_since(Instant::now())) {
                Ok(Message::Denied(time, denied)) => self.write(self.describe(time, &denied)),
                Ok(Message::Flush(writing)) => break (true, Some(writing)),
                Err(stop) => break (stop == RecvTimeoutError::Timeout, None),
            }
        };
        let skipped = self.offered.swap(0, Relaxed).saturating_sub(self.settings.lines_per_second);
        if skipped > 0 {
            self.write(json!({"time": timestamp(SystemTime::now()), "event": "skipped", "count": skipped}));
        }
        more
    }

    fn describe(&self, time: SystemTime, Denied { excerpt, rule, key, shadow }: &Denied) -> Value {
        json!({
            "time": timestamp(time),
            "event": if *shadow { "shadow_denied" } else { "denied" },
            "domain": String::from_utf8_lossy(&excerpt.domain),
            "rule": rule,
            "descriptor": self.settings.shown_keys.mask(&excerpt.descriptor),
            "truncated": excerpt.truncated,
            "bucket": bucket_id(*key),
        })
    }

    fn write(&mut self, line: Value) {
        // In one piece, in case the main log shares the file. A closed log is no reason to stop serving.
        self.out.write_all(format!("{line}\n").as_bytes()).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Key;

    #[test]
    fn a_stalled_writer_queues_one_round_and_then_says_how_many_it_skipped() {
        let settings = AuditSettings { denials: true, lines_per_second: 2, shown_keys: ShownKeys(vec!["ip".into()]) };
        let (audit, mut writer) = Audit::new(&settings, Vec::new());
        let descriptor = &"ip=::1,api_key=secret".parse().unwrap();
        let denial = Denial { domain: b"edge", descriptor, rule: "per-key", key: Key([0xab; 16]), shadow: false };
        for denials in [10_000, 0, 1] {
            (0..denials).for_each(|_| audit.offer(&denial));
            assert!(writer.write_round(Duration::ZERO));
        }
        let lines = serde_json::Deserializer::from_slice(&writer.out).into_iter::<Value>();
        let lines: Vec<_> = lines.map(Result::unwrap).collect();
        let events: Vec<_> = lines.iter().map(|line| &line["event"]).collect();
        assert_eq!(events, ["denied", "denied", "skipped", "denied"]);
        assert_eq!(lines[0]["descriptor"], "ip=::1,api_key=***");
        assert_eq!(lines[2]["count"], 9_998);
    }
}
