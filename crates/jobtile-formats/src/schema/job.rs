//! The schema of a job. It follows from the table of keys.

use jobtile_core::cluster::{NativeKey, SchedulerName};
use jobtile_core::job::{IfExists, Key, Launcher, Limit, ValueType};
use serde_json::{Value, json};

use super::shapes::{
    Property, count, document, either, environment, file_systems, flag, key, like, list, named,
    one_of, one_or_more, table, text, words,
};

/// One or more counts, each of which may be a table of bounds with these names.
fn ranges(bound_names: &[&'static str]) -> Value {
    let mut bounds = Vec::new();
    for name in bound_names {
        bounds.push(key(name, count()));
    }
    one_or_more(either([count(), table(bounds)]))
}

fn transfer_keys() -> Vec<Property> {
    vec![
        key("from", text()).help("A path or a URL."),
        key("to", text()).help("A path or a URL."),
        key("if_exists", one_of(IfExists::ALL.map(|(name, _)| name))),
        key("delete_after", flag()).help("Remove the job's copy when the job ends."),
    ]
}

fn native() -> Value {
    let mut schedulers = Vec::new();
    for (name, scheduler) in SchedulerName::ALL {
        if scheduler == SchedulerName::Local {
            continue;
        }
        let mut keys = vec![key("options", words()).help("Directives without their prefix.")];
        for native_key in scheduler.native_keys() {
            let shape = match native_key {
                NativeKey::Chunk => words(),
                NativeKey::SlotPerProcess => like("h_vmem"),
            };
            keys.push(key(native_key.name(), shape).help(native_key.help()));
        }
        schedulers.push(key(name, table(keys)));
    }
    table(schedulers)
}

fn of_type(value_type: ValueType) -> Value {
    match value_type {
        ValueType::Text => text(),
        ValueType::Like(example) => like(example),
        ValueType::Words => words(),
        ValueType::OneOf(names) => one_of(names.iter().copied()),
        ValueType::Flag => flag(),
        ValueType::Count => count(),
        ValueType::CountOrExactly => either([count(), table([key("exactly", count())])]),
        ValueType::Ranges(bound_names) => ranges(bound_names),
        ValueType::Size => like("4GiB"),
        ValueType::Time => like("2h"),
        ValueType::Version => json!({"const": 1}),
        ValueType::Launcher => one_of(Launcher::ALL.map(|(name, _)| name)),
        ValueType::Components => list(component()),
        ValueType::Release => either([text(), table([key("min", text())])]),
        ValueType::ClockRates => {
            let range = table([key("min", like("2.5GHz")), key("max", like("2.5GHz"))]);
            one_or_more(either([like("2.5GHz"), range]))
        }
        ValueType::FileSystems => file_systems(),
        ValueType::Limits => table(Limit::ALL.map(|(_, name, _)| key(name, text()))),
        ValueType::Variables => environment(),
        ValueType::Signal => table([key("signal", like("USR1")), key("before", like("10m"))]),
        ValueType::Inputs => {
            let mut keys = transfer_keys();
            keys.push(
                key("replace", named(text())).help("Text in the file, and what takes its place."),
            );
            list(table(keys))
        }
        ValueType::Outputs => list(table(transfer_keys())),
        ValueType::Sweep => json!({
            "type": "object",
            "properties": {"rows": {}, "series": {}, "otherwise": {}, "max_running": count(), "pack": {}},
        }),
        ValueType::Native => native(),
    }
}

fn property(job_key: Key) -> Property {
    let schema = of_type(job_key.definition().value_type);
    key(job_key.name(), schema).help(job_key.help())
}

/// The schema of a `[[component]]`.
fn component() -> Value {
    let keys = Key::ALL
        .iter()
        .copied()
        .filter(|key| key.is_per_component());
    table(keys.map(property))
}

/// The schema of a table that may hold any key of a job.
pub(super) fn all_keys() -> Value {
    table(Key::ALL.iter().copied().map(property))
}

/// The JSON Schema of a job file.
pub fn job() -> Value {
    document("A jobtile job", all_keys())
}
