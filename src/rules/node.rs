//! A document as it was written: untyped, with scalars as text and a line for everything.

use std::borrow::Cow;
use std::rc::Rc;

use serde_json::{Number, Value};

use crate::chore;
use crate::limit::MAX_COUNT;

#[derive(Clone, Debug)]
pub struct Node<'a> {
    pub line: u32,
    pub content: Content<'a>,
}

/// Collections are counted references, so that an alias costs no copy.
#[derive(Clone, Debug)]
pub enum Content<'a> {
    /// Blank if nothing at all was written, as when a comment took the place of the value.
    Null {
        is_blank: bool,
    },
    /// Written without quotes, so it may be a number or a boolean.
    Plain(Cow<'a, str>),
    Quoted(Cow<'a, str>),
    List(Rc<[Node<'a>]>),
    Map(Rc<[Field<'a>]>),
}

#[derive(Clone, Debug)]
pub struct Field<'a> {
    pub key: Cow<'a, str>,
    pub line: u32,
    pub value: Node<'a>,
}

/// Freeing a large document is a long loop too.
impl Drop for Field<'_> {
    fn drop(&mut self) {
        chore::give_way();
    }
}

impl<'a> Node<'a> {
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Plain(text) | Content::Quoted(text) => Some(text),
            _ => None,
        }
    }

    pub fn field(&self, key: &str) -> Option<&Field<'a>> {
        match &self.content {
            Content::Map(fields) => fields.iter().find(|field| field.key == key),
            _ => None,
        }
    }

    pub fn has_blank(&self, key: &str) -> bool {
        self.field(key).is_some_and(|field| matches!(field.value.content, Content::Null { is_blank: true }))
    }

    /// The line of one of its keys, else its own.
    pub fn line_of(&self, key: &str) -> u32 {
        self.field(key).map_or(self.line, |field| field.line)
    }

    /// A plain scalar becomes a number only if that loses nothing, so `007` and `1.10` stay text.
    pub fn to_json(&self) -> Value {
        let is_exact = |number: &Number| number.as_i128().is_none_or(|whole| whole.unsigned_abs() <= MAX_COUNT.into());
        match &self.content {
            Content::Null { .. } => Value::Null,
            Content::Plain(text) if text.eq_ignore_ascii_case("true") => true.into(),
            Content::Plain(text) if text.eq_ignore_ascii_case("false") => false.into(),
            Content::Plain(text) => match text.parse::<Number>() {
                Ok(number) if is_exact(&number) && number.to_string() == *text => number.into(),
                _ => text.as_ref().into(),
            },
            Content::Quoted(text) => text.as_ref().into(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(fields) => fields.iter().map(|field| (field.key.as_ref(), field.value.to_json())).collect(),
        }
    }
}

impl<'a> From<&'a Value> for Node<'a> {
    fn from(value: &'a Value) -> Self {
        chore::give_way();
        let field = |(key, value): (&'a String, &'a Value)| Field { key: key.into(), line: 0, value: value.into() };
        let content = match value {
            Value::Null => Content::Null { is_blank: false },
            Value::Bool(_) | Value::Number(_) => Content::Plain(value.to_string().into()),
            Value::String(text) => Content::Quoted(text.into()),
            Value::Array(items) => Content::List(items.iter().map(Self::from).collect()),
            Value::Object(fields) => Content::Map(fields.iter().map(field).collect()),
        };
        Self { line: 0, content }
    }
}
