//! JSDL 1.0 with its POSIX, HPC Profile and SPMD applications and its parameter sweeps.

mod application;
mod range_value;
mod read;
mod resources;
mod schema;
mod staging;
mod sweep;
mod tree;
pub mod write;
mod write_sweep;
mod xpath;

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::{Draft, Requirement, Status};

use self::read::Reader;
use self::schema::Liberties;
use self::sweep::Sweeps;
use self::tree::{Element, Space};
use super::Options;
use crate::xml;

pub struct Document {
    definitions: Vec<(Element, Sweeps)>,
    /// The other tools' elements around the definitions.
    wrapping: Vec<Requirement>,
    options: Options,
}

/// Takes the definitions out of whatever they are wrapped in.
fn unwrap(mut element: Element, definitions: &mut Vec<Element>, wrapping: &mut Vec<Requirement>) {
    if element.space == Space::Core && element.name == "JobDefinition" {
        return definitions.push(element);
    }
    let (known, listed) = (definitions.len(), wrapping.len());
    std::mem::take(&mut element.children)
        .into_iter()
        .for_each(|child| unwrap(child, definitions, wrapping));
    if definitions.len() == known {
        wrapping.truncate(listed);
        wrapping.push(Reader::requirement(
            &element,
            Status::Unknown,
            "an extension outside <JobDefinition>",
        ));
    }
}

impl Document {
    pub fn read(
        source: &Arc<Source>,
        options: Options,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Diagnostic> {
        let parsed = xml::parse(source)?;
        let mut root = Element::of(source, parsed.root_element());
        let children = std::mem::take(&mut root.children);
        let (bare_root, root) = (root.clone(), Element { children, ..root });
        let (mut found, mut wrapping) = (Vec::new(), Vec::new());
        unwrap(root, &mut found, &mut wrapping);
        let (name, core) = (&bare_root.name, Space::Core.uri());
        let liberties = &mut Liberties {
            is_strict: options.is_strict,
            diagnostics,
        };
        if found.is_empty() {
            let place = if bare_root.uri.is_empty() {
                "no namespace".into()
            } else {
                format!("the namespace {}", bare_root.uri)
            };
            let error = Diagnostic::error(format!(
                "this XML is not a job: its root is <{name}>, in {place}"
            ));
            return Err(error
                .at([bare_root.span])
                .hint(format!("a JSDL job is a <JobDefinition> in {core}")));
        } else if found[0].id != bare_root.id {
            let cause = format!(
                "the root is <{name}>, with {} inside",
                jobtile_core::words::count(found.len() as u64, "JobDefinition")
            );
            liberties.take(&bare_root, cause, "a JSDL document is one <JobDefinition>");
        }
        let each = found.into_iter().map(|mut definition| {
            if *definition.uri != *core {
                liberties.take(
                    &definition,
                    format!("the namespace is {}", definition.uri),
                    format!("that of JSDL 1.0 is {core}"),
                );
            }
            liberties.mend(&mut definition);
            let node = parsed
                .get_node(definition.id)
                .unwrap_or(parsed.root_element());
            let sweeps = Sweeps::read(&mut definition, node, liberties);
            (definition, sweeps)
        });
        Ok(Self {
            definitions: each.collect(),
            wrapping,
            options,
        })
    }

    pub fn jobs(&self) -> u32 {
        self.definitions
            .iter()
            .map(|(_, sweeps)| sweeps.jobs())
            .fold(0, u32::saturating_add)
    }

    /// `index` counts from 1.
    pub fn draft(&self, mut index: u32, diagnostics: &mut Diagnostics) -> Option<Draft> {
        let (definition, sweeps) = self.definitions.iter().find(|(_, sweeps)| {
            let is_here = index <= sweeps.jobs();
            index -= if is_here { 0 } else { sweeps.jobs() };
            is_here
        })?;
        let mut liberties = Liberties {
            is_strict: self.options.is_strict,
            diagnostics,
        };
        let (filled, filling) = sweeps.fill(definition, index, &mut liberties);
        let draft = Draft {
            remarks: self.wrapping.clone(),
            ..Draft::default()
        };
        let (elements, file_systems, each_host) = Default::default();
        Some(
            Reader {
                cpu_means: self.options.cpu_means,
                liberties,
                draft,
                elements,
                filling,
                file_systems,
                each_host,
            }
            .read(&filled),
        )
    }
}
