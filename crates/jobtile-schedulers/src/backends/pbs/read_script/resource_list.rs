//! Splits the `-l` options into resources, and finds which of several with one name counts.

use std::collections::HashMap;

use jobtile_core::diagnostic::Diagnostic;

use super::catalog::in_lower_case;
use crate::backends::pbs::Pbs;
use crate::directives::parsed_option::ParsedOption;
use crate::directives::reader::Reader;
use crate::directives::rule::Rule;
use crate::directives::values;

impl Pbs {
    /// Returns the resources in one `-l`.
    pub(super) fn split_resources(
        self,
        reader: &mut Reader<'_>,
        list: &ParsedOption,
    ) -> Vec<ParsedOption> {
        let text = list.text();
        if self == Self::Torque && text.contains(",procs=") && text.contains("nodes=") {
            reader.reject(list, "`procs` in an -l of its own");
        }
        let mut resources = Vec::new();
        for item in values::split_outside_quotes(text, ',') {
            let resource = list.item(item.trim());
            if resource.name.is_empty() {
                reader.reject(
                    list,
                    "a resource on both sides of each comma, with no space",
                );
            } else if self == Self::Torque && resource.values.is_empty() {
                reader.reject(list, "NAME=VALUE for each resource");
            } else if resource.name == "wd" && resource.values.is_empty() {
                // At NCI this switch starts the job in the folder that it was submitted from.
                reader.header.starts_at_home = false;
                let written = "-l wd".to_owned();
                reader.keep(&ParsedOption {
                    written,
                    ..resource
                });
            } else if resource.text().is_empty() {
                let warning = Diagnostic::warning(format!(
                    "`{}` has no value, so it asks for nothing",
                    resource.name
                ))
                .hint("write NAME=VALUE, or join it to the resource before it with a colon");
                reader
                    .findings
                    .add(Rule::MalformedValue, &resource.span, warning);
            } else {
                resources.push(resource);
            }
        }
        resources
    }

    /// Returns one resource of each name: the first in PBS, and the last in Torque. Neither checks the others' values.
    pub(super) fn resources_that_count(
        self,
        reader: &mut Reader<'_>,
        mut resources: Vec<ParsedOption>,
    ) -> Vec<ParsedOption> {
        if self == Self::Pro {
            // Only the server ignores case, and it keeps the later, so `Walltime` does replace `walltime`.
            let first = first_of_each_name(reader, resources);
            resources = first.into_iter().map(in_lower_case).collect();
        }
        let mut last = HashMap::new();
        for (position, resource) in resources.iter().enumerate() {
            reader.once(resource);
            last.insert(resource.name.clone(), position);
        }
        let mut counting = Vec::new();
        for (position, resource) in resources.into_iter().enumerate() {
            if last[&resource.name] == position {
                counting.push(resource);
            }
        }
        counting
    }
}

fn first_of_each_name(reader: &mut Reader<'_>, resources: Vec<ParsedOption>) -> Vec<ParsedOption> {
    let mut kept: Vec<ParsedOption> = Vec::new();
    let mut positions = HashMap::new();
    for resource in resources {
        let Some(&position) = positions.get(&resource.name) else {
            positions.insert(resource.name.clone(), kept.len());
            kept.push(resource);
            continue;
        };
        let first: &ParsedOption = &kept[position];
        if first.values != resource.values {
            let warning = Diagnostic::warning(format!(
                "`{}` is given twice, and PBS keeps only the first value",
                resource.label
            ))
            .at([first.span.clone()])
            .hint("remove one");
            reader
                .findings
                .add(Rule::RepeatedOption, &resource.span, warning);
        }
    }
    kept
}
