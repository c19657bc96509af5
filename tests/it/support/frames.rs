//! HTTP/2 written by hand, for clients that must be faster or ruder than a library allows.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use prost::Message;

use super::{PATIENCE, request};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const SETTINGS: u8 = 4;
pub const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const RST_STREAM: u8 = 3;
const WINDOW_UPDATE: u8 = 8;
const MAX_PAYLOAD: usize = 16_384;

/// What Envoy sends with each call, after the method and scheme.
const CALL_HEADERS: [(&str, &str); 8] = [
    (":path", "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"),
    (":authority", "spillway"),
    ("te", "trailers"),
    ("grpc-timeout", "1000m"),
    ("content-type", "application/grpc"),
    ("x-envoy-internal", "true"),
    ("x-forwarded-for", "127.0.0.1"),
    ("x-envoy-expected-rq-timeout-ms", "1000"),
];

/// The bytes that one connection has yet to send.
pub struct Frames {
    pub bytes: Vec<u8>,
    next_stream: u32,
}

impl Frames {
    /// Starts a connection on which the server may send `window` bytes on each stream.
    pub fn open(window: u32) -> Self {
        let mut frames = Self { bytes: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), next_stream: 1 };
        frames.push(SETTINGS, 0, 0, &[&[0, 4][..], &window.to_be_bytes()].concat());
        frames.widen_window(1 << 30);
        frames
    }

    pub fn push(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.bytes.extend((((payload.len() as u32) << 8) | u32::from(kind)).to_be_bytes());
        self.bytes.push(flags);
        self.bytes.extend(stream.to_be_bytes());
        self.bytes.extend(payload);
    }

    pub fn widen_window(&mut self, bytes: u32) {
        self.push(WINDOW_UPDATE, 0, 0, &bytes.to_be_bytes());
    }

    /// As Envoy does when a call times out.
    pub fn reset(&mut self, stream: u32) {
        const INTERNAL_ERROR: u32 = 2;
        self.push(RST_STREAM, 0, stream, &INTERNAL_ERROR.to_be_bytes());
    }

    /// Sends a call's headers and `body`, and returns its stream.
    pub fn call(&mut self, body: &[u8], whole: bool) -> u32 {
        /// HPACK's numbers for POST and http, then for the headers that the first call added to its table.
        const BY_NUMBER: [u8; 10] = [131, 134, 197, 196, 195, 194, 193, 192, 191, 190];
        let stream = self.next_stream;
        self.next_stream += 2;
        if stream == 1 {
            let literal = |(name, value): (&str, &str)| {
                [&[64, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
            };
            self.push(HEADERS, END_HEADERS, stream, &[&BY_NUMBER[..2], &CALL_HEADERS.map(literal).concat()].concat());
        } else {
            self.push(HEADERS, END_HEADERS, stream, &BY_NUMBER);
        }
        let mut parts = body.chunks(MAX_PAYLOAD).peekable();
        while let Some(part) = parts.next() {
            self.push(DATA, if whole && parts.peek().is_none() { END_STREAM } else { 0 }, stream, part);
        }
        stream
    }
}

/// A client that, unlike a library's, never reconnects.
pub struct Connection {
    pub frames: Frames,
    socket: TcpStream,
}

impl Connection {
    pub fn open(address: &str) -> Self {
        Self::with_window(address, 65_535)
    }

    /// Waits for the server to widen the connection's window, since sending over 64 KiB before that is an error.
    pub fn with_window(address: &str, window: u32) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        let mut connection = Self { frames: Frames::open(window), socket };
        connection.flush().unwrap();
        connection.wait_for(WINDOW_UPDATE, 0);
        connection
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.socket.write_all(&std::mem::take(&mut self.frames.bytes))
    }

    /// Asks about a descriptor of the domain `edge`, and waits for the answer's message.
    #[track_caller]
    pub fn call(&mut self, descriptor: &str) {
        let stream = self.frames.call(&grpc_body(&request("edge", &[descriptor])), true);
        self.flush().expect("the connection is open");
        self.wait_for(DATA, stream);
    }

    #[track_caller]
    fn wait_for(&mut self, kind: u8, stream: u32) {
        loop {
            let mut head = [0; 9];
            self.socket.read_exact(&mut head).expect("the connection is open");
            let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
            self.socket.read_exact(&mut vec![0; length as usize]).unwrap();
            if head[3] == kind && head[5..] == stream.to_be_bytes() {
                return;
            }
        }
    }
}

/// A message with gRPC's prefix.
pub fn grpc_body(message: &impl Message) -> Vec<u8> {
    let length = message.encoded_len();
    let mut body = Vec::with_capacity(5 + length);
    body.push(0);
    body.extend((length as u32).to_be_bytes());
    message.encode_raw(&mut body);
    body
}
