//! Reads the resource lists (`-l`) of users' PBS and Torque scripts.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::MAX_PROCESSES;
use jobtile_core::topology::MAX_HWTHREADS;

use super::parts::{check_spelling, read_gpus, read_memory, read_nodes, read_select};
use crate::backends::pbs::Pbs;
use crate::directives::header::{CountRange, Header, Per, Spanned};
use crate::directives::parsed_option::ParsedOption;
use crate::directives::reader::Reader;
use crate::directives::rule::Rule;
use crate::directives::values;

impl Pbs {
    /// Reads all of a script's resources at once, since they bear on each other.
    pub(super) fn read_resources(self, reader: &mut Reader<'_>, mut resources: Vec<ParsedOption>) {
        self.check_conflicts(reader);
        let has_select = resources.iter().any(|option| option.name == "select");
        read_layout(reader, &mut resources);
        read_cray_layout(reader, &mut resources);
        for option in &resources {
            self.read_job_resource(reader, option, has_select);
        }
    }

    fn check_conflicts(self, reader: &mut Reader<'_>) {
        if self == Self::Pro {
            for old_style in ["nodes", "ncpus", "mem", "ngpus"] {
                let example = if old_style == "mem" {
                    "mem=16gb"
                } else {
                    "ncpus=8"
                };
                let hint = format!("ask for it in the chunks, as in select=2:{example}");
                let is_reported = reader.conflict(["select", old_style], &hint);
                if !is_reported && old_style == "nodes" {
                    reader.conflict(["place", old_style], &hint);
                }
            }
        }
        reader.conflict(["nodes", "ncpus"], "use nodes=N:ppn=P alone");
    }

    /// Reads a resource that is for the whole job.
    fn read_job_resource(self, reader: &mut Reader<'_>, option: &ParsedOption, has_select: bool) {
        match option.name.as_str() {
            "walltime" => {
                let form = "seconds, MM:SS or HH:MM:SS";
                reader.header.walltime = reader.value(option, |text| self.walltime(text), form);
            }
            "place" => read_place(reader, option),
            "mem" | "pmem" if !has_select => read_job_memory(reader, option),
            "mem" | "pmem" | "vmem" | "pvmem" => keep_memory(reader, option),
            "ngpus" if !has_select => {
                reader.header.part().gpus = read_gpus(reader, option, Per::Job)
            }
            "naccesspolicy" if option.text().eq_ignore_ascii_case("singlejob") => {
                reader.header.exclusive = Some(option.span.clone());
            }
            "ppn" => keep_misplaced(reader, option, "nodes"),
            "mpiprocs" | "ompthreads" => keep_misplaced(reader, option, "select"),
            "qos" => reader.header.qos = reader.word(option),
            _ => {
                check_spelling(reader, option);
                reader.keep(option);
            }
        }
    }

    /// Parses a time limit as whole seconds. Only Torque takes a field for days.
    fn walltime(self, text: &str) -> Option<u64> {
        let units: &[u64] = self.pick(&[3600, 60, 1], &[86_400, 3600, 60, 1]);
        let whole_seconds = text.split_once('.').map_or(text, |(whole, _)| whole);
        values::clock(whole_seconds, units).filter(|seconds| *seconds > 0)
    }
}

/// Removes every resource of this name from the list, and returns the last, which is the one that counts.
fn take(resources: &mut Vec<ParsedOption>, name: &str) -> Option<ParsedOption> {
    resources
        .extract_if(.., |option| option.name == name)
        .last()
}

/// Reads the first of `select`, `nodes`, `procs` and `ncpus` that is given, and removes them all from the list.
fn read_layout(reader: &mut Reader<'_>, resources: &mut Vec<ParsedOption>) {
    let select = take(resources, "select");
    let nodes = take(resources, "nodes");
    let procs = take(resources, "procs");
    let ncpus = take(resources, "ncpus");
    if let Some(select) = &select {
        read_select(reader, select);
    } else if let Some(nodes) = &nodes {
        read_nodes(reader, nodes);
        scatter(&mut reader.header);
        reader.header.counts_cores = true;
        if let Some(procs) = &procs {
            reader.keep(procs);
        }
    } else if let Some(procs) = &procs {
        reader.header.part().slots = reader.count(procs, MAX_PROCESSES);
        reader.header.counts_cores = true;
    } else if let Some(ncpus) = &ncpus {
        reader.header.part().cpus_per_piece = reader.count(ncpus, MAX_HWTHREADS);
    }
}

/// Reads Cray's `mppwidth`, `mppnppn` and `mppdepth`, or keeps them as written if other resources gave the layout.
fn read_cray_layout(reader: &mut Reader<'_>, resources: &mut Vec<ParsedOption>) {
    let Some(width) = take(resources, "mppwidth") else {
        return;
    };
    let per_node = take(resources, "mppnppn");
    let depth = take(resources, "mppdepth");
    if !reader.header.parts.is_empty() {
        for option in [Some(width), per_node, depth].iter().flatten() {
            reader.keep(option);
        }
        return;
    }
    reader.header.part().slots = reader.count(&width, MAX_PROCESSES);
    if let Some(per_node) = &per_node {
        reader.header.part().slots_per_node = reader.count(per_node, MAX_HWTHREADS);
    }
    if let Some(depth) = &depth {
        reader.header.part().cpus_per_piece = reader.count(depth, MAX_HWTHREADS);
    }
}

/// Puts each piece of each part on a host of its own.
fn scatter(header: &mut Header) {
    for part in &mut header.parts {
        let Some(slots) = &part.slots else {
            continue;
        };
        part.nodes = Some(Spanned::new(
            CountRange::exactly(part.pieces()),
            &slots.span,
        ));
        part.slots_per_node = Some(Spanned::new(part.slots_per_piece(), &slots.span));
    }
}

fn read_place(reader: &mut Reader<'_>, place: &ParsedOption) {
    for word in place.text().split(':') {
        let header = &mut reader.header;
        match word {
            "free" | "shared" => {}
            "scatter" | "vscatter" => scatter(header),
            "pack" if header.parts.len() <= 1 => {
                header.part().nodes = Some(Spanned::new(CountRange::exactly(1), &place.span))
            }
            "pack" => reader.keep(place),
            "excl" | "exclhost" => header.exclusive = Some(place.span.clone()),
            word if word.starts_with("group=") => reader.keep(place),
            _ => {
                let form = "free, pack, scatter or vscatter, and perhaps :excl";
                reader.reject(place, form);
            }
        }
    }
}

/// Reads `mem`, which is for the whole job, or `pmem`, which is for each CPU. Only the first of them is read.
fn read_job_memory(reader: &mut Reader<'_>, option: &ParsedOption) {
    if reader.header.part().memory.is_some() {
        keep_memory(reader, option);
        return;
    }
    let per = if option.name == "mem" {
        Per::Job
    } else {
        Per::Cpu
    };
    let memory = read_memory(reader, option, per);
    if per == Per::Job && reader.header.parts.len() > 1 {
        reader.keep(option);
        return;
    }
    for part in &mut reader.header.parts {
        part.memory = memory.clone();
    }
}

/// Checks an amount of memory, and keeps it as it is written.
fn keep_memory(reader: &mut Reader<'_>, option: &ParsedOption) {
    read_memory(reader, option, Per::Job);
    reader.keep(option);
}

/// Warns of a resource that stands alone although it belongs in `owner`, and keeps it as it is written.
fn keep_misplaced(reader: &mut Reader<'_>, option: &ParsedOption, owner: &str) {
    let name = &option.name;
    let warning = Diagnostic::warning(format!("`{name}` counts only as a part of `{owner}`"));
    let hint = format!(
        "join it with a colon, as in {owner}=2:{name}={}",
        option.text()
    );
    reader
        .findings
        .add(Rule::UnknownOption, &option.span, warning.hint(hint));
    reader.keep(option);
}
