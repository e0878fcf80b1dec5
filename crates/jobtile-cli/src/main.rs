//! The `jobtile` command. It parses the command line, runs the command, and reports any failure.

mod args;
mod commands;
mod exit;
mod init;
mod manual;
mod output;

use std::ffi::OsString;

use clap::Parser;
use jobtile::internal::{OWN_FAILURE, run_hidden_command, show_commands};

use self::args::Cli;
use self::exit::{BAD_INPUT, Failure, SYSTEM, code_of};

/// Whether a word is an option that may stand before a command's name, or the value of one.
fn is_global_option(word: &OsString) -> bool {
    word.to_str().is_some_and(|word| {
        word.starts_with("--") || matches!(word, "-v" | "auto" | "always" | "never")
    })
}

/// Whether the command exits with the job's own code. The words are looked at directly, since they may not parse.
fn passes_on_a_code(arguments: &[OsString]) -> bool {
    let mut words = arguments
        .iter()
        .skip(1)
        .filter(|word| !is_global_option(word));
    match words.next().and_then(|word| word.to_str()) {
        Some("run" | "shell" | "wait") => true,
        Some("skew") => words.next().is_some_and(|word| word == "record"),
        Some("submit") => arguments.iter().any(|word| word == "--wait"),
        _ => false,
    }
}

/// The exit code for a failure. A command that passes on a job's code has one code for every failure of jobtile's, so
/// that the two can be told apart.
fn failure_code(arguments: &[OsString], usual: i32) -> i32 {
    if passes_on_a_code(arguments) {
        OWN_FAILURE
    } else {
        usual
    }
}

fn run(arguments: &[OsString]) -> i32 {
    if let Some(code) = run_hidden_command(arguments.get(1..).unwrap_or_default()) {
        return code;
    }
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // clap returns `--help` and `--version` as errors that go to stdout.
            if !error.use_stderr() {
                return 0;
            }
            return failure_code(arguments, BAD_INPUT);
        }
    };
    output::configure(cli.color, !cli.no_pager);
    if cli.verbose {
        show_commands();
    }
    match commands::execute(cli.command) {
        Ok(code) => code,
        Err(Failure::Output(error)) => {
            output::note(&format!("error: cannot write the result: {error}\n"));
            failure_code(arguments, SYSTEM)
        }
        Err(Failure::Jobtile(error)) => {
            output::tell(error.messages());
            failure_code(arguments, code_of(&error))
        }
    }
}

fn main() {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    std::process::exit(run(&arguments));
}
