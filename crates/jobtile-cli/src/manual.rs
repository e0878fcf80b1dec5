//! Completions and man pages, from the command line's own definition.

use std::io;
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Cli;
use crate::output::{note, stream};

pub fn completions(shell: Shell) -> io::Result<()> {
    // The generator panics if it cannot write, as to a pipe that is closed.
    let mut text = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "jobtile", &mut text);
    stream(|out| out.write_all(&text))
}

pub fn man_pages(folder: Option<&Path>) -> io::Result<()> {
    let Some(folder) = folder else {
        return stream(|out| clap_mangen::Man::new(Cli::command()).render(out));
    };
    std::fs::create_dir_all(folder)?;
    clap_mangen::generate_to(Cli::command().disable_help_subcommand(true), folder)?;
    note(&format!(
        "Wrote a page for each command into {}.\n",
        folder.display()
    ));
    Ok(())
}
