//! One spelling for each value, so that jobs can be compared and are written alike whatever they were read from.

use jobtile_core::fields::{self, list_of, parsed};
use jobtile_core::job::{Key, Limit};
use jobtile_core::units::{BitRate, Bytes, Seconds};
use jobtile_core::value::{Entry, Item, Table, Value};

fn each_entry(value: &Value, spell: impl Fn(&Entry) -> Option<Item>) -> Option<Item> {
    let entries = fields::table(value).ok()?.iter();
    let spelt = entries.filter_map(|entry| {
        Some(Entry {
            item: spell(entry)?,
            ..entry.clone()
        })
    });
    Some(Table::from_iter(spelt).into())
}

fn each_item(value: &Value, spell: impl Fn(&Value) -> Option<Item>) -> Option<Item> {
    let Value::List(items) = value else {
        return None;
    };
    items
        .iter()
        .map(|item| spell(&item.value))
        .collect::<Option<Vec<_>>>()
        .map(Item::from)
}

/// Nothing where the value stays as it is.
fn spelling(key: Key, value: &Value) -> Option<Item> {
    use Key::*;
    Some(match key {
        Command | Arguments | LauncherArgs => fields::arguments(value).ok()?.into(),
        Setup | Annotations | Features | After | AfterAny => {
            list_of(fields::text)(value).ok()?.into()
        }
        Walltime | TotalCpuTime | CpuTimePerNode => {
            parsed::<Seconds>(value).ok()?.to_string().into()
        }
        MemoryPerProcess | MemoryPerCore | MemoryPerNode | TotalMemory | VirtualMemoryPerNode
        | TotalVirtualMemory | DiskPerNode | TotalDisk => {
            parsed::<Bytes>(value).ok()?.to_string().into()
        }
        NetworkBandwidth => parsed::<BitRate>(value).ok()?.to_string().into(),
        Hosts => fields::hosts(value).ok()?.to_string().into(),
        Name => fields::text(value).ok()?.into(),
        Account | Queue | Qos | GpuType => fields::word(value).ok()?.into(),
        Launcher | MixedNodes | Distribution | GpuVisibility | MemoryPolicy => {
            fields::word(value).ok()?.to_ascii_lowercase().into()
        }
        Processes if fields::word(value).is_ok_and(|word| word.eq_ignore_ascii_case("fill")) => {
            "fill".into()
        }
        _ if key.is_flag() => fields::flag(value).ok()?.into(),
        Environment => each_entry(value, |entry| {
            Some(
                fields::text(&entry.item.value)
                    .unwrap_or(entry.item.value.to_string())
                    .into(),
            )
        })?,
        Limits => each_entry(value, |entry| {
            let limit = Limit::ALL
                .iter()
                .find(|(_, key, _)| *key == entry.key)
                .map(|(limit, _, _)| *limit);
            let spelt =
                limit.and_then(|limit| Some(limit.written(limit.amount(&entry.item.value).ok()?)));
            Some(spelt.map_or(entry.item.clone(), Item::from))
        })?,
        StageIn | StageOut => each_item(value, |transfer| {
            let is_default = |entry: &Entry| {
                entry.item == false.into()
                    || entry.key == "if_exists" && entry.item == "fail".into()
            };
            each_entry(transfer, |entry| {
                (!is_default(entry)).then(|| entry.item.clone())
            })
        })?,
        Component => each_item(value, |component| {
            Some(canonical(fields::table(component).ok()?).into())
        })?,
        _ if key.is_geometry() => fields::number(0, u32::MAX)(value).ok()?.into(),
        _ => return None,
    })
}

/// Without `format`, which each writer adds in its own way.
pub fn canonical(table: &Table) -> Table {
    let entries = table
        .iter()
        .filter(|entry| entry.key != Key::Format.name())
        .map(|entry| {
            let spelt = Key::named(&entry.key).and_then(|key| spelling(key, &entry.item.value));
            Entry {
                item: spelt.unwrap_or(entry.item.clone()),
                ..entry.clone()
            }
        });
    entries.collect()
}

/// The order of a table's keys counts only in a sweep, where it numbers the members.
fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::List(a), Value::List(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(&a.value, &b.value))
        }
        (Value::Table(a), Value::Table(b)) => differing_keys(a, b).is_empty(),
        _ => a == b,
    }
}

pub fn differing_keys(a: &Table, b: &Table) -> Vec<String> {
    let differs = |entry: &&Entry| {
        b.get(&entry.key).is_none_or(|other| {
            !is_same(&entry.item.value, &other.value)
                || entry.key == "sweep" && entry.item != *other
        })
    };
    let keys = a
        .iter()
        .filter(differs)
        .chain(b.iter().filter(|entry| !a.has(&entry.key)));
    keys.map(|entry| entry.key.clone()).collect()
}
