//! Calls a rate-limit server as Envoy does, cheaply enough that one core can saturate another.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use spillway::proto::rls::RateLimitRequest;

use crate::support::frames::{DATA, END_STREAM, Frames, HEADERS, SETTINGS, grpc_body};

const CONNECTIONS: usize = 4;
const RST_STREAM: u8 = 3;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const ACK: u8 = 1;
/// How long after the last call an answer counts as lost.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Pace {
    /// 32 calls in flight on each connection, for so long.
    Saturate(Duration),
    /// As fast, for so many calls.
    Calls(u64),
    /// So many a second on a fixed schedule. Latency counts from the scheduled time, so a stall hides nothing.
    Fixed(u32, Duration),
}

#[derive(Default)]
pub struct Report {
    pub allowed: u64,
    pub denied: u64,
    /// Answered with an error, or not at all.
    pub lost: u64,
    pub elapsed: Duration,
    /// Sorted; kept only at a fixed pace.
    latencies: Vec<Duration>,
}

impl Report {
    pub fn decided(&self) -> u64 {
        self.allowed + self.denied
    }

    pub fn latency_micros(&self, quantile: f64) -> u128 {
        self.latencies[((self.latencies.len() - 1) as f64 * quantile) as usize].as_micros()
    }
}

/// `request` makes the call with the given serial number.
pub fn run(address: &str, pace: Pace, mut request: impl FnMut(u64) -> RateLimitRequest) -> io::Result<Report> {
    let mut links = (0..CONNECTIONS).map(|_| Link::connect(address)).collect::<io::Result<Vec<_>>>()?;
    let (total, duration, in_flight) = match pace {
        Pace::Saturate(duration) => (u64::MAX, duration, 32),
        Pace::Calls(calls) => (calls, Duration::MAX, 32),
        Pace::Fixed(rate, duration) => (u64::from(rate) * duration.as_secs(), Duration::MAX, 1_000),
    };
    let is_paced = matches!(pace, Pace::Fixed(..));
    let (mut report, mut sent, mut turn) = (Report::default(), 0, 0);
    let (started, mut last_sent) = (Instant::now(), Instant::now());
    loop {
        let now = Instant::now();
        let more = |sent| sent < total && now - started < duration;
        if now - last_sent > PATIENCE || (!more(sent) && links.iter().all(|link| link.waiting.is_empty())) {
            break;
        }
        let mut full_in_a_row = 0;
        while more(sent) && full_in_a_row < CONNECTIONS {
            let due = if let Pace::Fixed(rate, _) = pace { started + Duration::from_secs(sent) / rate } else { now };
            if due > now {
                break;
            }
            turn = (turn + 1) % CONNECTIONS;
            if links[turn].waiting.len() < in_flight && links[turn].window > 4_096 {
                links[turn].send(&grpc_body(&request(sent)), due);
                (sent, last_sent, full_in_a_row) = (sent + 1, now, 0);
            } else {
                full_in_a_row += 1;
            }
        }
        links.iter_mut().try_for_each(Link::flush)?;
        // At a fixed pace the generator never sleeps, so that waking it is not counted as latency.
        let mut sockets: Vec<_> = links.iter().map(|link| PollFd::new(&link.socket, PollFlags::IN)).collect();
        poll(&mut sockets, Some(&Timespec { tv_sec: 0, tv_nsec: if is_paced { 0 } else { 1_000_000 } }))?;
        let readable: Vec<_> = sockets.iter().map(|socket| !socket.revents().is_empty()).collect();
        for (link, _) in links.iter_mut().zip(readable).filter(|(_, readable)| *readable) {
            link.receive(&mut report, is_paced)?;
        }
    }
    (report.elapsed, report.lost) = (started.elapsed(), sent - report.decided());
    report.latencies.sort_unstable();
    Ok(report)
}

struct Link {
    socket: TcpStream,
    frames: Frames,
    buffer: Vec<u8>,
    filled: usize,
    /// By stream: when the call was due, and its answer's overall code once that has come.
    waiting: HashMap<u32, (Instant, u8)>,
    window: i64,
    received: u32,
}

impl Link {
    fn connect(address: &str) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let (frames, buffer) = (Frames::open(1 << 20), vec![0; 1 << 16]);
        Ok(Self { socket, frames, buffer, filled: 0, waiting: HashMap::default(), window: 65_535, received: 0 })
    }

    fn send(&mut self, body: &[u8], due: Instant) {
        self.waiting.insert(self.frames.call(body, true), (due, 0));
        self.window -= body.len() as i64;
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.frames.bytes.is_empty() {
            let written = self.socket.write(&self.frames.bytes);
            let written =
                written.or_else(|cause| if cause.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(cause) })?;
            self.frames.bytes.drain(..written);
        }
        Ok(())
    }

    fn receive(&mut self, report: &mut Report, timed: bool) -> io::Result<()> {
        match self.socket.read(&mut self.buffer[self.filled..])? {
            0 => return Err(io::Error::other("the server closed a connection")),
            count => self.filled += count,
        }
        let (now, mut rest) = (Instant::now(), &self.buffer[..self.filled]);
        while let Some((&[l0, l1, l2, kind, flags, s0, s1, s2, s3], after_head)) = rest.split_first_chunk()
            && let Some((payload, after)) = after_head.split_at_checked(u32::from_be_bytes([0, l0, l1, l2]) as usize)
        {
            rest = after;
            let stream = u32::from_be_bytes([s0, s1, s2, s3]);
            self.received += if kind == DATA { payload.len() as u32 } else { 0 };
            match (kind, payload) {
                // After gRPC's prefix comes field 1, the overall code.
                (DATA, &[_, _, _, _, _, 8, code, ..]) => {
                    self.waiting.entry(stream).and_modify(|call| call.1 = code);
                }
                (SETTINGS, _) if flags != ACK => self.frames.push(SETTINGS, ACK, 0, &[]),
                (PING, _) if flags != ACK => self.frames.push(PING, ACK, 0, payload),
                (WINDOW_UPDATE, &[a, b, c, d]) if stream == 0 => {
                    self.window += i64::from(u32::from_be_bytes([a, b, c, d]))
                }
                (HEADERS | RST_STREAM, _) if kind == RST_STREAM || flags & END_STREAM != 0 => {
                    let Some((due, code)) = self.waiting.remove(&stream) else { continue };
                    report.allowed += u64::from(code == 1);
                    report.denied += u64::from(code == 2);
                    report.latencies.extend(timed.then(|| now - due));
                }
                _ => {}
            }
        }
        let used = self.filled - rest.len();
        self.buffer.copy_within(used..self.filled, 0);
        self.filled -= used;
        if self.received > 1 << 24 {
            self.frames.widen_window(std::mem::take(&mut self.received));
        }
        Ok(())
    }
}
