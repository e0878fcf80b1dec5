//! A plan rank by rank, written as it is worked out, so that a million ranks take no more memory than one node's.

use std::io::{self, Write};

use jobtile_core::fields::FORMAT;
use jobtile_core::idset::IdSet;
use jobtile_core::place::{Plan, RankBinding, Run};
use serde_json::json;

/// What every line has: `before`, the rank, `middle`, the host, and an ending that depends only on the local rank.
struct Lines<'a> {
    before: Option<&'a str>,
    middle: &'a str,
    separator: &'a str,
    ending: &'a dyn Fn(&Run, &RankBinding) -> String,
}

impl Lines<'_> {
    fn write(&self, plan: &Plan, out: &mut dyn Write) -> io::Result<()> {
        let endings = |run: &Run| {
            run.binding
                .ranks
                .iter()
                .map(|rank| (self.ending)(run, rank))
                .collect()
        };
        let endings: Vec<Vec<String>> = plan.runs.iter().map(endings).collect();
        let hosts: Vec<String> = plan.hosts().iter().collect();
        let (mut buffer, mut digits) = (Vec::with_capacity(1 << 17), vec![b'0']);
        for stretch in plan.numbering().stretches() {
            let host = hosts[stretch.seat.node as usize].as_bytes();
            for ending in &endings[stretch.seat.run][stretch.seat.local_rank as usize..]
                [..stretch.count as usize]
            {
                if digits != b"0" {
                    buffer.extend_from_slice(self.separator.as_bytes());
                }
                if let Some(before) = self.before {
                    buffer.extend_from_slice(before.as_bytes());
                    buffer.extend_from_slice(&digits);
                    buffer.extend_from_slice(self.middle.as_bytes());
                }
                buffer.extend_from_slice(host);
                buffer.extend_from_slice(ending.as_bytes());
                increment(&mut digits);
            }
            if buffer.len() >= 1 << 16 {
                out.write_all(&buffer)?;
                buffer.clear();
            }
        }
        buffer.push(b'\n');
        out.write_all(&buffer)
    }
}

/// Ranks are listed in order, and counting in digits is several times faster than formatting each number.
fn increment(digits: &mut Vec<u8>) {
    for digit in digits.iter_mut().rev() {
        *digit = if *digit == b'9' { b'0' } else { *digit + 1 };
        if *digit != b'0' {
            return;
        }
    }
    digits.insert(0, b'1');
}

/// The host of each rank, one a line.
pub fn hostfile(plan: &Plan, out: &mut dyn Write) -> io::Result<()> {
    Lines {
        before: None,
        middle: "",
        separator: "\n",
        ending: &|_, _| String::new(),
    }
    .write(plan, out)
}

/// Open MPI's rankfile, whose slots are cores in hwloc's logical order rather than the kernel's CPU ids.
pub fn rankfile(plan: &Plan, out: &mut dyn Write) -> io::Result<()> {
    let ending = |run: &Run, rank: &RankBinding| {
        format!(
            " slot={}",
            run.machine
                .cores_of(&rank.cpus)
                .map(|(core, _)| core)
                .collect::<IdSet>()
        )
    };
    Lines {
        before: Some("rank "),
        middle: "=",
        separator: "\n",
        ending: &ending,
    }
    .write(plan, out)
}

/// Whether some rank has only part of a core, which a rankfile cannot say.
pub fn splits_cores(plan: &Plan) -> bool {
    let is_partial = |run: &Run, rank: &RankBinding| {
        run.machine
            .cores_of(&rank.cpus)
            .map(|(_, core)| core.cpus.len())
            .sum::<usize>()
            > rank.cpus.len()
    };
    plan.runs.iter().any(|run| {
        run.machine.threads_per_core() > 1
            && run.binding.ranks.iter().any(|rank| is_partial(run, rank))
    })
}

/// `left_open` is given for the plan of a script as it is written.
pub fn json(plan: &Plan, left_open: Option<&[String]>, out: &mut dyn Write) -> io::Result<()> {
    let open = left_open.map_or(String::new(), |open| {
        format!(" \"as_written\": true,\n \"open\": {},", json!(open))
    });
    write!(
        out,
        "{{\"format\": {FORMAT}, \"optimal\": {},{open}\n \"nodes\": [",
        plan.optimal
    )?;
    let nodes = plan
        .runs
        .iter()
        .flat_map(|run| run.hosts.iter().map(move |host| (host, &run.share)));
    for (position, (host, share)) in nodes.enumerate() {
        let separator = if position == 0 { "" } else { "," };
        write!(
            out,
            "{separator}\n  {{\"host\": {}, \"cores\": {}, \"processes\": {}}}",
            json!(host),
            share.cores,
            share.processes()
        )?;
    }
    write!(out, "\n ],\n \"ranks\": [\n")?;
    let ending = |_: &Run, rank: &RankBinding| {
        format!(
            "\", \"component\": {}, \"cpus\": \"{}\", \"gpus\": {:?}, \"floating\": {}, \"threads\": {}}}",
            json!(plan.components[rank.component]),
            rank.cpus,
            rank.gpus,
            rank.floating,
            rank.threads
        )
    };
    Lines {
        before: Some("  {\"rank\": "),
        middle: ", \"host\": \"",
        separator: ",\n",
        ending: &ending,
    }
    .write(plan, out)?;
    writeln!(out, " ]}}")
}
