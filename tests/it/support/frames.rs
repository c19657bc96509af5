//! HTTP/2 written by hand, for clients that must be faster or ruder than a library allows.

use prost::Message;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const SETTINGS: u8 = 4;
pub const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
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

/// A message with gRPC's prefix.
pub fn grpc_body(message: &impl Message) -> Vec<u8> {
    let length = message.encoded_len();
    let mut body = Vec::with_capacity(5 + length);
    body.push(0);
    body.extend((length as u32).to_be_bytes());
    message.encode_raw(&mut body);
    body
}
