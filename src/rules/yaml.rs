//! Turns YAML, and so JSON, into nodes.
//!
//! This takes the parser's events rather than going through serde, which stops at the first error, cannot keep `007`
//! as text without knowing its place, and copies every alias before it can tell that there are too many.

mod syntax;

use std::borrow::Cow;

use foldhash::HashMap;
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, StrInput};

use self::syntax::Syntax;
use super::node::{Content, Field, Node};
use super::problem::Report;
use super::spelling::quoted;
use crate::chore;

/// Lists and mappings inside one another. A level of rules takes two.
const MAX_DEPTH: usize = 100;
const MAX_EXPANDED_BYTES: usize = 128 << 20;
/// What a node counts for beside its text: about the punctuation and indentation that it needs.
const BYTES_PER_NODE: usize = 4;

#[derive(Debug, thiserror::Error)]
enum Malformed {
    #[error(transparent)]
    Syntax(Syntax),
    #[error("{} is a YAML tag; put a value that starts with `!` in quotes", quoted(.0))]
    Tag(String),
    #[error("a key must be plain text; if this is a template, render it first")]
    ComplexKey,
    #[error("{} is already set on line {}; remove one, or start a new rule (`- `) or document (`---`)", quoted(.0), .1)]
    DuplicateKey(String, u32),
    #[error("`<<` merges mappings only; give it an alias of one, or a list of such aliases")]
    Merge,
    #[error("this alias is inside its own anchor; rules cannot be recursive")]
    Recursive,
    #[error("lists and mappings are nested more than {MAX_DEPTH} deep; flatten the rules")]
    TooDeep,
    #[error("with its aliases written out, the file is larger than {} MiB; use fewer", MAX_EXPANDED_BYTES >> 20)]
    TooLarge,
}

/// The documents that are not empty. `None` if the text cannot be read to its end.
pub fn parse<'a>(text: &'a str, report: &mut Report) -> Option<Vec<Node<'a>>> {
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { text, parser, report, anchors: HashMap::default(), line: 1, expanded: 0, deepest: 0 };
    reader.documents().map_err(|malformed| reader.report.error(reader.line, malformed)).ok()
}

struct Reader<'a, 'r> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    report: &'r mut Report,
    anchors: HashMap<usize, Anchored<'a>>,
    line: u32,
    /// The size so far, were every alias written out.
    expanded: usize,
    /// The greatest depth reached inside the node being read.
    deepest: usize,
}

#[derive(Clone)]
struct Anchored<'a> {
    node: Node<'a>,
    size: usize,
    height: usize,
}

impl<'a> Reader<'a, '_> {
    fn documents(&mut self) -> Result<Vec<Node<'a>>, Malformed> {
        let mut documents = Vec::new();
        while let Some(event) = self.next_event()? {
            if event.is_node() {
                documents.push(self.node(event, 0)?);
            }
        }
        documents.retain(|document| !matches!(document.content, Content::Null { .. }));
        Ok(documents)
    }

    fn next_event(&mut self) -> Result<Option<Event<'a>>, Malformed> {
        let (line, event) = match self.parser.next() {
            None => return Ok(None),
            Some(Ok((event, span))) => (span.start.line(), Ok(Some(event))),
            Some(Err(error)) if *error.kind() == ErrorKind::RecursionLimitExceeded => return Err(Malformed::TooDeep),
            Some(Err(error)) => {
                let (line, cause) = syntax::diagnose(&error, self.text);
                (line, Err(Malformed::Syntax(cause)))
            }
        };
        self.line = line.try_into().unwrap_or(u32::MAX);
        event
    }

    /// The next item of the open collection, or `None` at its end.
    fn item(&mut self, depth: usize) -> Result<Option<Node<'a>>, Malformed> {
        self.next_event()?.filter(Event::is_node).map(|event| self.node(event, depth)).transpose()
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Node<'a>, Malformed> {
        if let Some(anchor) = event.alias_id() {
            let Anchored { node, size, height } = self.anchors.get(&anchor).ok_or(Malformed::Recursive)?.clone();
            self.grow(size, depth + height)?;
            return Ok(node);
        }
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            self.report.error(self.line, Malformed::Tag(tag.original()));
        }
        let (line, anchor, size_before) = (self.line, event.anchor_id(), self.expanded);
        let deepest_before = std::mem::take(&mut self.deepest);
        self.grow(BYTES_PER_NODE + event.scalar().map_or(0, |(text, _)| text.len()), depth)?;
        let content = match event {
            Event::Scalar { value, style, tag, .. } => {
                scalar(value, style, tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str")))
            }
            Event::SequenceStart { .. } => Content::List(self.items(depth + 1)?.into()),
            _ => Content::Map(self.fields(depth + 1)?.into()),
        };
        let node = Node { line, content };
        if let Some(anchor) = anchor {
            let (size, height) = (self.expanded - size_before, self.deepest - depth);
            self.anchors.insert(anchor, Anchored { node: node.clone(), size, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn grow(&mut self, size: usize, depth: usize) -> Result<(), Malformed> {
        self.expanded += size;
        self.deepest = self.deepest.max(depth);
        match (depth > MAX_DEPTH, self.expanded > MAX_EXPANDED_BYTES) {
            (true, _) => Err(Malformed::TooDeep),
            (_, true) => Err(Malformed::TooLarge),
            _ => Ok(()),
        }
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node<'a>>, Malformed> {
        let mut items = Vec::new();
        while let Some(item) = self.item(depth)? {
            chore::give_way();
            items.push(item);
        }
        Ok(items)
    }

    fn fields(&mut self, depth: usize) -> Result<Vec<Field<'a>>, Malformed> {
        let (mut fields, mut merged) = (Vec::new(), Vec::new());
        while let Some(Node { line, content }) = self.item(depth)? {
            let Some(value) = self.item(depth)? else { break };
            match content {
                Content::Plain(key) if key == "<<" => self.merge(line, &value, &mut merged),
                Content::Plain(key) | Content::Quoted(key) => fields.push(Field { key, line, value }),
                _ => self.report.error(line, Malformed::ComplexKey),
            }
        }
        // The sorts are stable, so of equal keys the first written stays, and a merged one gives way.
        fields.sort_by(|a, b| a.key.cmp(&b.key));
        for pair in fields.windows(2).filter(|pair| pair[0].key == pair[1].key) {
            self.report.error(pair[1].line, Malformed::DuplicateKey(pair[1].key.to_string(), pair[0].line));
        }
        fields.append(&mut merged);
        fields.sort_by(|a, b| a.key.cmp(&b.key));
        fields.dedup_by(|later, earlier| later.key == earlier.key);
        Ok(fields)
    }

    fn merge(&mut self, line: u32, value: &Node<'a>, merged: &mut Vec<Field<'a>>) {
        match &value.content {
            Content::Map(fields) => merged.extend_from_slice(fields),
            Content::List(items) => items.iter().for_each(|item| self.merge(line, item, merged)),
            _ => self.report.error(line, Malformed::Merge),
        }
    }
}

fn scalar(text: Cow<'_, str>, style: ScalarStyle, is_tagged_text: bool) -> Content<'_> {
    match style {
        ScalarStyle::Plain { implicit, .. } if !is_tagged_text => match &*text {
            "" | "~" | "null" | "Null" | "NULL" => Content::Null { is_blank: implicit },
            _ => Content::Plain(text),
        },
        _ => Content::Quoted(text),
    }
}
