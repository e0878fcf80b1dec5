//! What a sweep's `Match` picks: nodes, or with `substring` a part of their text.

use std::cmp::Ordering;
use std::ops::Range;

use roxmltree::NodeId;
use xpath_eval::{
    EvaluationContext, ExpandedName, Expr, FilterExpr, NodeKind, PathExpr, PrimaryExpr, Value,
};

use crate::xml;

/// The parser recurses, and each step of a path may visit the whole document.
const MOST_CHARACTERS: usize = 1000;
const MOST_BRACKETS: usize = 16;

/// An element's text, or an attribute's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub element: NodeId,
    pub attribute: Option<String>,
    /// In bytes. Absent for the whole.
    pub part: Option<Range<usize>>,
    /// What stands there.
    pub original: String,
}

/// A node of a document whose root element is `top`, whatever that is wrapped in.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Node<'a> {
    own: roxmltree::Node<'a, 'a>,
    attribute: Option<usize>,
    top: roxmltree::Node<'a, 'a>,
}

impl<'a> Node<'a> {
    fn as_attribute(self) -> Option<roxmltree::Attribute<'a, 'a>> {
        self.own.attributes().nth(self.attribute?)
    }

    fn at(self, own: roxmltree::Node<'a, 'a>) -> Self {
        Self {
            own,
            attribute: None,
            top: self.top,
        }
    }
}

impl<'a> xpath_eval::Node<'a> for Node<'a> {
    fn kind(self) -> NodeKind {
        match self.own.node_type() {
            _ if self.attribute.is_some() => NodeKind::Attribute,
            roxmltree::NodeType::Root => NodeKind::Root,
            roxmltree::NodeType::Element => NodeKind::Element,
            roxmltree::NodeType::PI => NodeKind::ProcessingInstruction,
            roxmltree::NodeType::Comment => NodeKind::Comment,
            roxmltree::NodeType::Text => NodeKind::Text,
        }
    }

    fn parent(self) -> Option<Self> {
        match self.attribute {
            Some(_) => Some(self.at(self.own)),
            None if self.own == self.top => Some(self.at(self.own.document().root())),
            None => self.own.parent().map(|parent| self.at(parent)),
        }
    }

    fn children(self) -> impl Iterator<Item = Self> + 'a {
        let below = self
            .own
            .children()
            .filter(move |_| self.attribute.is_none() && !self.own.is_root());
        self.own
            .is_root()
            .then_some(self.top)
            .into_iter()
            .chain(below)
            .map(move |child| self.at(child))
    }

    fn attributes(self) -> impl Iterator<Item = Self> + 'a {
        let count = if self.attribute.is_none() {
            self.own.attributes().len()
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
        let tag = self.own.tag_name();
        let (uri, name) = self
            .as_attribute()
            .map_or((tag.namespace(), tag.name()), |own| {
                (own.namespace(), own.name())
            });
        self.own.is_element().then(|| ExpandedName {
            namespace_uri: uri.map(String::from),
            local_name: name.into(),
        })
    }

    fn string_value(self) -> String {
        let texts = || {
            self.own
                .descendants()
                .filter(|node| node.is_text())
                .filter_map(|node| node.text())
                .collect()
        };
        self.as_attribute()
            .map_or_else(texts, |attribute| attribute.value().into())
    }

    fn document_order(self, other: Self) -> Ordering {
        (self.own.id().get(), self.attribute).cmp(&(other.own.id().get(), other.attribute))
    }
}

fn part(text: &str, start: f64, length: Option<f64>) -> Result<Range<usize>, String> {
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

/// `uri_of` gives a prefix's namespace. The error completes "the sweep cannot be expanded, since".
pub fn places<'a>(
    top: roxmltree::Node<'a, 'a>,
    path: &str,
    uri_of: &dyn Fn(&str) -> Option<String>,
) -> Result<Vec<Place>, String> {
    if path.len() > MOST_CHARACTERS || path.matches(['(', '[']).count() > MOST_BRACKETS {
        return Err(format!(
            "its XPath has over {MOST_CHARACTERS} characters or {MOST_BRACKETS} brackets"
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
        own: top.document().root(),
        attribute: None,
        top,
    });
    context.namespaces = Some(uri_of);
    let evaluate = |expression| {
        xpath_eval::evaluate(expression, &context)
            .map_err(|error| format!("its XPath fails: {error}"))
    };
    let numbers: Vec<f64> = numbers
        .iter()
        .map(|number| Ok(evaluate(number)?.to_number().round()))
        .collect::<Result<_, String>>()?;
    let nodes = match evaluate(path)? {
        Value::NodeSet(nodes) if !nodes.is_empty() => nodes,
        _ => return Err(
            "its XPath matches nothing in the job; a name needs a prefix from a <NamespaceBinding>"
                .into(),
        ),
    };
    let place = |node: Node<'_>| {
        let element = node
            .own
            .ancestors()
            .find(roxmltree::Node::is_element)
            .unwrap_or(top);
        let text = node
            .as_attribute()
            .map_or_else(|| xml::text(element), |attribute| attribute.value().into());
        let part = numbers
            .first()
            .map(|start| part(&text, *start, numbers.get(1).copied()))
            .transpose()?;
        let original = part
            .clone()
            .map_or(text.as_str(), |part| &text[part])
            .into();
        Ok(Place {
            element: element.id(),
            attribute: node.as_attribute().map(|own| own.name().into()),
            part,
            original,
        })
    };
    nodes.into_iter().map(place).collect()
}
