//! What only the `jobtile` command and the Python module call. None of it is promised to stay.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::schema;

pub use crate::configuration::named_clusters;
pub use crate::doctor::Doctor;
use crate::error::{Context, Error, Result};
use crate::message::Messages;
pub use crate::run::run;
use crate::run::{self, shim, slots};
pub use crate::skew::recording::record;
use crate::store::batch;
pub use crate::system::transcript::show as show_commands;
use crate::system::{files, machine};

/// The exit code for jobtile's own failures, where other codes are the job's.
pub const OWN_FAILURE: i32 = 125;

static IS_THE_COMMAND: OnceLock<()> = OnceLock::new();

static GIVEN_PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Names the `jobtile` command, for a program that is not it.
pub fn use_program(path: PathBuf) {
    GIVEN_PROGRAM.get_or_init(|| path);
}

/// In quotes, as in a job file.
pub fn toml_text(text: &str) -> String {
    jobtile_core::value::Value::Text(text.into()).to_string()
}

pub fn schema(of_cluster: bool) -> String {
    format!(
        "{:#}\n",
        if of_cluster {
            schema::cluster()
        } else {
            schema::job()
        }
    )
}

/// The `jobtile` command, which jobs run as their shim: this program, the one given, or else the one on `PATH`.
pub(crate) fn own_program() -> Result<PathBuf> {
    if IS_THE_COMMAND.get().is_some() {
        return std::env::current_exe().doing(|| "find this program's own file".into());
    }
    let missing = || {
        Error::system(
            Diagnostic::error("the `jobtile` command is not on PATH")
                .hint("jobs need it to start their ranks"),
        )
    };
    GIVEN_PROGRAM
        .get()
        .cloned()
        .or(files::find_program(
            Path::new("jobtile"),
            &files::absolute(".")?,
        ))
        .ok_or_else(missing)
}

pub(crate) fn to_stderr(messages: &Messages) {
    let _ = std::io::stderr().write_all(messages.render(false).as_bytes());
}

/// Plays one of the parts that jobtile starts itself for, and returns its exit code. Nothing if `arguments` name none.
pub fn play_part(arguments: &[OsString]) -> Option<i32> {
    IS_THE_COMMAND.get_or_init(|| ());
    let (part, folder) = (
        arguments.first()?.to_str()?,
        Path::new(
            arguments
                .get(1)
                .map_or(Default::default(), OsString::as_os_str),
        ),
    );
    let argument = arguments
        .get(2)
        .and_then(|word| word.to_str())
        .unwrap_or_default();
    let result = match part {
        "__batch" => batch::run(folder, argument),
        "__launch" => run::after_setup(folder),
        "__host" => run::on_host(folder, argument),
        "__relay" => shim::relay(folder, argument),
        "__rsh" => slots::rsh(folder, arguments.get(2..).unwrap_or_default()),
        "__serve" => crate::far::serve(folder),
        "__probe" => crate::doctor::report_mask(),
        "__mask" => machine::inherited_cpus()
            .and_then(|cpus| writeln!(std::io::stdout(), "{cpus}").map(|()| 0).doing(|| "write".into())),
        "__describe" => machine::hardware(true).and_then(|hardware| {
            writeln!(
                std::io::stdout(),
                "{}",
                serde_json::json!({"topology": hardware.topology, "facts": crate::system::facts::measured()})
            )
            .map(|()| 0)
            .doing(|| "write".into())
        }),
        _ => return None,
    };
    Some(exit_code(result))
}

pub(crate) fn exit_code(result: Result<i32>) -> i32 {
    result.unwrap_or_else(|error| {
        to_stderr(error.messages());
        OWN_FAILURE
    })
}
