//! Generates the gRPC code from `proto/`, with no need for protoc.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;
use prost_types::{DescriptorProto, field_descriptor_proto::Type};

const SERVED: &str = "envoy/service/ratelimit/v3/rls.proto";
const CALLED: [&str; 2] = ["envoy/service/discovery/v3/ads.proto", "opentelemetry/trace.proto"];
const XDS_RULES: &str = "ratelimit/config/ratelimit/v3/rls_conf.proto";

/// Envoy sends header bytes in these `string` fields as they come. prost refuses a string that is not UTF-8, and Envoy
/// would then let the request through, so the code treats them as `bytes`.
const RAW_MESSAGES: [&str; 2] =
    [".envoy.service.ratelimit.v3.RateLimitRequest", ".envoy.extensions.common.ratelimit.v3.RateLimitDescriptor.Entry"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Reflection and JSON get the fields as written, so that people can type plain text.
    fs::write(out.join("descriptors.bin"), protox::compile([SERVED], ["proto"])?.encode_to_vec())?;
    fs::write(out.join("xds_rules.bin"), protox::compile([XDS_RULES], ["proto"])?.encode_to_vec())?;

    let mut files = protox::compile([SERVED].iter().chain(&CALLED), ["proto"])?;
    for file in &mut files.file {
        strings_to_bytes(&format!(".{}", file.package()), &mut file.message_type);
    }
    let generator = tonic_prost_build::configure().bytes(".").codec_path("crate::proto::Codec");
    Ok(generator.build_transport(false).include_file("protos.rs").compile_fds(files)?)
}

fn strings_to_bytes(scope: &str, messages: &mut [DescriptorProto]) {
    for message in messages {
        let name = format!("{scope}.{}", message.name());
        if RAW_MESSAGES.contains(&name.as_str()) {
            let strings = message.field.iter_mut().filter(|field| field.r#type() == Type::String);
            strings.for_each(|field| field.set_type(Type::Bytes));
        }
        strings_to_bytes(&name, &mut message.nested_type);
    }
}
