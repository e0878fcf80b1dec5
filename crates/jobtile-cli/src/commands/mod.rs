//! A function for each command. It takes the arguments, calls the library, writes the result and returns the exit code.

mod job;
mod reading;
mod report;
mod site;
mod skew;
mod store;
mod tune;

use std::io;

use jobtile::Store;

use crate::args::Command;
use crate::exit::ExitCode;
use crate::output::print;
use crate::{init, manual};

/// Runs a command.
pub fn execute(command: Command) -> ExitCode {
    match command {
        Command::Init(args) => init::write(&args),
        Command::Doctor(args) => site::doctor(&args),
        Command::Plan(args) => job::plan(args),
        Command::Check(args) => job::check(args),
        Command::Run(args) => job::run(args),
        Command::Submit(args) => store::submit(args),
        Command::Shell(args) => job::shell(args),
        Command::Tune(args) => tune::tune(args),
        Command::Status(args) => store::status(&args),
        Command::Report(args) => report::report(&args),
        Command::Wait { ids, format } => store::wait(&ids, format),
        Command::Logs { id, follow } => store::logs(&id, follow),
        Command::Resubmit { id, set } => store::resubmit(&id, &set),
        Command::Clean { ids, older_than } => store::clean(&ids, older_than.as_deref()),
        Command::Cancel(args) => store::control(&args.ids, Store::cancel),
        Command::Hold(args) => store::control(&args.ids, Store::hold),
        Command::Release(args) => store::control(&args.ids, Store::release),
        Command::Script(args) => job::script(args),
        Command::Convert(args) => job::convert(&args),
        Command::Skew(command) => skew::execute(command),
        Command::Cluster(args) => site::cluster(&args),
        Command::Schema { of } => manual::schema(of),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { out_dir } => manual::man_pages(out_dir.as_deref()),
    }
}

/// Prints the JSON of a result that is a refusal, such as a conflict or a deadlock.
fn print_refusal<T>(result: &Result<T, jobtile::Error>) -> io::Result<()> {
    if let Err(error) = result
        && let Some(json) = error.json()
    {
        print(&format!("{json}\n"))?;
    }
    Ok(())
}
