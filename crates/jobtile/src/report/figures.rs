//! Writes measured figures and changes for people, with no more digits than they deserve.

use jobtile_core::idset::IdSet;
use jobtile_core::units::{Bytes, Seconds};
use jobtile_core::words::count;
use jobtile_formats::syntax::shell::quote;
use jobtile_runtime::records::events::State;
use serde_json::Value;

use super::model::{Change, Report};

/// A time such as `0.4s`, `12m3s` or `1h12m`.
pub fn time(seconds: f64) -> String {
    let unit = match seconds {
        ..0.095 => return format!("{seconds:.2}s"),
        ..9.95 => return format!("{seconds:.1}s"),
        ..3600.0 => 1.0,
        ..86_400.0 => 60.0,
        _ => 3600.0,
    };
    Seconds(((seconds / unit).round() * unit) as u64).to_string()
}

/// A size such as `153MiB` or `1.2GiB`.
pub fn size(bytes: u64) -> String {
    for (unit, shift) in [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)] {
        let amount = bytes as f64 / (1u64 << shift) as f64;
        if amount >= 9.95 || (amount >= 1.0 && amount.fract() == 0.0) {
            return format!("{amount:.0}{unit}");
        } else if amount >= 1.0 {
            return format!("{amount:.1}{unit}");
        }
    }
    Bytes(bytes).to_string()
}

/// A share such as `61%`.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// `rank 3` or `ranks 0-3,8`.
pub fn ranks(numbers: &IdSet) -> String {
    if numbers.len() == 1 {
        format!("rank {numbers}")
    } else {
        format!("ranks {numbers}")
    }
}

/// The text with a capital as its first letter.
pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    match letters.next() {
        Some(first) => first.to_uppercase().chain(letters).collect(),
        None => String::new(),
    }
}

/// What a job in this state has done, as the verb of a sentence.
pub fn verb(state: State) -> &'static str {
    match state {
        State::Succeeded => "succeeded",
        State::Failed => "failed",
        State::Timeout => "timed out",
        State::Cancelled => "was cancelled",
        State::Lost => "was lost",
        State::Running => "is running",
        State::Held => "is held",
        _ => "is waiting",
    }
}

/// The report's first sentence, for a job that has started or has ended.
pub fn summary(report: &Report) -> String {
    let id = report
        .id
        .as_ref()
        .or(report.native_id.as_ref())
        .cloned()
        .unwrap_or_default();
    let is_running = !report.state.has_ended();
    let mut sentence = match report.elapsed_seconds {
        Some(seconds) if report.state == State::Running => {
            format!("{id} has run for {}", time(seconds))
        }
        Some(seconds) => format!("{id} {} after {}", verb(report.state), time(seconds)),
        None => format!("{id} {}", verb(report.state)),
    };
    if let Some(cores) = report.cores {
        sentence += &format!(" on {}", count(cores, "core"));
    }
    let was = if is_running { "has been" } else { "was" };
    if let Some(useful) = report.useful {
        sentence += &format!("; {} of that {was} useful", percent(useful));
    } else if let Some(busy) = report.busy {
        sentence += &format!("; at most {} of that {was} useful", percent(busy));
    } else if report.elapsed_seconds.is_some() {
        sentence += "; how much of that was useful is not known";
    }
    sentence + "."
}

/// Each key of a change as `KEY=VALUE`.
pub fn settings(change: &Change) -> Vec<String> {
    let setting = |(key, value): (&String, &Value)| match value {
        Value::String(text) => format!("{key}={text}"),
        other => format!("{key}={other}"),
    };
    change.iter().map(setting).collect()
}

/// Each key of a change as a line of a job file.
pub fn edits(change: &Change) -> Vec<String> {
    let edit = |(key, value): (&String, &Value)| {
        if value == "" {
            format!("remove {key}")
        } else {
            format!("{key} = {value}")
        }
    };
    change.iter().map(edit).collect()
}

/// The command that sends a job again with a change.
pub fn resubmit_command(id: &str, change: &Change) -> String {
    let mut command = format!("jobtile resubmit {id}");
    for setting in settings(change) {
        // An equals sign needs no quotes in an argument.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "=_.-".contains(c);
        if setting.chars().all(is_plain) {
            command += &format!(" --set {setting}");
        } else {
            command += &format!(" --set {}", quote(&setting));
        }
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_two_or_three_digits() {
        assert_eq!(
            [0.012, 2.34, 9.97, 723.4, 4349.0].map(time),
            ["0.01s", "2.3s", "10s", "12m3s", "1h12m"]
        );
        assert_eq!(
            [0, 900, 6 << 30, 1_288_490_189, 160_432_128].map(size),
            ["0B", "900B", "6GiB", "1.2GiB", "153MiB"]
        );
    }
}
