//! Lists a plan rank by rank. The lines are written as they are worked out, so that a million ranks
//! take no more memory than those of one node.

use std::io::{self, Write};

use jobtile_core::fields::FORMAT;
use jobtile_core::idset::IdSet;
use jobtile_core::place::{NodeRun, Plan, RankBinding};
use serde_json::json;

const FLUSH_BYTES: usize = 1 << 16;

/// A line consists of `before`, the rank, `middle`, the host, and an ending that depends only on
/// the local rank. If `before` is `None`, the line starts at the host.
struct Lines<'a> {
    before: Option<&'a str>,
    middle: &'a str,
    separator: &'a str,
    line_end: &'a dyn Fn(&NodeRun, &RankBinding) -> String,
}

impl Lines<'_> {
    fn write(&self, plan: &Plan, out: &mut dyn Write) -> io::Result<()> {
        let mut endings: Vec<Vec<String>> = Vec::new();
        for run in &plan.runs {
            let ranks = run.binding.ranks.iter();
            endings.push(ranks.map(|rank| (self.line_end)(run, rank)).collect());
        }
        let hosts: Vec<String> = plan.hosts().iter().collect();
        let mut buffer = Vec::with_capacity(2 * FLUSH_BYTES);
        let mut digits = vec![b'0'];
        for rank_range in plan.numbering().rank_ranges() {
            let host = hosts[rank_range.location.node as usize].as_bytes();
            let first = rank_range.location.local_rank as usize;
            let end = first + rank_range.count as usize;
            for line_end in &endings[rank_range.location.run][first..end] {
                if digits != b"0" {
                    buffer.extend_from_slice(self.separator.as_bytes());
                }
                if let Some(before) = self.before {
                    buffer.extend_from_slice(before.as_bytes());
                    buffer.extend_from_slice(&digits);
                    buffer.extend_from_slice(self.middle.as_bytes());
                }
                buffer.extend_from_slice(host);
                buffer.extend_from_slice(line_end.as_bytes());
                increment(&mut digits);
            }
            if buffer.len() >= FLUSH_BYTES {
                out.write_all(&buffer)?;
                buffer.clear();
            }
        }
        buffer.push(b'\n');
        out.write_all(&buffer)
    }
}

/// Adds 1 to a decimal number. Ranks are listed in order, and counting in digits is several times
/// faster than formatting each number.
fn increment(digits: &mut Vec<u8>) {
    for digit in digits.iter_mut().rev() {
        if *digit != b'9' {
            *digit += 1;
            return;
        }
        *digit = b'0';
    }
    digits.insert(0, b'1');
}

/// Writes the host of each rank on a line of its own.
pub fn hostfile(plan: &Plan, out: &mut dyn Write) -> io::Result<()> {
    Lines {
        before: None,
        middle: "",
        separator: "\n",
        line_end: &|_, _| String::new(),
    }
    .write(plan, out)
}

/// Lists the rank's cores, by their positions in the machine.
fn rankfile_line_end(run: &NodeRun, rank: &RankBinding) -> String {
    let cores: IdSet = run
        .machine
        .cores_of(&rank.cpus)
        .map(|(core, _)| core)
        .collect();
    format!(" slot={cores}")
}

/// Writes Open MPI's rankfile, whose slots are cores in hwloc's logical order rather than the
/// kernel's CPU ids.
pub fn rankfile(plan: &Plan, out: &mut dyn Write) -> io::Result<()> {
    Lines {
        before: Some("rank "),
        middle: "=",
        separator: "\n",
        line_end: &rankfile_line_end,
    }
    .write(plan, out)
}

/// Tells whether the rank has only some hwthreads of one of its cores.
fn has_partial_core(run: &NodeRun, rank: &RankBinding) -> bool {
    let cores = run.machine.cores_of(&rank.cpus);
    let hwthreads: usize = cores.map(|(_, core)| core.cpus.len()).sum();
    hwthreads > rank.cpus.len()
}

/// Tells whether some rank has only part of a core, which a rankfile cannot express.
pub fn splits_cores(plan: &Plan) -> bool {
    plan.runs.iter().any(|run| {
        run.machine.threads_per_core() > 1
            && run
                .binding
                .ranks
                .iter()
                .any(|rank| has_partial_core(run, rank))
    })
}

fn json_line_end(plan: &Plan, rank: &RankBinding) -> String {
    format!(
        "\", \"component\": {}, \"cpus\": \"{}\", \"gpus\": {:?}, \"floating\": {}, \"threads\": {}}}",
        json!(plan.components[rank.component]),
        rank.cpus,
        rank.gpus,
        rank.floating,
        rank.threads
    )
}

/// Writes a plan as JSON. For the plan of a batch script as it is written, `left_open` lists what
/// the script leaves to the scheduler and the launcher.
pub fn json(plan: &Plan, left_open: Option<&[String]>, out: &mut dyn Write) -> io::Result<()> {
    let open = left_open.map_or(String::new(), |open| {
        format!(" \"as_written\": true,\n \"open\": {},", json!(open))
    });
    write!(
        out,
        "{{\"format\": {FORMAT}, \"optimal\": {},{open}\n \"nodes\": [",
        plan.optimal
    )?;
    let mut separator = "";
    for run in &plan.runs {
        for host in run.hosts.iter() {
            write!(
                out,
                "{separator}\n  {{\"host\": {}, \"cores\": {}, \"processes\": {}}}",
                json!(host),
                run.share.cores,
                run.share.processes()
            )?;
            separator = ",";
        }
    }
    write!(out, "\n ],\n \"ranks\": [\n")?;

    Lines {
        before: Some("  {\"rank\": "),
        middle: ", \"host\": \"",
        separator: ",\n",
        line_end: &|_, rank| json_line_end(plan, rank),
    }
    .write(plan, out)?;
    writeln!(out, " ]}}")
}
