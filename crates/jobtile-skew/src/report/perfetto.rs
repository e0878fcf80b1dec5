//! The recording in the JSON trace format that Perfetto opens: a process for each host, and a thread for each rank.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Report;

impl Report<'_> {
    pub fn perfetto(&self) -> String {
        let (mut text, mut hosts) = (
            String::from("{\"format\":1,\"displayTimeUnit\":\"ms\",\"traceEvents\":["),
            HashMap::new(),
        );
        let mut add = |event: Value| text += &format!("\n{event},");
        for (number, rank) in self
            .trace
            .ranks
            .iter()
            .enumerate()
            .filter(|(_, rank)| rank.is_recorded)
        {
            let known = hosts.len();
            // Perfetto keeps 0 for the idle task, and takes a thread with a process's number for its main one.
            let (host, thread) = (
                *hosts
                    .entry(&rank.host)
                    .or_insert(known + 1 + self.trace.ranks.len()),
                number + 1,
            );
            if hosts.len() > known {
                add(
                    json!({"ph": "M", "name": "process_name", "pid": host, "args": {"name": rank.host}}),
                );
            }
            add(
                json!({"ph": "M", "name": "thread_name", "pid": host, "tid": thread, "args": {"name": format!("rank {number} ({})", rank.component)}}),
            );
            let slice = |name: &str, start: i64, end: i64| json!({"ph": "X", "name": name, "pid": host, "tid": thread, "ts": start as f64 / 1e3, "dur": (end - start) as f64 / 1e3});
            rank.gaps()
                .filter(|gap| !gap.is_empty())
                .for_each(|gap| add(slice("work", gap.start, gap.end)));
            let mut waits = self.waits[number].iter().peekable();
            for call in &rank.calls {
                let wait = waits.next_if(|wait| wait.start == call.start && wait.end <= call.end);
                if let Some(wait) = wait {
                    let mut event = slice(wait.cause.name(), wait.start, wait.end);
                    event["args"] = json!({"waits for rank": wait.late});
                    add(event);
                }
                Some(wait.map_or(call.start, |wait| wait.end))
                    .filter(|start| *start < call.end)
                    .into_iter()
                    .for_each(|start| add(slice("MPI", start, call.end)));
            }
        }
        text.pop();
        text + "\n]}\n"
    }
}
