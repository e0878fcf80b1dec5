//! The recording in the JSON trace format that Perfetto opens: a process for each host, and a thread for each rank.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Report;

/// Where a rank's events are shown.
struct Track {
    process: usize,
    thread: usize,
}

impl Track {
    fn slice(&self, name: &str, start: i64, end: i64) -> Value {
        json!({
            "ph": "X",
            "name": name,
            "pid": self.process,
            "tid": self.thread,
            "ts": start as f64 / 1e3,
            "dur": (end - start) as f64 / 1e3,
        })
    }
}

fn add_event(text: &mut String, event: &Value) {
    *text += &format!("\n{event},");
}

impl Report<'_> {
    /// The recording as a trace for Perfetto.
    pub fn perfetto(&self) -> String {
        let mut text = String::from("{\"format\":1,\"displayTimeUnit\":\"ms\",\"traceEvents\":[");
        let mut processes = HashMap::new();
        for (number, rank) in self.trace.ranks.iter().enumerate() {
            if !rank.is_recorded {
                continue;
            }
            // Perfetto keeps 0 for the idle task, and takes a thread with a process's number for its main one.
            let thread = number + 1;
            let next_process = self.trace.ranks.len() + 1 + processes.len();
            let process = *processes.entry(&rank.host).or_insert(next_process);
            if process == next_process {
                let event = json!({
                    "ph": "M",
                    "name": "process_name",
                    "pid": process,
                    "args": {"name": rank.host},
                });
                add_event(&mut text, &event);
            }
            let event = json!({
                "ph": "M",
                "name": "thread_name",
                "pid": process,
                "tid": thread,
                "args": {"name": format!("rank {number} ({})", rank.component)},
            });
            add_event(&mut text, &event);
            self.add_slices(&mut text, number, &Track { process, thread });
        }
        // JSON allows no comma after the last event.
        text.pop();
        text + "\n]}\n"
    }

    /// Adds a slice for each stretch that a rank spent on work, on waiting, and inside MPI otherwise.
    fn add_slices(&self, text: &mut String, number: usize, track: &Track) {
        let rank = &self.trace.ranks[number];
        for gap in rank.gaps().filter(|gap| !gap.is_empty()) {
            add_event(text, &track.slice("work", gap.start, gap.end));
        }
        for (position, call) in rank.calls().enumerate() {
            let site = &self.trace.sites[call.site as usize];
            let mut start = call.start;
            if let Some(wait) = self.waits[number].at(position) {
                start += wait.length;
                let mut event = track.slice(wait.cause.name(), call.start, start);
                event["args"] = json!({"waits for rank": wait.late, "call": site.describe()});
                add_event(text, &event);
            }
            if start < call.end {
                let mut event = track.slice("MPI", start, call.end);
                event["args"] = json!({"call": site.describe()});
                add_event(text, &event);
            }
        }
    }
}
