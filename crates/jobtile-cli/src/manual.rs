//! What jobtile says about itself: completions and man pages from the command line's definition, and the schemas.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use jobtile::internal::{cluster_schema, job_schema};

use crate::args::{Cli, SchemaOf};
use crate::exit::ExitCode;
use crate::output::{note, print, stream};

/// Prints the JSON Schema of a kind of file.
pub fn schema(of: SchemaOf) -> ExitCode {
    let schema = match of {
        SchemaOf::Job => job_schema(),
        SchemaOf::Cluster => cluster_schema(),
    };
    print(&schema)?;
    Ok(0)
}

/// Prints the completions for a shell.
pub fn completions(shell: Shell) -> ExitCode {
    // The generator panics if it cannot write, as to a pipe that is closed.
    let mut text = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "jobtile", &mut text);
    stream(|out| out.write_all(&text))?;
    Ok(0)
}

/// Prints the man page, or writes one for each command into a directory.
pub fn man_pages(directory: Option<&Path>) -> ExitCode {
    let Some(directory) = directory else {
        stream(|out| clap_mangen::Man::new(Cli::command()).render(out))?;
        return Ok(0);
    };
    std::fs::create_dir_all(directory)?;
    clap_mangen::generate_to(Cli::command().disable_help_subcommand(true), directory)?;
    note(&format!(
        "Wrote a page for each command into {}.\n",
        directory.display()
    ));
    Ok(0)
}
