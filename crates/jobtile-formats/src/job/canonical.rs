//! Gives each value one spelling, so that jobs can be compared, and are written alike whatever
//! format they were read from.

use jobtile_core::fields::{self, list_of, parsed};
use jobtile_core::job::{Key, Limit};
use jobtile_core::units::{BitRate, Bytes, Seconds};
use jobtile_core::value::{Entry, Item, Table, Value};

/// Respells each entry of a table, and drops those for which `spell` returns `None`.
fn map_entries(value: &Value, spell: impl Fn(&Entry) -> Option<Item>) -> Option<Item> {
    let mut table = Table::default();
    for entry in fields::table(value).ok()?.iter() {
        if let Some(item) = spell(entry) {
            table.push(Entry {
                item,
                ..entry.clone()
            });
        }
    }
    Some(table.into())
}

fn variable_spelling(entry: &Entry) -> Item {
    let value = &entry.item.value;
    fields::text(value).unwrap_or(value.to_string()).into()
}

fn limit_spelling(entry: &Entry) -> Item {
    if let Some((limit, _, _)) = Limit::ALL.iter().find(|(_, key, _)| *key == entry.key)
        && let Ok(amount) = limit.amount(&entry.item.value)
    {
        limit.written(amount).into()
    } else {
        entry.item.clone()
    }
}

/// Drops a setting of a file transfer if it has its default value.
fn unless_default(entry: &Entry) -> Option<Item> {
    let is_default =
        entry.item == false.into() || (entry.key == "if_exists" && entry.item == "fail".into());
    if is_default {
        None
    } else {
        Some(entry.item.clone())
    }
}

/// Respells each item of a list, or returns `None` if `spell` does so for any of them.
fn map_items(value: &Value, spell: impl Fn(&Value) -> Option<Item>) -> Option<Item> {
    let Value::List(items) = value else {
        return None;
    };
    items
        .iter()
        .map(|item| spell(&item.value))
        .collect::<Option<Vec<_>>>()
        .map(Item::from)
}

/// Returns the canonical spelling of a key's value, or `None` if the value stays as it is.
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
        Environment => map_entries(value, |entry| Some(variable_spelling(entry)))?,
        Limits => map_entries(value, |entry| Some(limit_spelling(entry)))?,
        StageIn | StageOut => map_items(value, |transfer| map_entries(transfer, unless_default))?,
        Component => map_items(value, |component| {
            Some(canonical(fields::table(component).ok()?).into())
        })?,
        _ if key.is_geometry() => fields::number(0, u32::MAX)(value).ok()?.into(),
        _ => return None,
    })
}

/// Returns a job's table with every value in its canonical spelling. `format` is left out, because
/// each writer adds it in its own way.
pub fn canonical(table: &Table) -> Table {
    let mut canonical = Table::default();
    for entry in table.iter() {
        if entry.key == Key::Format.name() {
            continue;
        }
        let mut entry = entry.clone();
        if let Some(key) = Key::named(&entry.key)
            && let Some(item) = spelling(key, &entry.item.value)
        {
            entry.item = item;
        }
        canonical.push(entry);
    }
    canonical
}

/// Compares two values, ignoring the order of a table's keys.
fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::List(a), Value::List(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(&a.value, &b.value))
        }
        (Value::Table(a), Value::Table(b)) => differing_keys(a, b).is_empty(),
        _ => a == b,
    }
}

/// Lists the keys that only one of the tables has, or whose values differ.
pub fn differing_keys(a: &Table, b: &Table) -> Vec<String> {
    let mut keys = Vec::new();
    for entry in a.iter() {
        let differs = match b.get(&entry.key) {
            None => true,
            // The order of a table's keys counts only in a sweep, where it numbers the members.
            Some(other) if entry.key == "sweep" && entry.item != *other => true,
            Some(other) => !is_same(&entry.item.value, &other.value),
        };
        if differs {
            keys.push(entry.key.clone());
        }
    }
    for entry in b.iter() {
        if !a.has(&entry.key) {
            keys.push(entry.key.clone());
        }
    }
    keys
}
