//! The `jobtile` command. Only this file turns errors into exit codes.

mod args;
mod commands;
mod init;
mod manual;
mod output;
mod skew;

use std::ffi::OsString;

use clap::Parser;
use jobtile::ErrorKind;
use jobtile::internal::OWN_FAILURE;
use jobtile::internal::run_hidden_command;

use self::commands::Failure;

const REFUSED: i32 = 1;
const BAD_INPUT: i32 = 2;
const SYSTEM: i32 = 3;

/// These commands exit with the job's own code, so every failure of jobtile's has one code that tells it apart.
fn passes_on_a_code(arguments: &[OsString]) -> bool {
    let is_global = |word: &&OsString| {
        word.to_str().is_some_and(|word| {
            word.starts_with("--") || ["-v", "auto", "always", "never"].contains(&word)
        })
    };
    let mut words = arguments.iter().skip(1).filter(|word| !is_global(word));
    match words.next().and_then(|word| word.to_str()) {
        Some("run" | "wait") => true,
        Some("skew") => words.next().is_some_and(|word| word == "record"),
        Some("submit") => arguments.iter().any(|word| word == "--wait"),
        _ => false,
    }
}

fn code_of(error: &jobtile::Error) -> i32 {
    match error.kind() {
        ErrorKind::Refused => REFUSED,
        ErrorKind::BadInput => BAD_INPUT,
        _ => SYSTEM,
    }
}

fn exit_code(arguments: &[OsString]) -> i32 {
    let own_failure = |code| {
        if passes_on_a_code(arguments) {
            OWN_FAILURE
        } else {
            code
        }
    };
    let cli = match args::Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() {
                own_failure(BAD_INPUT)
            } else {
                0
            };
        }
    };
    output::configure(cli.color, !cli.no_pager);
    if cli.verbose {
        jobtile::internal::show_commands();
    }
    commands::execute(cli.command).unwrap_or_else(|failure| {
        own_failure(match failure {
            Failure::Output(error) => {
                output::note(&format!("error: cannot write the result: {error}\n"));
                SYSTEM
            }
            Failure::Jobtile(error) => {
                output::tell(error.messages());
                code_of(&error)
            }
        })
    })
}

fn main() {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    std::process::exit(
        run_hidden_command(arguments.get(1..).unwrap_or_default())
            .unwrap_or_else(|| exit_code(&arguments)),
    );
}
