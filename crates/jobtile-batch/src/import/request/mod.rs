//! Converts a script's request into the keys of a job.

mod geometry;

use jobtile_core::diagnostic::{Diagnostic, Span};
use jobtile_core::job::{Draft, Key};
use jobtile_core::units::Seconds;
use jobtile_core::value::{Item, Table};
use jobtile_schedulers::directives::header::{Header, Topic, value};

use crate::BatchScript;

/// Converts a number into a job's value. One that is too large saturates.
pub fn number(number: u64) -> Item {
    i64::try_from(number).unwrap_or(i64::MAX).into()
}

/// Sets a key, and records the place in the script that its value came from.
pub fn put(table: &mut Table, key: Key, item: impl Into<Item>, span: &Span) {
    table.set(key.name(), Item::at(item, span.clone()));
}

impl BatchScript {
    /// Adds the kept options of the wanted topics as `native` ones for the script's own scheduler.
    pub(crate) fn add_native(&self, table: &mut Table, is_wanted: impl Fn(Topic) -> bool) {
        let mut options = Vec::new();
        for native in &self.header.native_options {
            if native.topic != Topic::Refinement && is_wanted(native.topic) {
                options.push(Item::at(native.text.as_str(), native.span.clone()));
            }
        }
        let mut chunk = Vec::new();
        for resource in self.header.parts.iter().flat_map(|part| &part.chunk) {
            let item = Item::at(resource.value.as_str(), resource.span.clone());
            if !chunk.contains(&item) {
                chunk.push(item);
            }
        }
        let Some(span) = options
            .iter()
            .chain(&chunk)
            .find_map(|item| item.span.clone())
        else {
            return;
        };
        let mut settings = Table::default();
        if !options.is_empty() {
            settings.set("options", options);
        }
        if !chunk.is_empty() {
            settings.set("chunk", chunk);
        }
        let native = Table::default().with(self.script_reader.name().key(), settings);
        put(table, Key::Native, native, &span);
    }

    /// Returns the keys for what is asked of the scheduler, with no program. Without `keeps_range`,
    /// a range of slots becomes its minimum.
    pub(crate) fn request(&self, keeps_range: bool, notes: &mut Vec<Diagnostic>) -> Table {
        let mut table = Table::default();
        if let Some(name) = &self.header.name {
            put(&mut table, Key::Name, name.value.as_str(), &name.span);
        }
        self.add_geometry(&mut table, keeps_range, notes);
        add_site(&self.header, &mut table);
        for native in &self.header.native_options {
            if native.topic != Topic::Refinement {
                continue;
            }
            let message = format!(
                "`{}` is left out, as the job's own keys speak of the same",
                native.text
            );
            let warning = Diagnostic::warning(message)
                .at([native.span.clone()])
                .hint("see whether the new request will do");
            notes.push(warning);
        }
        table
    }

    /// Converts the whole script into a job, with warnings about what the job could not take over.
    pub fn draft(&self) -> (Draft, Vec<Diagnostic>) {
        let mut notes = Vec::new();
        let mut table = self.request(true, &mut notes);
        self.add_program(&mut table, &mut notes);
        let has_warn = add_warn(&self.header, &mut table);
        self.add_native(&mut table, |topic| topic != Topic::Warn || !has_warn);
        let notes = notes.into_iter().map(|note| self.located(note)).collect();
        (table.into(), notes)
    }
}

/// Adds the keys that say where and on what terms the job runs.
fn add_site(header: &Header, table: &mut Table) {
    if let Some(queue) = &header.queue {
        put(table, Key::Queue, queue.value.as_str(), &queue.span);
    }
    if let Some(account) = &header.account {
        put(table, Key::Account, account.value.as_str(), &account.span);
    }
    if let Some(qos) = &header.qos {
        put(table, Key::Qos, qos.value.as_str(), &qos.span);
    }
    if let Some(limit) = &header.walltime {
        let walltime = Seconds(limit.value).to_string();
        put(table, Key::Walltime, walltime, &limit.span);
    }
    if let Some(span) = &header.exclusive {
        put(table, Key::Exclusive, true, span);
    }
    if let Some(span) = &header.cyclic {
        put(table, Key::Distribution, "cyclic", span);
    }
    if let Some(hosts) = &header.hosts {
        put(table, Key::Hosts, hosts.value.to_string(), &hosts.span);
    }
    if let Some(requeue) = &header.requeue
        && requeue.value
    {
        put(table, Key::Requeue, true, &requeue.span);
    }
}

/// Adds `warn` if the signal comes within the time limit, and returns whether it did.
fn add_warn(header: &Header, table: &mut Table) -> bool {
    let Some(warn) = &header.warn else {
        return false;
    };
    let before = warn.value.seconds_before;
    if value(&header.walltime).is_none_or(|limit| limit <= before) {
        return false;
    }
    let settings = Table::default()
        .with("signal", warn.value.signal.as_str())
        .with("before", Seconds(before).to_string());
    put(table, Key::Warn, settings, &warn.span);
    true
}
