//! What only the `jobtile` command and the Python module call. None of it is promised to stay.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use jobtile_formats::schema;
use jobtile_runtime::error::{Context, Result};
use jobtile_runtime::hidden_command::HiddenCommand;
use jobtile_runtime::launch::{self, entry, rendezvous, user_script};
use jobtile_runtime::meter::inspect;
use jobtile_runtime::os::{facts, machine, program};
use jobtile_runtime::rank::shim;

use crate::server;
use crate::site::doctor;

pub use crate::run::run;
pub use crate::shell::shell;
pub use crate::site::configuration::named_clusters;
pub use crate::site::doctor::{Bundle, Doctor, DoctorOptions, SUBMITTED_VARIABLE};
pub use crate::skew::recording::command::record;
pub use jobtile_core::value::{Table, Value};
pub use jobtile_runtime::os::program::{OWN_FAILURE, restart_with, use_program};
pub use jobtile_runtime::os::transcript::show as show_commands;

/// Puts text in quotes, as in a job file.
pub fn toml_text(text: &str) -> String {
    Value::Text(text.into()).to_string()
}

/// The JSON Schema of job files.
pub fn job_schema() -> String {
    format!("{:#}\n", schema::job())
}

/// The JSON Schema of cluster files.
pub fn cluster_schema() -> String {
    format!("{:#}\n", schema::cluster())
}

/// Runs the hidden command that `arguments` name, and returns its exit code. It is `None` if they name none.
pub fn run_hidden_command(arguments: &[OsString]) -> Option<i32> {
    program::mark_as_command();
    let command = HiddenCommand::named(arguments.first()?.to_str()?)?;
    // Each command takes a path first, and some take one or more words after it.
    let path = arguments.get(1).map_or(Path::new(""), Path::new);
    let rest = arguments.get(2..).unwrap_or_default();
    let argument = rest
        .first()
        .and_then(|word| word.to_str())
        .unwrap_or_default();
    let result = match command {
        HiddenCommand::Batch => entry::run(path, argument),
        HiddenCommand::Shell => user_script::run(path, rest),
        HiddenCommand::Interactive => crate::shell::enter(path),
        HiddenCommand::Launch => launch::after_setup(path),
        HiddenCommand::Host => launch::on_host(path, argument),
        HiddenCommand::Worker => launch::pack::work(path, rest),
        HiddenCommand::Relay => shim::relay(path, argument),
        HiddenCommand::Rsh => rendezvous::rsh(path, rest),
        HiddenCommand::Serve => server::serve(path),
        HiddenCommand::Probe => doctor::report_mask(),
        HiddenCommand::Inspect => inspect::print_ranks(&path.to_string_lossy()),
        HiddenCommand::Mask => machine::inherited_cpus().and_then(print),
        HiddenCommand::Describe => describe_this_machine(),
    };
    Some(program::exit_code(result))
}

fn describe_this_machine() -> Result<i32> {
    let hardware = machine::hardware(true)?;
    print(serde_json::json!({"topology": hardware.topology, "facts": facts::measured()}))
}

fn print(line: impl std::fmt::Display) -> Result<i32> {
    writeln!(std::io::stdout(), "{line}").context(|| "write".into())?;
    Ok(0)
}
