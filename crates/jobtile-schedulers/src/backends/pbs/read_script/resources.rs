//! Reads the resource lists (`-l`) of users' PBS and Torque scripts.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::MAX_PROCESSES;
use jobtile_core::topology::MAX_HWTHREADS;
use jobtile_core::units::MAX_SECONDS;
use jobtile_core::words::list;

use super::forms::is_among;
use super::parts::{read_gpus, read_memory, read_nodes, read_select};
use crate::backends::pbs::Pbs;
use crate::directives::header::{CountRange, Header, Per, Spanned, value};
use crate::directives::parsed_option::ParsedOption;
use crate::directives::reader::Reader;
use crate::directives::rule::Rule;
use crate::directives::values;

/// The resources, other than `walltime`, that are a length of time.
const TIMES: &str = "cput pcput min_walltime max_walltime";
const TIME_FORM: &str = "seconds, MM:SS or HH:MM:SS";

/// Whether a time is one such as `99999:00:00`: above the ten years that a job can state, and written to mean no limit.
fn stands_for_no_limit(time: &str) -> bool {
    let Some((hours, rest)) = time.split_once(':') else {
        return false;
    };
    let is_beyond = |hours: u64| hours > MAX_SECONDS / 3600 && hours < 1_000_000;
    rest.contains(':')
        && values::clock(rest, &[60, 1]).is_some()
        && values::whole(hours).is_some_and(is_beyond)
}

impl Pbs {
    /// Reads all of a script's resources at once, since they bear on each other.
    pub(super) fn read_resources(self, reader: &mut Reader<'_>, mut resources: Vec<ParsedOption>) {
        let has_select = self == Self::Pro && reader.earlier("select").is_some();
        self.read_layout(reader, &mut resources);
        read_cray_layout(reader, &mut resources);
        for option in &resources {
            self.read_job_resource(reader, option, has_select);
        }
    }

    /// Reads a resource that is for the whole job.
    fn read_job_resource(self, reader: &mut Reader<'_>, option: &ParsedOption, has_select: bool) {
        let is_pro = self == Self::Pro;
        match option.name.as_str() {
            "walltime" if stands_for_no_limit(option.text()) => reader.keep(option),
            "walltime" => match reader.value(option, |text| self.seconds(text), TIME_FORM) {
                Some(limit) if limit.value == 0 => reader.keep(option),
                limit => reader.header.walltime = limit,
            },
            "place" if is_pro => read_place(reader, option),
            "mem" | "pmem" if !has_select => read_job_memory(reader, option),
            "mem" | "pmem" | "vmem" | "pvmem" | "file" => keep_memory(reader, option),
            "ngpus" if has_select || option.text() == "0" => reader.keep(option),
            "ngpus" => {
                self.check_resource_name(reader, option);
                reader.header.part().gpus = read_gpus(reader, option, Per::Job);
            }
            "naccesspolicy" if option.text().eq_ignore_ascii_case("singlejob") => {
                self.check_resource_name(reader, option);
                reader.header.exclusive = Some(option.span.clone());
            }
            "qos" => {
                self.check_resource_name(reader, option);
                reader.header.qos = reader.word(option);
            }
            "ppn" => keep_misplaced(reader, option, "nodes"),
            "mpiprocs" | "ompthreads" if !has_select => keep_misplaced(reader, option, "select"),
            _ => {
                self.check_resource_name(reader, option);
                self.check_kept_resource(reader, option);
                reader.keep(option);
            }
        }
    }

    /// Checks the value of a resource that no key of a job stands for.
    fn check_kept_resource(self, reader: &mut Reader<'_>, option: &ParsedOption) {
        let name = option.name.as_str();
        if is_among(name, TIMES) {
            reader.value(option, |text| self.seconds(text), TIME_FORM);
        } else if name == "nice" {
            reader.value(option, |text| text.parse::<i64>().ok(), "a whole number");
        } else if self == Self::Pro && name == "soft_walltime" {
            let warning = Diagnostic::warning("PBS lets only a manager set `soft_walltime`")
                .hint("use `walltime`");
            reader
                .findings
                .add(Rule::UnknownOption, &option.span, warning);
        }
    }

    /// Reads the first of `select`, `nodes`, `procs` and `ncpus` that is given, and removes them all from the list.
    fn read_layout(self, reader: &mut Reader<'_>, resources: &mut Vec<ParsedOption>) {
        // Torque takes any text as `select`, and does nothing with it.
        let select = match self {
            Self::Pro => take(resources, "select"),
            Self::Torque => None,
        };
        let nodes = take(resources, "nodes");
        let procs = take(resources, "procs");
        let ncpus = take(resources, "ncpus").filter(|ncpus| ncpus.text() != "0");
        if let Some(procs) = &procs {
            self.check_resource_name(reader, procs);
        }
        if let Some(select) = &select {
            read_select(reader, select);
        } else if let Some(nodes) = &nodes {
            read_nodes(self, reader, nodes);
            scatter(&mut reader.header);
            if self == Self::Pro
                && let Some(ncpus) = &ncpus
            {
                share_out_cpus(reader, ncpus);
            }
            let parts = &reader.header.parts;
            reader.header.counts_cores = parts.iter().all(|part| part.cpus_per_slot() == 1);
            if let Some(procs) = &procs {
                reader.keep(procs);
            }
        } else if let Some(procs) = &procs {
            reader.header.part().slots = reader.count(procs, MAX_PROCESSES);
            reader.header.counts_cores = true;
        } else {
            if let Some(ncpus) = &ncpus {
                reader.header.part().cpus_per_piece = reader.count(ncpus, MAX_HWTHREADS);
            }
            if self == Self::Pro {
                read_implied_chunk(reader, resources);
            }
        }
    }
}

/// Removes the resource of this name from the list, and returns it.
fn take(resources: &mut Vec<ParsedOption>, name: &str) -> Option<ParsedOption> {
    let position = resources.iter().position(|option| option.name == name)?;
    Some(resources.remove(position))
}

/// Reads an `ncpus` beside `nodes`, which PBS divides among all the processes.
fn share_out_cpus(reader: &mut Reader<'_>, ncpus: &ParsedOption) {
    let Some(total) = reader.count(ncpus, MAX_PROCESSES) else {
        return;
    };
    let header = &mut reader.header;
    let slots = header.slots().max(1);
    let states_cpus = header
        .parts
        .iter()
        .any(|part| part.cpus_per_piece.is_some());
    if states_cpus && header.cpus() == total.value {
        return;
    }
    let cpus_per_slot = total.value / slots;
    if states_cpus || !total.value.is_multiple_of(slots) || cpus_per_slot > MAX_HWTHREADS.into() {
        reader.conflict(["nodes", "ncpus"], "use nodes=N:ppn=P alone");
        return;
    }
    for part in &mut header.parts {
        let cpus = cpus_per_slot * part.slots_per_piece();
        part.cpus_per_piece = Some(Spanned::new(cpus, &ncpus.span));
    }
}

/// Reads `mpiprocs` and `ompthreads` into the one chunk that PBS makes for a job without `select`.
fn read_implied_chunk(reader: &mut Reader<'_>, resources: &mut Vec<ParsedOption>) {
    if let Some(ranks) = take(resources, "mpiprocs").filter(|ranks| ranks.text() != "0") {
        let ranks = reader.count(&ranks, MAX_HWTHREADS);
        reader.header.part().slots_per_piece = value(&ranks);
        reader.header.part().slots = ranks;
    }
    if let Some(threads) = take(resources, "ompthreads").filter(|threads| threads.text() != "0") {
        reader.header.part().threads = reader.count(&threads, MAX_HWTHREADS);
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
    let text = place.text().to_ascii_lowercase();
    for choices in ["free pack scatter vscatter", "shared excl exclhost"] {
        if text
            .split(':')
            .filter(|word| is_among(word, choices))
            .count()
            > 1
        {
            reader.reject(place, &format!("only one of {}", list(choices.split(' '))));
            return;
        }
    }
    for word in text.split(':') {
        let header = &mut reader.header;
        match word {
            "free" | "shared" => {}
            "scatter" | "vscatter" => scatter(header),
            "pack" if header.parts.len() <= 1 => {
                header.part().nodes = Some(Spanned::new(CountRange::exactly(1), &place.span))
            }
            "pack" => reader.keep(place),
            "excl" | "exclhost" => header.exclusive = Some(place.span.clone()),
            word if word.starts_with("group=") && word != "group=" => reader.keep(place),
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
