//! Takes the stack of a rank that hangs, with the site's `eu-stack` or `gdb`. Only the names of functions are kept,
//! since arguments may hold secrets.

use jobtile_schedulers::command::{CommandLine, World};

use crate::os::processes::Process;
use crate::os::world::System;

/// So many frames of this length fit in a rank's slot beside its other figures.
const MAX_FRAMES: usize = 24;
const MAX_NAME_BYTES: usize = 64;

/// The functions that the main thread of the rank's program is in, the innermost first. The program is the process
/// that has used the most CPU time, and of equals the deepest, which leaves out wrapper scripts.
pub fn of_busiest(processes: &[Process]) -> Vec<String> {
    let Some(program) = processes
        .iter()
        .max_by(|a, b| a.cpu_seconds.total_cmp(&b.cpu_seconds))
    else {
        return Vec::new();
    };
    let id = program.id.to_string();
    let tools = [
        CommandLine::new(["eu-stack", "-1", "-p", &id]),
        CommandLine::new([
            "gdb",
            "-nx",
            "-batch",
            "-readnever",
            "-p",
            &id,
            "-ex",
            "backtrace",
        ]),
    ];
    for mut tool in tools {
        // With this variable, both would download debugging information.
        tool.unset.push("DEBUGINFOD_URLS".into());
        if let Ok(reply) = System.run(&tool) {
            let names = function_names(&reply.stdout);
            if !names.is_empty() {
                return names;
            }
        }
    }
    Vec::new()
}

/// Reads frames such as `#1  0x00007f2 PMPI_Recv` and `#1  0x00007f2 in PMPI_Recv () from libmpi.so`.
fn function_names(output: &str) -> Vec<String> {
    let mut names = Vec::new();
    for line in output.lines().filter(|line| line.starts_with('#')) {
        let mut words = line.split_whitespace().skip(1);
        let word = words.find(|word| !word.starts_with("0x") && *word != "in");
        let name = word.and_then(|word| word.split(['(', '@']).next());
        if let Some(name) = name
            && !["", "??"].contains(&name)
        {
            names.push(name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned());
        }
    }
    // Ranks that spin are caught at a different place inside MPI each time, which would keep them from being grouped.
    if let Some(call) = names
        .iter()
        .rposition(|name| name.starts_with("PMPI_") || name.starts_with("MPI_"))
    {
        names.drain(..call);
    }
    names.retain(|name| name != "_start" && !name.starts_with("__libc_start"));
    names.truncate(MAX_FRAMES);
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_tools_give_the_same_names_down_to_the_mpi_call() {
        let elfutils = "TID 7:\n#0  0x7f01 opal_progress\n#1  0x7f02\n#2  0x7f03 PMPI_Recv\n#3  0x7f04 MPI_Recv\n\
                        #4  0x5501 solve(int, double)\n#5  0x7f05 __libc_start_main@@GLIBC_2.34\n";
        let gdb = "#0  0x7f01 in ?? () from /lib/libopen-pal.so\n#1  0x7f04 in MPI_Recv () from recorder.so\n\
                   #2  0x5501 in solve(int, double) ()\n#3  __libc_start_main () from /lib/libc.so.6\n";
        for output in [elfutils, gdb] {
            assert_eq!(function_names(output), ["MPI_Recv", "solve"]);
        }
    }
}
