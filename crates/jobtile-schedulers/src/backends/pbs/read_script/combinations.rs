//! Finds the options and resources that `qsub` refuses together, or refuses without another.

use jobtile_core::diagnostic::Diagnostic;

use super::catalog::PRO_CHUNK;
use crate::backends::pbs::Pbs;
use crate::directives::parsed_option::ParsedOption;
use crate::directives::reader::Reader;
use crate::directives::rule::Rule;

/// The default of the server's `max_array_size` in PBS.
const USUAL_MAX_SUBJOBS: u64 = 10_000;

/// The resources that Torque refuses beside `-L`.
const REPLACED_BY_TASKS: &str = "nodes size mppwidth ncpus procs mem pmem vmem pvmem hostlist reqattr software geometry opsys tpn trl";

/// Adds a finding about an option, if the script has it.
fn report(reader: &mut Reader<'_>, name: &str, rule: Rule, finding: Diagnostic) {
    if let Some(option) = reader.earlier(name) {
        let span = option.span.clone();
        reader.findings.add(rule, &span, finding);
    }
}

/// Warns of an option that needs another, which the command line may still give.
fn require(reader: &mut Reader<'_>, name: &str, needed: &str, example: &str) {
    let (Some(option), None) = (reader.earlier(name), reader.earlier(needed)) else {
        return;
    };
    // The other option may stand on a line that could not be read.
    if reader.findings.obscuring().next().is_some() {
        return;
    }
    let warning = Diagnostic::warning(format!(
        "{} refuses `{}` without `{example}`",
        reader.scheduler.title(),
        option.span.text()
    ))
    .hint("add that, here or on the command line");
    report(reader, name, Rule::MissingRequest, warning);
}

/// Reports an array that may not be run again. PBS looks at this after every option, so a later `-r y` is no cure.
pub fn check_rerunnable(reader: &mut Reader<'_>) {
    let (Some(array), Some(rerun)) = (reader.earlier("J"), reader.earlier("r")) else {
        return;
    };
    if rerun.text() == "n" {
        let error = Diagnostic::error("PBS refuses an array with `-r n`")
            .at([array.span.clone()])
            .hint("remove `-r n`");
        report(reader, "r", Rule::ConflictingOptions, error);
    }
}

impl Pbs {
    /// Checks all that has been read against each other.
    pub(super) fn check_combinations(self, reader: &mut Reader<'_>) {
        let interactive = Diagnostic::warning(
            "`-I` makes the job interactive, so qsub needs a terminal and the script's commands do not run",
        )
        .hint("remove it");
        report(reader, "I", Rule::ConflictingOptions, interactive);
        if reader.earlier("I").is_none() {
            let forwarding = Diagnostic::warning(
                "`-X` is for interactive jobs, and qsub refuses it where DISPLAY is not set",
            )
            .hint("remove it");
            report(reader, "X", Rule::ConflictingOptions, forwarding);
        }
        match self {
            Self::Pro => {
                check_chunk_resources(reader);
                check_array(reader);
                check_walltime_range(reader);
            }
            Self::Torque => check_torque(reader),
        }
    }
}

/// With `select` or `place`, whatever a chunk can hold must stand in one.
fn check_chunk_resources(reader: &mut Reader<'_>) {
    let Some(owner) = ["select", "place"]
        .into_iter()
        .find(|name| reader.earlier(name).is_some())
    else {
        return;
    };
    let mut has_conflict = reader.conflict(
        [owner, "nodes"],
        "ask for it in the chunks, as in select=2:ncpus=8",
    );
    for name in PRO_CHUNK.split(' ') {
        if let Some(resource) = reader.earlier(name) {
            let hint = chunk_hint(resource);
            has_conflict |= reader.conflict([owner, name], &hint);
        }
    }
    if let Some(gpus) = reader.earlier("ngpus") {
        let message = format!(
            "PBS refuses `ngpus` together with `{owner}`, unless the site counts it for the whole job"
        );
        let warning = Diagnostic::warning(message).hint(chunk_hint(gpus));
        report(reader, "ngpus", Rule::ConflictingOptions, warning);
    }
    if !has_conflict {
        require(reader, "place", "select", "-l select");
    }
}

fn chunk_hint(resource: &ParsedOption) -> String {
    format!(
        "ask for it in the chunks, as in select=2:{}={}",
        resource.name,
        resource.text()
    )
}

fn check_array(reader: &mut Reader<'_>) {
    require(reader, "max_run_subjobs", "J", "-J");
    if reader.earlier("m").is_some_and(|m| m.text().contains('j')) {
        require(reader, "m", "J", "-J");
    }
    if reader.earlier("J").is_some_and(|j| j.text().contains('%')) {
        let hint = "both limit how many subjobs run at once; keep one";
        reader.conflict(["J", "max_run_subjobs"], hint);
    }
    let Some(array) = &reader.header.array else {
        return;
    };
    if array.value.count() > USUAL_MAX_SUBJOBS {
        let warning = Diagnostic::warning(format!(
            "PBS refuses more than {USUAL_MAX_SUBJOBS} subjobs, unless the site has raised `max_array_size`"
        ))
        .hint("split the array, or do several cases in each subjob");
        report(reader, "J", Rule::NeverGranted, warning);
    }
}

fn check_walltime_range(reader: &mut Reader<'_>) {
    require(reader, "max_walltime", "min_walltime", "-l min_walltime");
    let seconds = |name: &str| Pbs::Pro.seconds(reader.earlier(name)?.text());
    if let (Some(min), Some(max)) = (seconds("min_walltime"), seconds("max_walltime"))
        && min > max
    {
        let error = Diagnostic::error("PBS refuses a `min_walltime` above `max_walltime`")
            .hint("exchange them, or lower this one");
        report(reader, "min_walltime", Rule::ConflictingOptions, error);
    }
}

fn check_torque(reader: &mut Reader<'_>) {
    for other in ["ncpus", "size", "mppwidth"] {
        reader.conflict(["nodes", other], "use nodes=N:ppn=P alone");
    }
    for pair in [
        ["ncpus", "size"],
        ["ncpus", "mppwidth"],
        ["size", "mppwidth"],
    ] {
        reader.conflict(pair, "keep one");
    }
    for resource in REPLACED_BY_TASKS.split(' ') {
        reader.conflict(["L", resource], "ask for all of it with either -L or -l");
    }
    require(reader, "x", "I", "-I");
    let proxy = Diagnostic::warning(
        "to Torque `-P` names a user to submit for, which only a manager may do",
    )
    .hint("name a project with -A");
    report(reader, "P", Rule::MalformedValue, proxy);
}
