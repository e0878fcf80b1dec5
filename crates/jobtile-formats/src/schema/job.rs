//! The schema of a job. It follows from the table of keys.

use jobtile_core::cluster::{NativeKey, SchedulerName};
use jobtile_core::job::{Key, Launcher, Limit, ValueType};
use serde_json::{Value, json};

use super::*;

fn range(keys: &[&'static str]) -> Value {
    one_or_more(either([
        count(),
        table(keys.iter().map(|key| (*key, count(), ""))),
    ]))
}

fn transfer_keys() -> Vec<(&'static str, Value, &'static str)> {
    vec![
        ("from", text(), "A path or a URL."),
        ("to", text(), "A path or a URL."),
        ("if_exists", one_of(["fail", "overwrite", "append"]), ""),
        (
            "delete_after",
            flag(),
            "Remove the job's copy when the job ends.",
        ),
    ]
}

fn native() -> Value {
    let mut schedulers = Vec::new();
    for (key, name) in SchedulerName::ALL {
        if name == SchedulerName::Local {
            continue;
        }
        let mut keys = vec![(
            "options",
            one_or_more(text()),
            "Directives without their prefix.",
        )];
        for native_key in name.native_keys() {
            let shape = match native_key {
                NativeKey::Chunk => one_or_more(text()),
                NativeKey::SlotPerProcess => like("h_vmem"),
            };
            keys.push((native_key.name(), shape, native_key.help()));
        }
        schedulers.push((key, table(keys), ""));
    }
    table(schedulers)
}

fn of_type(value_type: ValueType) -> Value {
    match value_type {
        ValueType::Text => text(),
        ValueType::Like(example) => like(example),
        ValueType::Words => one_or_more(text()),
        ValueType::OneOf(words) => one_of(words.iter().copied()),
        ValueType::Flag => flag(),
        ValueType::Count => count(),
        ValueType::CountOrExactly => either([count(), table([("exactly", count(), "")])]),
        ValueType::Ranges(keys) => range(keys),
        ValueType::Size => like("4GiB"),
        ValueType::Time => like("2h"),
        ValueType::Version => json!({"const": 1}),
        ValueType::Launcher => one_of(Launcher::ALL.map(|(name, _)| name)),
        ValueType::Components => list(keys(Key::is_per_component)),
        ValueType::Release => either([text(), table([("min", text(), "")])]),
        ValueType::ClockRates => {
            let range = table([("min", like("2.5GHz"), ""), ("max", like("2.5GHz"), "")]);
            one_or_more(either([like("2.5GHz"), range]))
        }
        ValueType::FileSystems => file_systems(),
        ValueType::Limits => table(Limit::ALL.map(|(_, key, _)| (key, text(), ""))),
        ValueType::Variables => environment(),
        ValueType::Signal => table([("signal", like("USR1"), ""), ("before", like("10m"), "")]),
        ValueType::Inputs => {
            let mut keys = transfer_keys();
            keys.push((
                "replace",
                named(text()),
                "Text in the file, and what takes its place.",
            ));
            list(table(keys))
        }
        ValueType::Outputs => list(table(transfer_keys())),
        ValueType::Sweep => json!({
            "type": "object",
            "properties": {"rows": {}, "series": {}, "otherwise": {}, "max_running": count()},
        }),
        ValueType::Native => native(),
    }
}

/// The schema of a table that may hold the keys for which `is_wanted` holds.
pub(super) fn keys(is_wanted: fn(Key) -> bool) -> Value {
    let mut properties = Vec::new();
    for key in Key::ALL {
        if is_wanted(*key) {
            properties.push((key.name(), of_type(key.definition().value_type), key.help()));
        }
    }
    table(properties)
}

/// The JSON Schema of a job file.
pub fn job() -> Value {
    document("A jobtile job", keys(|_| true))
}
