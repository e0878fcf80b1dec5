//! Builds XML elements and writes them as a document.

use jobtile_core::fields;
use jobtile_core::job::Template;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::job::jsdl::tree::Space;

/// A tag is an element that is to be written. Its text is left out if it has children.
#[derive(Clone, Default)]
pub struct Tag {
    /// The name includes the namespace's prefix.
    pub name: String,
    /// The name and value of each attribute.
    pub attributes: Vec<(String, String)>,
    /// The content of an element that has no children.
    pub text: Template,
    /// The elements inside it.
    pub children: Vec<Tag>,
}

/// XML cannot hold most control characters, and reads a carriage return as a line feed.
fn is_illegal(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{fffe}' | '\u{ffff}')
}

fn legal(text: &str) -> String {
    text.replace(is_illegal, " ")
}

/// Tells whether a name can be that of a `FileSystem` element.
pub fn is_xml_name(name: &str) -> bool {
    fields::is_variable(&name.replace(['-', '.'], "0"))
}

impl Tag {
    /// Makes an element with nothing in it.
    pub fn empty(name: &str) -> Self {
        Self::text(name, "")
    }

    /// Makes an element that holds literal text.
    pub fn text(name: &str, text: impl ToString) -> Self {
        Self::template(name, Template::literal(&text.to_string()))
    }

    /// Makes an element whose text may have placeholders.
    pub fn template(name: &str, text: Template) -> Self {
        Self {
            name: name.into(),
            text,
            ..Self::default()
        }
    }

    /// Makes an element that holds `children`.
    pub fn parent(name: &str, children: Vec<Self>) -> Self {
        Self {
            name: name.into(),
            children,
            ..Self::default()
        }
    }

    /// Makes an element that holds `children`, or returns `None` if there are none.
    pub fn around(name: &str, children: Vec<Self>) -> Option<Self> {
        if children.is_empty() {
            None
        } else {
            Some(Self::parent(name, children))
        }
    }

    /// Adds an attribute.
    pub fn with(mut self, attribute: &str, value: impl ToString) -> Self {
        self.attributes.push((attribute.into(), value.to_string()));
        self
    }

    /// Splits a path into the file system that it starts at, if any, and an element with the rest.
    pub fn below(name: &str, written: &str) -> (Option<String>, Self) {
        let mut file_system = None;
        let mut path = written;
        if let Some(after_opening) = written.strip_prefix("{{filesystem.")
            && let Some((start, rest)) = after_opening.split_once("}}")
            && is_xml_name(start)
            && (rest.is_empty() || rest.starts_with('/'))
        {
            file_system = Some(start.into());
            path = rest.trim_start_matches('/');
        }
        (
            file_system,
            Self::template(name, path.parse().unwrap_or_default()),
        )
    }

    /// Makes an element for a path, whose file system goes into the attribute `filesystemName`.
    pub fn path(name: &str, written: &str) -> Self {
        match Self::below(name, written) {
            (Some(file_system), tag) => tag.with("filesystemName", file_system),
            (None, tag) => tag,
        }
    }

    fn uses(&self, prefix: &str) -> bool {
        self.name.split(':').next() == Some(prefix)
            || self.children.iter().any(|child| child.uses(prefix))
    }

    fn write(&self, out: &mut quick_xml::Writer<Vec<u8>>) -> std::io::Result<()> {
        let mut element = out.create_element(&self.name);
        for (name, value) in &self.attributes {
            element = element.with_attribute((name.as_str(), legal(value).as_str()));
        }
        let text = legal(&self.text.shown());
        if !self.children.is_empty() {
            element.write_inner_content(|out| {
                for child in &self.children {
                    child.write(out)?;
                }
                Ok(())
            })?;
        } else if text.is_empty() {
            element.write_empty()?;
        } else {
            let escaped = quick_xml::escape::partial_escape(&text);
            element.write_text_content(BytesText::from_escaped(escaped))?;
        }
        Ok(())
    }

    /// Writes a document with this element as its root, which declares the namespaces in use.
    pub fn document(&self) -> String {
        let mut root = self.clone();
        for (_, prefix, uri) in Space::ALL {
            if self.uses(prefix) {
                root = root.with(&format!("xmlns:{prefix}"), uri);
            }
        }
        let mut out = quick_xml::Writer::new_with_indent(Vec::new(), ' ', 2);
        // Writing to memory cannot fail.
        let _ = out.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)));
        let _ = root.write(&mut out);
        String::from_utf8_lossy(&out.into_inner()).into_owned() + "\n"
    }
}
