//! The generated protobuf types. Only front ends and clients use them.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::BufferSettings;
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

include!(concat!(env!("OUT_DIR"), "/protos.rs"));

pub use envoy::extensions::common::ratelimit::v3 as common;
pub use envoy::service::ratelimit::v3 as rls;

/// The rate-limit API as a `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// prost's codec with buffers that suit small messages; tonic would allocate 8 KiB twice for each call.
pub struct Codec<Sent, Received>(PhantomData<(Sent, Received)>);

fn small_buffers() -> BufferSettings {
    BufferSettings::new(256, 32 * 1024)
}

impl<Sent, Received> Default for Codec<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent: Message + 'static, Received: Message + Default + 'static> tonic::codec::Codec for Codec<Sent, Received> {
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = ProstDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Sent, Received>::raw_encoder(small_buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstCodec::<Sent, Received>::raw_decoder(small_buffers())
    }
}
