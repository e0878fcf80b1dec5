//! A document as elements that can be mended, and that a sweep can change.

use std::ops::Range;
use std::sync::Arc;

use jobtile_core::diagnostic::{Source, Span};
use jobtile_core::job::{Piece, Template};
use roxmltree::{Node, NodeId};

use crate::xml;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Core,
    Posix,
    Hpc,
    Spmd,
    Sweep,
    Functions,
    FileSweep,
    Jobtile,
    Foreign,
}

impl Space {
    /// With the prefix that is written, and the URI.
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

    /// Drafts and slips of the standard's namespaces are told by their last part.
    fn of(uri: &str) -> Self {
        let is_standard = ["://schemas.ggf.org/jsdl/", "://schemas.ogf.org/jsdl/"]
            .iter()
            .any(|host| uri.contains(host));
        match uri
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default()
        {
            _ if uri == Self::Jobtile.uri() => Self::Jobtile,
            _ if !is_standard => Self::Foreign,
            "jsdl-hpcp" => Self::Hpc,
            "jsdl-sweep" => Self::Sweep,
            last => Self::ALL
                .iter()
                .find(|(_, _, own)| own.rsplit('/').next() == Some(last))
                .map_or(Self::Foreign, |own| own.0),
        }
    }

    pub fn uri(self) -> &'static str {
        Self::ALL.get(self as usize).map_or("", |(_, _, uri)| uri)
    }
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: String,
    pub is_qualified: bool,
    pub value: String,
}

#[derive(Clone, Debug)]
pub struct Element {
    pub id: NodeId,
    pub space: Space,
    pub uri: Arc<str>,
    pub name: String,
    pub attributes: Vec<Attribute>,
    pub text: String,
    /// The parts of the text that a sweep fills, in rising order, each with its placeholder.
    pub holes: Vec<(Range<usize>, String)>,
    pub children: Vec<Element>,
    pub span: Span,
}

impl Element {
    pub fn of(source: &Arc<Source>, node: Node<'_, '_>) -> Self {
        let uri = node.tag_name().namespace().unwrap_or_default();
        let attribute = |own: roxmltree::Attribute<'_, '_>| Attribute {
            name: own.name().into(),
            is_qualified: own.namespace().is_some(),
            value: own.value().into(),
        };
        Self {
            id: node.id(),
            space: Space::of(uri),
            uri: uri.into(),
            name: node.tag_name().name().into(),
            attributes: node.attributes().map(attribute).collect(),
            text: xml::text(node),
            holes: Vec::new(),
            children: xml::elements(node)
                .map(|child| Self::of(source, child))
                .collect(),
            span: xml::span(source, node),
        }
    }

    pub fn is_standard(&self) -> bool {
        !matches!(self.space, Space::Foreign | Space::Jobtile)
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes
            .iter()
            .find(|own| own.name.eq_ignore_ascii_case(name))
            .map(|own| own.value.as_str())
    }

    pub fn is_set(&self, attribute: &str) -> bool {
        self.attribute(attribute)
            .is_some_and(|value| value.trim() == "1" || value.trim().eq_ignore_ascii_case("true"))
    }

    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children
            .iter()
            .filter(move |child| child.is_standard() && child.name == name)
    }

    /// The first child of that name that is not empty.
    pub fn child<'a>(&'a self, name: &'a str) -> Option<&'a Self> {
        self.named(name).find(|child| !child.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.value().is_empty() && self.holes.is_empty() && self.children.iter().all(Self::is_empty)
    }

    pub fn value(&self) -> &str {
        self.text.trim()
    }

    /// The element with this id, here or below. Children are in the order of their ids.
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

    /// Its text and its holes. `live` are the placeholders that count as such in the text too.
    pub fn template(&self, live: &[&str]) -> Template {
        let (mut pieces, mut done) = (Vec::new(), 0);
        let add_text = |pieces: &mut Vec<Piece>, mut rest: &str| {
            while let Some((at, name)) = live
                .iter()
                .filter_map(|name| Some((rest.find(&format!("{{{{{name}}}}}"))?, name)))
                .min()
            {
                pieces.extend([
                    Piece::Text(rest[..at].into()),
                    Piece::Placeholder((*name).into()),
                ]);
                rest = &rest[at + name.len() + 4..];
            }
            pieces.push(Piece::Text(rest.into()));
        };
        for (range, name) in &self.holes {
            add_text(&mut pieces, &self.text[done..range.start]);
            pieces.push(Piece::Placeholder(name.clone()));
            done = range.end;
        }
        add_text(&mut pieces, &self.text[done..]);
        Template(pieces)
    }
}
