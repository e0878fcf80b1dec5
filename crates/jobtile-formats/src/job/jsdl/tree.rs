//! Holds a JSDL document as a tree of elements, which can be mended and which a sweep can change.

use std::ops::Range;
use std::sync::Arc;

use jobtile_core::diagnostic::{Source, Span};
use jobtile_core::job::{Piece, Template};
use jobtile_core::job::{Requirement, Support};
use jobtile_core::value::Item;
use roxmltree::{Node, NodeId};

use crate::syntax::xml;

/// The XML namespace of an element. `Foreign` stands for any that jobtile does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// JSDL 1.0 itself.
    Core,
    /// The POSIX application.
    Posix,
    /// The HPC Profile application.
    Hpc,
    /// The SPMD application.
    Spmd,
    /// The parameter sweep extension.
    Sweep,
    /// The functions of a sweep, such as `LoopInteger`.
    Functions,
    /// The sweep over tokens in files.
    FileSweep,
    /// The extension that holds jobtile's own keys.
    Jobtile,
    /// Any namespace that jobtile does not know.
    Foreign,
}

impl Space {
    /// This lists each known namespace with the prefix that jobtile writes for it, and its URI.
    pub const ALL: [(Self, &str, &str); 8] = [
        (
            Self::Core,
            "jsdl",
            "http://schemas.ggf.org/jsdl/2005/11/jsdl",
        ),
        (
            Self::Posix,
            "posix",
            "http://schemas.ggf.org/jsdl/2005/11/jsdl-posix",
        ),
        (
            Self::Hpc,
            "hpcpa",
            "http://schemas.ggf.org/jsdl/2006/07/jsdl-hpcpa",
        ),
        (
            Self::Spmd,
            "spmd",
            "http://schemas.ogf.org/jsdl/2007/02/jsdl-spmd",
        ),
        (
            Self::Sweep,
            "sweep",
            "http://schemas.ogf.org/jsdl/2009/03/sweep",
        ),
        (
            Self::Functions,
            "function",
            "http://schemas.ogf.org/jsdl/2009/03/sweep/functions",
        ),
        (
            Self::FileSweep,
            "file",
            "http://schemas.ogf.org/jsdl/2009/03/file-sweep",
        ),
        (Self::Jobtile, "jobtile", "urn:jobtile:job:1"),
    ];

    /// Recognises a namespace. Drafts and misspellings of the standard's URIs are recognised by
    /// their last segment.
    fn of(uri: &str) -> Self {
        if uri == Self::Jobtile.uri() {
            return Self::Jobtile;
        }
        if !uri.contains("://schemas.ggf.org/jsdl/") && !uri.contains("://schemas.ogf.org/jsdl/") {
            return Self::Foreign;
        }
        match last_segment(uri.trim_end_matches('/')) {
            "jsdl-hpcp" => Self::Hpc,
            "jsdl-sweep" => Self::Sweep,
            segment => {
                for (space, _, known) in Self::ALL {
                    if last_segment(known) == segment {
                        return space;
                    }
                }
                Self::Foreign
            }
        }
    }

    /// Returns the namespace's URI, which is empty for `Foreign`.
    pub fn uri(self) -> &'static str {
        for (space, _, uri) in Self::ALL {
            if space == self {
                return uri;
            }
        }
        ""
    }
}

/// An attribute of an element is qualified if its name has a namespace.
#[derive(Clone, Debug)]
pub struct Attribute {
    /// The name, without its prefix.
    pub name: String,
    /// Whether the name has a namespace.
    pub is_qualified: bool,
    /// The value, with its entities resolved.
    pub value: String,
}

/// An element owns its text and its children. `id` is its node in the parsed document.
#[derive(Clone, Debug)]
pub struct Element {
    /// The element's node in the parsed document.
    pub id: NodeId,
    /// Which of the known namespaces the element is in.
    pub space: Space,
    /// The namespace as it was written, which is empty if there is none.
    pub uri: Arc<str>,
    /// The name, without its prefix.
    pub name: String,
    /// The attributes, in the document's order.
    pub attributes: Vec<Attribute>,
    /// The text that stands directly in the element.
    pub text: String,
    /// The parts of the text that a sweep fills, in rising order, each with its
    /// placeholder.
    pub holes: Vec<(Range<usize>, String)>,
    /// The elements inside it, in the document's order.
    pub children: Vec<Element>,
    /// Where the element is written.
    pub span: Span,
}

impl Element {
    /// Makes a requirement that points at this element.
    pub fn requirement(&self, support: Support, note: impl Into<String>) -> Requirement {
        Requirement::new(&self.name, support, note, Some(self.span.clone()))
    }

    /// Gives a value the span of this element.
    pub fn item(&self, value: impl Into<Item>) -> Item {
        Item::at(value, self.span.clone())
    }

    /// Copies a parsed element, with everything below it.
    pub fn of(source: &Arc<Source>, node: Node<'_, '_>) -> Self {
        let uri = node.tag_name().namespace().unwrap_or_default();
        let mut attributes = Vec::new();
        for attribute in node.attributes() {
            attributes.push(Attribute {
                name: attribute.name().into(),
                is_qualified: attribute.namespace().is_some(),
                value: attribute.value().into(),
            });
        }
        Self {
            id: node.id(),
            space: Space::of(uri),
            uri: uri.into(),
            name: node.tag_name().name().into(),
            attributes,
            text: xml::text(node),
            holes: Vec::new(),
            children: xml::elements(node)
                .map(|child| Self::of(source, child))
                .collect(),
            span: xml::span(source, node),
        }
    }

    /// Tells whether the element is in one of the standard's namespaces.
    pub fn is_standard(&self) -> bool {
        !matches!(self.space, Space::Foreign | Space::Jobtile)
    }

    /// Returns the value of an attribute, whose name may be written in any case.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes
            .iter()
            .find(|attribute| attribute.name.eq_ignore_ascii_case(name))
            .map(|attribute| attribute.value.as_str())
    }

    /// Tells whether a boolean attribute is true.
    pub fn is_set(&self, attribute: &str) -> bool {
        self.attribute(attribute)
            .is_some_and(|value| value.trim() == "1" || value.trim().eq_ignore_ascii_case("true"))
    }

    /// Lists the standard children that have this name.
    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children
            .iter()
            .filter(move |child| child.is_standard() && child.name == name)
    }

    /// Returns the first standard child of this name that is not empty.
    pub fn child<'a>(&'a self, name: &'a str) -> Option<&'a Self> {
        self.named(name).find(|child| !child.is_empty())
    }

    /// Tells whether neither the element nor any below it has text or a placeholder.
    pub fn is_empty(&self) -> bool {
        self.value().is_empty() && self.holes.is_empty() && self.children.iter().all(Self::is_empty)
    }

    /// Returns the element's text without the white space around it.
    pub fn value(&self) -> &str {
        self.text.trim()
    }

    /// Finds the element with this id, here or below. It relies on children being in the order of
    /// their ids.
    pub fn find(&mut self, id: NodeId) -> Option<&mut Self> {
        if self.id == id {
            return Some(self);
        }
        let position = self
            .children
            .partition_point(|child| child.id.get() <= id.get())
            .checked_sub(1)?;
        self.children[position].find(id)
    }

    /// Returns the text as a template, with a placeholder for each hole. The names in `live` are
    /// placeholders also where the text itself has them in double braces.
    pub fn template(&self, live: &[&str]) -> Template {
        let mut pieces = Vec::new();
        let mut done = 0;
        for (range, name) in &self.holes {
            push_text(&mut pieces, &self.text[done..range.start], live);
            pieces.push(Piece::Placeholder(name.clone()));
            done = range.end;
        }
        push_text(&mut pieces, &self.text[done..], live);
        Template(pieces)
    }
}

fn last_segment(uri: &str) -> &str {
    uri.rsplit('/').next().unwrap_or_default()
}

/// Finds the first `{{NAME}}` whose name is among `names`, and returns its offset and its name.
fn first_placeholder<'a>(text: &str, names: &[&'a str]) -> Option<(usize, &'a str)> {
    names
        .iter()
        .filter_map(|name| Some((text.find(&format!("{{{{{name}}}}}"))?, *name)))
        .min()
}

fn push_text(pieces: &mut Vec<Piece>, mut text: &str, live: &[&str]) {
    while let Some((at, name)) = first_placeholder(text, live) {
        pieces.push(Piece::Text(text[..at].into()));
        pieces.push(Piece::Placeholder(name.into()));
        text = &text[at + name.len() + "{{}}".len()..];
    }
    pieces.push(Piece::Text(text.into()));
}
