//! Reads nodes into the schema's types, going on after a mistake so that all of them are reported at once.

use std::fmt::Display;

use super::node::{Content, Field, Node};
use super::problem::Report;
use super::spelling::quoted;

pub trait Read<'a>: Sized {
    /// `None` once the mistake is reported. `name` is what a message calls the node.
    fn read(name: &str, node: &'a Node<'a>, report: &mut Report) -> Option<Self>;
}

#[derive(Debug, thiserror::Error)]
#[error("`{name}` needs {expected} here, but has {found}")]
struct WrongShape<'a> {
    name: &'a str,
    expected: &'a str,
    found: String,
}

fn wrong_shape<T>(name: &str, expected: &str, node: &Node, report: &mut Report) -> Option<T> {
    let found = match &node.content {
        Content::Null { .. } => "nothing".into(),
        Content::Plain(text) | Content::Quoted(text) => quoted(text),
        Content::List(_) => "a list".into(),
        Content::Map(_) => "a mapping".into(),
    };
    report.error(node.line, WrongShape { name, expected, found });
    None
}

pub fn scalar<'a, T, E: Display>(
    name: &str,
    node: &'a Node<'a>,
    report: &mut Report,
    parse: impl FnOnce(&'a str) -> Result<T, E>,
) -> Option<T> {
    let text = node.text().or_else(|| wrong_shape(name, "a single value", node, report))?;
    parse(text).map_err(|error| report.error(node.line, format_args!("bad `{name}` {}: {error}", quoted(text)))).ok()
}

pub fn fields<'a>(name: &str, example: &str, node: &'a Node<'a>, report: &mut Report) -> Option<&'a [Field<'a>]> {
    match &node.content {
        Content::Map(fields) => Some(fields),
        _ => wrong_shape(name, &format!("a mapping such as {example}"), node, report),
    }
}

/// Drops the items that cannot be read.
impl<'a, T: Read<'a>> Read<'a> for Vec<T> {
    fn read(name: &str, node: &'a Node<'a>, report: &mut Report) -> Option<Self> {
        match &node.content {
            Content::List(items) => Some(items.iter().filter_map(|item| T::read(name, item, report)).collect()),
            _ => wrong_shape(name, "a list, with `- ` before each item", node, report),
        }
    }
}

/// Leaves a node to be read later.
impl<'a> Read<'a> for &'a Node<'a> {
    fn read(_: &str, node: &'a Node<'a>, _: &mut Report) -> Option<Self> {
        Some(node)
    }
}

impl<'a> Read<'a> for bool {
    fn read(name: &str, node: &'a Node<'a>, report: &mut Report) -> Option<Self> {
        scalar(name, node, report, |text| {
            let is_among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
            match (is_among(["true", "yes", "y", "on"]), is_among(["false", "no", "n", "off"])) {
                (false, false) => Err("write true or false"),
                (truth, _) => Ok(truth),
            }
        })
    }
}

impl<'a> Read<'a> for serde_json::Map<String, serde_json::Value> {
    fn read(name: &str, node: &'a Node<'a>, report: &mut Report) -> Option<Self> {
        let fields = fields(name, "{tier: pro}", node, report)?;
        Some(fields.iter().map(|field| (field.key.to_string(), field.value.to_json())).collect())
    }
}

/// Declares a mapping of the rule format once, for the reader and for the JSON Schema. Every key is optional, and
/// `null` is the same as leaving it out.
macro_rules! mapping {
    (
        $(#[$meta:meta])*
        struct $name:ident like $example:literal { $($(#[$key_meta:meta])* $key:ident: $type:ty,)* }
    ) => {
        #[derive(schemars::JsonSchema)]
        #[schemars(deny_unknown_fields)]
        $(#[$meta])*
        pub struct $name<'a> {
            $($(#[$key_meta])* pub $key: Option<$type>,)*
            #[schemars(skip)]
            pub node: &'a Node<'a>,
            /// A key was unknown or unreadable, so what seems to be missing may only be misspelled.
            #[schemars(skip)]
            pub flawed: bool,
        }

        impl $name<'_> {
            const KEYS: &'static [&'static str] = &[$(stringify!($key)),*];
        }

        impl<'a> Read<'a> for $name<'a> {
            fn read(name: &str, node: &'a Node<'a>, report: &mut Report) -> Option<Self> {
                let mut read = Self { $($key: None,)* node, flawed: false };
                for field in fields(name, $example, node, report)? {
                    match &*field.key {
                        $(stringify!($key))|* if matches!(field.value.content, Content::Null { .. }) => {}
                        $(stringify!($key) => {
                            read.$key = Read::read(&field.key, &field.value, report);
                            read.flawed |= read.$key.is_none();
                        })*
                        _ => read.flawed |= report_unknown(field, Self::KEYS, report),
                    }
                }
                Some(read)
            }
        }
    };
}
pub(super) use mapping;
