//! The kinds of value in a rule file: how each is read, and its JSON Schema.

use std::borrow::Cow;
use std::convert::Infallible;
use std::time::Duration;

use ipnet::IpNet;
use regex_syntax::hir::Hir;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::limit::{MAX_COUNT, Unit};
use crate::rules::index::{parse_network, parse_regex};
use crate::rules::node::{Content, Node};
use crate::rules::problem::Report;
use crate::rules::quantity::{self, WrittenRate};
use crate::rules::read::{Read, scalar};
use crate::rules::spelling::quoted;

/// Any scalar, exactly as typed.
#[derive(Clone, Copy)]
pub struct Text<'a>(&'a str);

impl<'a> Text<'a> {
    /// Generated files write `""` for what is not set.
    pub fn given(text: Option<Self>) -> Option<&'a str> {
        text.map(|text| text.0).filter(|text| !text.is_empty())
    }
}

#[derive(Clone, Copy)]
pub struct Count(pub u64);

/// `None` is how generated files write that there is no unit.
#[derive(Clone, Copy)]
pub struct UnitName(pub Option<Unit>);

#[derive(Clone, Copy)]
pub struct Delay(pub Duration);

pub struct Regex<'a> {
    pub text: &'a str,
    pub hir: Hir,
}

/// One network, or a list of them.
pub struct Cidrs(pub Vec<IpNet>);

/// Implements [`Read`] from a parser of scalars.
macro_rules! parsed {
    ($($type:ty => $parse:expr;)*) => {$(
        impl<'a> Read<'a> for $type {
            fn read(name: &str, node: &'a Node<'a>, report: &mut Report) -> Option<Self> {
                scalar(name, node, report, $parse)
            }
        }
    )*};
}

parsed! {
    Text<'a> => |text| Ok::<_, Infallible>(Self(text));
    Count => |text| quantity::count(text).map(Self);
    UnitName => |text| quantity::unit(text).map(Self);
    Delay => |text| quantity::delay(text).map(Self);
    WrittenRate => quantity::rate;
    Regex<'a> => |text| parse_regex(text).map(|hir| Self { text, hir });
}

impl<'a> Read<'a> for IpNet {
    fn read(name: &str, node: &'a Node<'a>, report: &mut Report) -> Option<Self> {
        let remedy = "write a network such as 10.0.0.0/8 or \"fd00::/8\", and several as a list";
        let written = scalar(name, node, report, |text| parse_network(text.trim()).ok_or(remedy))?;
        let network = written.trunc();
        if network != written {
            let written = quoted(node.text()?);
            report.warn(node.line, format_args!("{written} has bits beyond its prefix, and matches all of {network}"));
        }
        Some(network)
    }
}

impl<'a> Read<'a> for Cidrs {
    fn read(name: &str, node: &'a Node<'a>, report: &mut Report) -> Option<Self> {
        let Content::List(items) = &node.content else { return Some(Self(vec![Read::read(name, node, report)?])) };
        let networks = Vec::read(name, node, report)?;
        (networks.len() == items.len()).then_some(Self(networks))
    }
}

macro_rules! described {
    ($($type:ty => $schema:tt)*) => {$(
        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

described! {
    Text<'_> => {"type": ["string", "number", "boolean"]}
    Count => {"type": ["integer", "string"], "minimum": 0, "maximum": MAX_COUNT}
    UnitName => {"type": "string", "examples": Unit::ALL.map(Unit::name)}
    Delay => {"type": ["string", "integer"], "maximum": 0, "examples": ["200ms"]}
    WrittenRate => {"type": ["string", "number"], "minimum": 0, "examples": ["10/s", "100/5m", "1000/day"]}
    Regex<'_> => {"type": ["string", "number"]}
    Cidrs => {"type": ["string", "array"], "items": {"type": "string"}, "examples": ["10.0.0.0/8"]}
}
