//! `jobtile init` writes a first job file.

use std::io::{self, Write};
use std::path::Path;

use jobtile::internal::toml_text;

use crate::args::InitArgs;
use crate::exit::{BAD_INPUT, ExitCode};
use crate::output::{note, print};

const TEMPLATE: &str = include_str!("init.toml");

fn text(init: &InitArgs) -> String {
    let words: Vec<String> = init
        .command
        .iter()
        .map(|word| toml_text(&word.replace("{{", "{{{{")))
        .collect();
    let command = if words.is_empty() {
        "\"hostname\"".into()
    } else {
        words.join(", ")
    };
    // The user's words go in last, so that nothing in them is taken for a blank.
    TEMPLATE
        .replace("@PROCESSES@", &init.processes.to_string())
        .replace("@THREADS@", &init.threads.to_string())
        .replace("@COMMAND@", &command)
}

/// Writes the job file, unless there is a file of its name already.
pub fn write(init: &InitArgs) -> ExitCode {
    if init.file == Path::new("-") {
        print(&text(init))?;
        return Ok(0);
    }
    let name = init.file.display();
    let mut file = match std::fs::File::create_new(&init.file) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            note(&format!(
                "error: {name} is there already\n  = help: name another file, as in `jobtile init other.toml`\n"
            ));
            return Ok(BAD_INPUT);
        }
        created => created?,
    };
    file.write_all(text(init).as_bytes())?;
    note(&format!(
        "Wrote {name}. `jobtile plan {name}` shows where its ranks would land.\n"
    ));
    Ok(0)
}
