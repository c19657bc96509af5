//! From xDS resources to rules. The JSON form of a resource is a rule file, so it goes through the same compiler.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use prost_types::Any;
use serde_json::Value;

use crate::limit::UnitLimits;
use crate::rules::{Problem, Problems, RuleSet, Source};
use crate::server::remote::Failure;

pub const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

static SCHEMA: LazyLock<Option<MessageDescriptor>> = LazyLock::new(|| {
    let pool = DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/xds_rules.bin"))[..]).ok()?;
    pool.get_message_by_name(TYPE_URL.split_once('/')?.1)
});

pub fn compile(resources: &[Any], unit_limits: UnitLimits) -> Result<RuleSet, Problems> {
    let named = |(position, resource): (usize, &Any)| {
        let by_position = format!("xDS resource {}", position + 1);
        let document = document(resource).map_err(|cause| {
            let source = Source { name: by_position.as_str().into(), line: 0 };
            let problem = Problem { source, message: cause.to_string(), excerpt: None };
            Problems { errors: vec![problem], ..Problems::default() }
        })?;
        let name = ["name", "domain"].iter().find_map(|key| document[key].as_str().filter(|name| !name.is_empty()));
        Ok((name.map_or(by_position, |name| format!("xDS resource {name}")), document))
    };
    let mut documents = resources.iter().enumerate().map(named).collect::<Result<Vec<_>, Problems>>()?;
    // Servers send resources in any order, which must not decide how those of one domain merge.
    documents.sort_by(|(one, _), (other, _)| one.cmp(other));
    RuleSet::from_values(documents, unit_limits)
}

fn document(resource: &Any) -> Result<Value, Failure> {
    let schema = SCHEMA.clone().filter(|_| resource.type_url == TYPE_URL).ok_or("it is not a RateLimitConfig")?;
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    let message = DynamicMessage::decode(schema, &resource.value[..])?;
    Ok(message.serialize_with_options(serde_json::value::Serializer, &options)?)
}

/// Tells whether the server has sent the same rules again. go-control-plane shuffles them each time.
pub fn digest(resources: &[Any]) -> blake3::Hash {
    let mut hashes: Vec<[u8; 32]> = resources.iter().map(|one| blake3::hash(&one.encode_to_vec()).into()).collect();
    hashes.sort_unstable();
    blake3::hash(hashes.as_flattened())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(type_url: &str, value: &[u8]) -> String {
        compile(&[Any { type_url: type_url.into(), value: value.into() }], UnitLimits::Window).unwrap_err().to_string()
    }

    #[test]
    fn a_resource_that_cannot_be_read_refuses_the_whole_set() {
        assert_eq!(refusal("type.googleapis.com/other", b""), "xDS resource 1: it is not a RateLimitConfig");
        assert!(refusal(TYPE_URL, b"\x12\x05ab").starts_with("xDS resource 1: failed to decode"));
        assert!(refusal(TYPE_URL, b"").starts_with("xDS resource 1: `domain` is missing"));
    }

    #[test]
    fn a_unit_from_a_newer_schema_is_refused_rather_than_guessed() {
        let refusal = refusal(TYPE_URL, b"\x12\x01d\x1a\x09\x0a\x01k\x1a\x04\x08\x63\x10\x01");
        assert!(refusal.starts_with("xDS resource d: ") && refusal.contains("99"), "{refusal}");
    }
}
