//! Reads and writes JSDL 1.0, with its POSIX, HPC Profile and SPMD applications and its parameter
//! sweeps.

mod application;
mod range_value;
mod read;
mod resources;
mod schema;
mod staging;
mod sweep;
mod sweep_fill;
mod tree;
pub mod write;
mod xpath;

use std::collections::HashSet;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::{Draft, Requirement, Support};

use self::read::Reader;
use self::schema::Liberties;
use self::sweep::Sweeps;
use self::tree::{Element, Space};
use super::Options;
use crate::syntax::xml;

/// A document holds the job definitions of one JSDL file, each with its sweeps.
pub struct Document {
    definitions: Vec<(Element, Sweeps)>,
    /// These remarks name the elements of other tools that stand around the definitions.
    wrapping: Vec<Requirement>,
    options: Options,
}

/// Collects the job definitions at or below `element`. Each outermost element that holds no
/// definition gets a remark in `wrapping`.
fn collect_definitions(
    mut element: Element,
    definitions: &mut Vec<Element>,
    wrapping: &mut Vec<Requirement>,
) {
    if element.space == Space::Core && element.name == "JobDefinition" {
        definitions.push(element);
        return;
    }
    let definitions_before = definitions.len();
    let remarks_before = wrapping.len();
    for child in std::mem::take(&mut element.children) {
        collect_definitions(child, definitions, wrapping);
    }
    if definitions.len() == definitions_before {
        wrapping.truncate(remarks_before);
        wrapping
            .push(element.requirement(Support::Unknown, "an extension outside <JobDefinition>"));
    }
}

impl Document {
    /// Parses a JSDL file, and mends what strays from the standard.
    pub fn read(
        source: &Arc<Source>,
        options: Options,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Diagnostic> {
        let parsed = xml::parse(source)?;
        let mut root = Element::of(source, parsed.root_element());
        let children = std::mem::take(&mut root.children);
        let bare_root = root.clone();
        root.children = children;
        let mut found = Vec::new();
        let mut wrapping = Vec::new();
        collect_definitions(root, &mut found, &mut wrapping);
        let name = &bare_root.name;
        let core = Space::Core.uri();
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
        }
        if found[0].id != bare_root.id {
            let message = format!(
                "the root is <{name}>, with {} inside",
                jobtile_core::words::count(found.len() as u64, "JobDefinition")
            );
            liberties.take(
                &bare_root,
                message,
                "a JSDL document is one <JobDefinition>",
            );
        }
        let mut definitions = Vec::new();
        for mut definition in found {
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
            definitions.push((definition, sweeps));
        }
        Ok(Self {
            definitions,
            wrapping,
            options,
        })
    }

    /// Counts the separate jobs that the document stands for.
    pub fn jobs(&self) -> u32 {
        self.definitions
            .iter()
            .map(|(_, sweeps)| sweeps.jobs())
            .fold(0, u32::saturating_add)
    }

    /// Makes the draft of one job. `index` counts from 1.
    pub fn draft(&self, mut index: u32, diagnostics: &mut Diagnostics) -> Option<Draft> {
        for (definition, sweeps) in &self.definitions {
            if index > sweeps.jobs() {
                index -= sweeps.jobs();
                continue;
            }
            let mut liberties = Liberties {
                is_strict: self.options.is_strict,
                diagnostics,
            };
            let (filled, filling) = sweeps.fill(definition, index, &mut liberties);
            let reader = Reader {
                cpu_means: self.options.cpu_means,
                liberties,
                draft: Draft {
                    remarks: self.wrapping.clone(),
                    ..Draft::default()
                },
                elements: Vec::new(),
                filling,
                file_systems: HashSet::new(),
                cpus_per_host: None,
            };
            return Some(reader.read(&filled));
        }
        None
    }
}
