//! Checks the lists of job attributes (`-W`) in users' PBS and Torque scripts.

use jobtile_core::diagnostic::{Diagnostic, nearest};

use super::forms::is_among;
use crate::backends::pbs::Pbs;
use crate::directives::parsed_option::ParsedOption;
use crate::directives::reader::Reader;
use crate::directives::rule::Rule;
use crate::directives::values;

/// The attributes that a user may set in both schedulers, in lower case.
const SHARED: &str = "depend group_list interactive stagein stageout umask account_name checkpoint error_path \
    execution_time hold_types job_name join_path keep_files mail_points mail_users output_path priority rerunable \
    shell_path_list user_list variable_list";
const PRO: &str = "block create_resv_from_job cred max_run_subjobs no_stdio_sockets project pwd \
    release_nodes_on_stageout remove_files run_count sandbox tolerate_node_failures";
const TORQUE: &str = "x fault_tolerant job_array_request job_radix node_exclusive";

/// Splits a list into its `NAME=VALUE`. A comma with no `=` after it belongs to a value.
fn split_attributes(list: &str) -> Vec<String> {
    let mut attributes: Vec<String> = Vec::new();
    for item in values::split_outside_quotes(list, ',') {
        match attributes.last_mut() {
            Some(last) if !item.contains('=') => {
                last.push(',');
                last.push_str(item);
            }
            _ => attributes.push(item.trim().into()),
        }
    }
    attributes
}

impl Pbs {
    /// Checks the names and the values in one `-W`.
    pub(super) fn check_attributes(self, reader: &mut Reader<'_>, list: &ParsedOption) {
        let texts = match self {
            Self::Pro => split_attributes(list.text()),
            // Torque takes all after the first `=` for one value.
            Self::Torque => vec![list.text().into()],
        };
        for text in texts {
            let mut attribute = list.item(&text);
            if attribute.values.is_empty() {
                // Torque hands such a text on to Moab.
                if self == Self::Pro {
                    reader.reject(list, "NAME=VALUE, as in umask=022");
                }
                return;
            }
            attribute.name = attribute.name.trim().to_ascii_lowercase();
            let name = attribute.name.as_str();
            if is_among(name, SHARED) || is_among(name, self.pick(PRO, TORQUE)) {
                let value = attribute.text().trim().trim_matches(['"', '\'']);
                self.check_form(reader, &attribute.with_value(value));
                if name == "max_run_subjobs" {
                    reader.once(&attribute);
                }
            } else if reader.is_for_own_cluster() || !is_among(name, self.pick(TORQUE, PRO)) {
                self.report_unknown_attribute(reader, &attribute);
            }
        }
    }

    fn report_unknown_attribute(self, reader: &mut Reader<'_>, attribute: &ParsedOption) {
        let known = SHARED.split(' ').chain(self.pick(PRO, TORQUE).split(' '));
        let hint = match nearest(&attribute.name, known) {
            Some(similar) => format!("did you mean `{similar}`?"),
            None => "remove it, unless a newer version adds it".into(),
        };
        let warning = Diagnostic::warning(format!(
            "`{}` is no attribute that {} is known to have",
            attribute.label,
            reader.scheduler.title()
        ));
        reader
            .findings
            .add(Rule::UnknownOption, &attribute.span, warning.hint(hint));
    }
}
