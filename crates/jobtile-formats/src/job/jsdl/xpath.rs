//! Evaluates the XPath in a sweep's `Match`, which selects nodes, or with `substring` a part of
//! their text.

use std::cmp::Ordering;
use std::ops::Range;

use roxmltree::NodeId;
use xpath_eval::{
    EvaluationContext, ExpandedName, Expr, FilterExpr, NodeKind, PathExpr, PrimaryExpr, Value,
};

use crate::syntax::xml;

/// A path's size is limited because the parser recurses, and each step may visit the whole
/// document.
const MAX_CHARACTERS: usize = 1000;
const MAX_BRACKETS: usize = 16;

/// A place is the text of an element or of an attribute, or a part of that text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The element's node in the parsed document.
    pub element: NodeId,
    /// The attribute's name, or `None` for the element's own text.
    pub attribute: Option<String>,
    /// The selected part in bytes, or `None` for the whole text.
    pub part: Option<Range<usize>>,
    /// The text that stands there in the document.
    pub original: String,
}

/// XPath sees a document whose root element is `top`, whatever that is wrapped in. This is one node
/// of it: `xml` itself, or the attribute of `xml` at the position `attribute`.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Node<'a> {
    xml: roxmltree::Node<'a, 'a>,
    attribute: Option<usize>,
    top: roxmltree::Node<'a, 'a>,
}

impl<'a> Node<'a> {
    fn as_attribute(self) -> Option<roxmltree::Attribute<'a, 'a>> {
        self.xml.attributes().nth(self.attribute?)
    }

    fn at(self, xml: roxmltree::Node<'a, 'a>) -> Self {
        Self {
            xml,
            attribute: None,
            top: self.top,
        }
    }
}

impl<'a> xpath_eval::Node<'a> for Node<'a> {
    fn kind(self) -> NodeKind {
        if self.attribute.is_some() {
            return NodeKind::Attribute;
        }
        match self.xml.node_type() {
            roxmltree::NodeType::Root => NodeKind::Root,
            roxmltree::NodeType::Element => NodeKind::Element,
            roxmltree::NodeType::PI => NodeKind::ProcessingInstruction,
            roxmltree::NodeType::Comment => NodeKind::Comment,
            roxmltree::NodeType::Text => NodeKind::Text,
        }
    }

    fn parent(self) -> Option<Self> {
        match self.attribute {
            Some(_) => Some(self.at(self.xml)),
            None if self.xml == self.top => Some(self.at(self.xml.document().root())),
            None => self.xml.parent().map(|parent| self.at(parent)),
        }
    }

    fn children(self) -> impl Iterator<Item = Self> + 'a {
        let first = if self.xml.is_root() {
            Some(self.top)
        } else if self.attribute.is_none() {
            self.xml.first_child()
        } else {
            None
        };
        // The root's only child is `top`, so the siblings of `top` are hidden.
        let next = move |child: &roxmltree::Node<'a, 'a>| {
            if self.xml.is_root() {
                None
            } else {
                child.next_sibling()
            }
        };
        std::iter::successors(first, next).map(move |child| self.at(child))
    }

    fn attributes(self) -> impl Iterator<Item = Self> + 'a {
        let count = if self.attribute.is_none() {
            self.xml.attributes().len()
        } else {
            0
        };
        (0..count).map(move |position| Self {
            attribute: Some(position),
            ..self
        })
    }

    fn namespaces(self) -> impl Iterator<Item = Self> + 'a {
        std::iter::empty()
    }

    fn expanded_name(self) -> Option<ExpandedName> {
        if !self.xml.is_element() {
            return None;
        }
        let tag = self.xml.tag_name();
        let (uri, name) = match self.as_attribute() {
            Some(attribute) => (attribute.namespace(), attribute.name()),
            None => (tag.namespace(), tag.name()),
        };
        Some(ExpandedName {
            namespace_uri: uri.map(String::from),
            local_name: name.into(),
        })
    }

    fn string_value(self) -> String {
        if let Some(attribute) = self.as_attribute() {
            return attribute.value().into();
        }
        self.xml
            .descendants()
            .filter(|node| node.is_text())
            .filter_map(|node| node.text())
            .collect()
    }

    fn document_order(self, other: Self) -> Ordering {
        (self.xml.id().get(), self.attribute).cmp(&(other.xml.id().get(), other.attribute))
    }
}

/// Returns the bytes that XPath's `substring` selects. It counts characters, from 1.
fn substring_range(text: &str, start: f64, length: Option<f64>) -> Result<Range<usize>, String> {
    let offsets: Vec<usize> = text
        .char_indices()
        .map(|(at, _)| at)
        .chain([text.len()])
        .collect();
    let end = length.map_or(offsets.len() as f64, |length| start + length);
    if start.is_nan() || end.is_nan() {
        return Err("the start or the length of its substring is not a number".into());
    }
    if start < 1.0 || end < start || end > offsets.len() as f64 {
        return Err(format!(
            "its substring does not lie within the text, which has {} characters",
            offsets.len() - 1
        ));
    }
    Ok(offsets[start as usize - 1]..offsets[end as usize - 1])
}

/// Returns the places that `path` selects in the job definition `top`. `uri_of` gives the namespace
/// of a prefix. An error completes the sentence "the sweep cannot be expanded, since".
pub fn places<'a>(
    top: roxmltree::Node<'a, 'a>,
    path: &str,
    uri_of: &dyn Fn(&str) -> Option<String>,
) -> Result<Vec<Place>, String> {
    if path.len() > MAX_CHARACTERS || path.matches(['(', '[']).count() > MAX_BRACKETS {
        return Err(format!(
            "its XPath has over {MAX_CHARACTERS} characters or {MAX_BRACKETS} brackets"
        ));
    }
    let whole = xpath_eval::parse(path).map_err(|error| format!("it is no XPath: {error}"))?;
    let (path, numbers) = match &whole {
        Expr::Path(PathExpr::Filter(FilterExpr {
            primary: PrimaryExpr::Function(call),
            ..
        })) if call.name.local == "substring" && (2..=3).contains(&call.args.len()) => {
            (&call.args[0], &call.args[1..])
        }
        other => (other, &[][..]),
    };
    let mut context = EvaluationContext::new(Node {
        xml: top.document().root(),
        attribute: None,
        top,
    });
    context.namespaces = Some(uri_of);
    let evaluate = |expression| {
        xpath_eval::evaluate(expression, &context)
            .map_err(|error| format!("its XPath fails: {error}"))
    };
    let mut bounds = Vec::new();
    for number in numbers {
        bounds.push(evaluate(number)?.to_number().round());
    }
    let nodes = match evaluate(path)? {
        Value::NodeSet(nodes) if !nodes.is_empty() => nodes,
        _ => return Err(
            "its XPath matches nothing in the job; a name needs a prefix from a <NamespaceBinding>"
                .into(),
        ),
    };
    nodes.into_iter().map(|node| place(node, &bounds)).collect()
}

/// `bounds` holds the start and perhaps the length of a substring, or nothing for the whole text.
fn place(node: Node<'_>, bounds: &[f64]) -> Result<Place, String> {
    let element = node
        .xml
        .ancestors()
        .find(roxmltree::Node::is_element)
        .unwrap_or(node.top);
    let attribute = node.as_attribute();
    let text = match attribute {
        Some(attribute) => attribute.value().into(),
        None => xml::text(element),
    };
    let part = match bounds.first() {
        Some(start) => Some(substring_range(&text, *start, bounds.get(1).copied())?),
        None => None,
    };
    let original = match &part {
        Some(part) => text[part.clone()].into(),
        None => text,
    };
    Ok(Place {
        element: element.id(),
        attribute: attribute.map(|attribute| attribute.name().into()),
        part,
        original,
    })
}
