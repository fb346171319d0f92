//! A file's documents as trees that know their lines, with aliases and merge keys resolved.

use std::collections::BTreeMap;
use std::rc::Rc;

use berth_model::limits::MAX_SPEC_FILE_BYTES;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use crate::problems::{Problem, Problems, key_excerpt};
use crate::{lookalikes, surrogates, syntax};

const MAX_DEPTH: usize = 32;
/// What all of a file's aliases may stand for together. Each node counts its text and its own size.
const MAX_ALIASED_BYTES: usize = 16 * MAX_SPEC_FILE_BYTES;

#[derive(Clone)]
pub struct Node {
    pub line: usize,
    pub value: Value,
    /// Size and nesting as if every alias inside were written out.
    bytes: usize,
    height: usize,
}

#[derive(Clone)]
pub enum Value {
    /// Nothing was written.
    Blank,
    /// As typed: the key that it belongs to decides what it means.
    Text {
        text: Rc<str>,
        quoted: bool,
    },
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub line: usize,
    pub node: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        ["null", "Null", "NULL", "~"].iter().any(|word| self.is_bare(word))
    }

    /// The items of a list. Any other node stands for itself.
    pub fn one_or_many(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| &*entry.key == key)
    }

    /// A mapping's value by its key, or a list's item by its index, and the line that it is on.
    pub fn child(&self, key: &str) -> Option<(usize, &Self)> {
        match &self.value {
            Value::List(items) => {
                items.get(key.parse::<usize>().ok()?).map(|item| (item.line, item))
            }
            _ => self.entry(key).map(|entry| (entry.line, &entry.node)),
        }
    }

    fn is_bare(&self, word: &str) -> bool {
        matches!(&self.value, Value::Text { text, quoted: false } if &**text == word)
    }
}

/// Fails with the problem that stops reading. Others are added to `problems`.
pub fn documents(text: &str, problems: &mut Problems) -> Result<Vec<Node>, Problem> {
    // Most YAML readers let a closing bracket line up with its key. This parser wants it indented.
    let masked = surrogates::mask(text).replace("\n]", "\n ]").replace("\n}", "\n }");
    let lines = text.lines().collect();
    let parser = Parser::new_from_str(&masked);
    Builder { lines, parser, anchors: BTreeMap::new(), aliased_bytes: 0, problems }.children(0)
}

struct Builder<'a> {
    lines: Vec<&'a str>,
    parser: Parser<'a, StrInput<'a>>,
    anchors: BTreeMap<usize, Node>,
    aliased_bytes: usize,
    problems: &'a mut Problems,
}

impl Builder<'_> {
    /// The nodes up to the end of the open list, mapping or file.
    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Problem> {
        let mut nodes = Vec::new();
        while let Some(next) = self.parser.next_event() {
            let (event, span) = next.map_err(|error| syntax::explain(&error, &self.lines))?;
            let line = syntax::line_of(&span.start, &self.lines);
            if depth > MAX_DEPTH {
                return Err(Problem::new(line, syntax::TOO_DEEP));
            }
            let (node, anchor, tag) = match event {
                Event::SequenceEnd | Event::MappingEnd => break,
                Event::Alias(anchor) => (self.alias(anchor, line, depth)?, 0, None),
                Event::Scalar(text, style, anchor, tag) => {
                    (self.scalar(&text, style, line, span.end.line())?, anchor, tag)
                }
                Event::SequenceStart(anchor, tag) => (
                    self.collection(line, depth, |_, items| Value::List(items.into()))?,
                    anchor,
                    tag,
                ),
                Event::MappingStart(anchor, tag) => {
                    (self.collection(line, depth, Self::map)?, anchor, tag)
                }
                _ => continue,
            };
            if tag.is_some_and(|tag| !only_names_a_type(&tag)) {
                let message = "YAML tags are not supported: quote a value that starts with !";
                return Err(Problem::new(line, message));
            }
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            nodes.push(node);
        }
        Ok(nodes)
    }

    fn scalar(
        &self,
        text: &str,
        style: ScalarStyle,
        line: usize,
        last_line: usize,
    ) -> Result<Node, Problem> {
        let quoted = style != ScalarStyle::Plain;
        let value = if !quoted && text.is_empty() {
            Value::Blank
        } else {
            if !quoted {
                self.check_unquoted(text, line, last_line)?;
            }
            let text = surrogates::unmask(text, style == ScalarStyle::DoubleQuoted).into();
            Value::Text { text, quoted }
        };
        Ok(Node { line, value, bytes: size_of::<Node>() + text.len(), height: 0 })
    }

    /// Refuses valid YAML that is unlikely to mean what its writer saw.
    fn check_unquoted(&self, text: &str, first: usize, last: usize) -> Result<(), Problem> {
        if let Some(lookalike) = lookalikes::find(text) {
            let message = format!("{lookalike}, or quote the text if you mean it");
            return Err(Problem::new(first, message));
        }
        // A list item that is indented too far continues the text of the one above.
        let continued = self.lines.get(first..last).unwrap_or_default();
        match continued.iter().position(|line| line.trim_start().starts_with("- ")) {
            Some(offset) => Err(Problem::new(first + 1 + offset, syntax::MISALIGNED)),
            None => Ok(()),
        }
    }

    fn collection(
        &mut self,
        line: usize,
        depth: usize,
        build: fn(&mut Self, Vec<Node>) -> Value,
    ) -> Result<Node, Problem> {
        let children = self.children(depth + 1)?;
        let bytes = size_of::<Node>() + children.iter().map(|child| child.bytes).sum::<usize>();
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
        Ok(Node { line, value: build(self, children), bytes, height })
    }

    fn alias(&mut self, anchor: usize, line: usize, depth: usize) -> Result<Node, Problem> {
        let Some(node) = self.anchors.get(&anchor) else {
            return Err(Problem::new(
                line,
                "this alias is inside its own anchor: write the value out",
            ));
        };
        self.aliased_bytes += node.bytes;
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            Err(Problem::new(line, "aliases expand to too much: use fewer, or split the file"))
        } else if depth + node.height > MAX_DEPTH {
            Err(Problem::new(line, syntax::TOO_DEEP))
        } else {
            Ok(Node { line, ..node.clone() })
        }
    }

    fn map(&mut self, keys_and_values: Vec<Node>) -> Value {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut lines = BTreeMap::new();
        for [key, node] in keys_and_values.as_chunks().0 {
            let mut refuse = |message: &str| self.problems.add(Problem::new(key.line, message));
            let Value::Text { text, .. } = &key.value else {
                refuse("expected a key: fill in any {{ template }}, or quote the value");
                continue;
            };
            if let Some(first) = lines.get(text) {
                let key = key_excerpt(text);
                let fix = if key == "name" { ", or put a --- line between specs" } else { "" };
                refuse(&format!("\"{key}\" is already set on line {first}: remove one{fix}"));
                continue;
            }
            lines.insert(text, key.line);
            if !key.is_bare("<<") {
                entries.push(Entry { key: text.clone(), line: key.line, node: node.clone() });
            } else if node.one_or_many().iter().all(|base| matches!(base.value, Value::Map(_))) {
                merged.extend(node.one_or_many().iter().flat_map(Node::entries));
            } else {
                refuse("<< merges mappings: write <<: *anchor or <<: [*first, *second]");
            }
        }
        // A mapping's own keys win over merged ones, and earlier merged ones over later.
        merged.retain(|entry| lines.insert(&entry.key, entry.line).is_none());
        entries.extend(merged.into_iter().cloned());
        Value::Map(entries.into())
    }
}

/// Other tags, such as `!include` or `!!binary`, ask for something that berth would not do.
fn only_names_a_type(tag: &Tag) -> bool {
    tag.is_yaml_core_schema()
        && ["str", "int", "float", "bool", "seq", "map"].contains(&&*tag.suffix)
}
