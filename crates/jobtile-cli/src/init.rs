//! A first job file.

use std::io::{self, Write};
use std::path::Path;

use jobtile::internal::toml_text;

use crate::args::Init;
use crate::output::{note, print};

const TEMPLATE: &str = include_str!("init.toml");

fn text(init: &Init) -> String {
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

/// Fails rather than write over a file.
pub fn write(init: &Init) -> io::Result<()> {
    if init.file == Path::new("-") {
        return print(&text(init));
    }
    std::fs::File::create_new(&init.file)?.write_all(text(init).as_bytes())?;
    note(&format!(
        "Wrote {0}. `jobtile plan {0}` shows where its ranks would land.\n",
        init.file.display()
    ));
    Ok(())
}
