//! The jobs that a sweep stands for: one member, the sizes that members have, and the allocation of a packed sweep.

use std::collections::HashMap;

use super::sweep::PACK_KEYS;
use super::{Draft, Job, Key, Sweep};
use crate::cluster::Cluster;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::value::{Item, Table, Value};

/// Each size is planned by itself, and is an array of its own for a scheduler.
const MAX_SIZES: usize = 1000;

/// The keys that the allocation of a packed sweep takes over from the job. All others describe a member.
pub const SHARED_WITH_PACK: [Key; 22] = [
    Key::Queue,
    Key::Features,
    Key::Hosts,
    Key::Exclusive,
    Key::MixedNodes,
    Key::GpuType,
    Key::Architecture,
    Key::OperatingSystem,
    Key::Kernel,
    Key::CpuSpeed,
    Key::VirtualMemoryPerNode,
    Key::DiskPerNode,
    Key::NetworkBandwidth,
    Key::User,
    Key::Group,
    Key::NotBefore,
    Key::Account,
    Key::Qos,
    Key::After,
    Key::AfterAny,
    Key::Requeue,
    Key::Native,
];

/// What the sweep has under `name`, or else the whole sweep, which is where a message about that value points.
fn written<'a>(table: &'a Table, name: &str) -> Option<&'a Item> {
    let sweep = table.get(Key::Sweep.name())?;
    match &sweep.value {
        Value::Table(keys) => keys.get(name).or(keys.get("rows")).or(Some(sweep)),
        _ => Some(sweep),
    }
}

/// Gives the draft those counts and sizes that its sweep sets, as one member has them.
pub(super) fn apply_sizes(draft: &mut Draft, sweep: &Sweep, diagnostics: &mut Diagnostics) {
    let index = draft.sized_as.unwrap_or(1);
    for key in sweep.size_keys() {
        let name = key.name();
        let text = sweep.value(index, name).unwrap_or_default();
        let item = Item {
            value: text.parse().map_or(Value::Text(text), Value::Integer),
            span: written(&draft.table, name).and_then(|item| item.span.clone()),
        };
        if draft.sized_as.is_none() && draft.table.get(name).is_some_and(|own| *own != item) {
            let message =
                format!("the sweep sets `{name}` for each member, so this value is not used");
            diagnostics.push(Diagnostic::advice(message).at(draft.span(key)));
        }
        draft.table.set(name, item);
    }
}

/// Divides members into groups of equal sizes, in the order in which those first occur.
pub fn group_by_size<E>(
    indices: impl Iterator<Item = u32>,
    mut sizes_of: impl FnMut(u32) -> Result<Vec<String>, E>,
) -> Result<Vec<Vec<u32>>, E> {
    let mut groups: Vec<Vec<u32>> = Vec::new();
    let mut positions = HashMap::new();
    for index in indices {
        let position = *positions.entry(sizes_of(index)?).or_insert(groups.len());
        if position == groups.len() {
            groups.push(Vec::new());
        }
        groups[position].push(index);
    }
    Ok(groups)
}

impl Job {
    /// The member that has these values, as a sweep of one. Its cost does not depend on the size of this sweep.
    pub fn member(
        &self,
        cluster: &Cluster,
        values: &[(String, String)],
    ) -> Result<Self, Diagnostics> {
        let own = &self.draft;
        let mut sweep = Table::default();
        let mut row = Table::default();
        for (name, value) in values {
            if Sweep::size_key(name).is_none() {
                row.set(name, value.as_str());
                continue;
            }
            let span = written(&own.table, name).and_then(|item| item.span.clone());
            sweep.set(
                name,
                Item {
                    span,
                    ..vec![value.as_str()].into()
                },
            );
        }
        if !row.is_empty() {
            sweep.set("rows", vec![row]);
        }
        if let Some(max_running) = self.sweep.as_ref().and_then(|sweep| sweep.max_running) {
            sweep.set("max_running", max_running);
        }
        let sweep = sweep.with_some("pack", self.pack_item().cloned());
        let is_replaced = |key: &str| {
            key == Key::Sweep.name() || (sweep.has(key) && Sweep::size_key(key).is_some())
        };
        let others: Table = own
            .table
            .iter()
            .filter(|entry| !is_replaced(&entry.key))
            .cloned()
            .collect();
        let draft = Draft {
            table: others.with(Key::Sweep.name(), sweep),
            origins: own.origins.clone(),
            credentials: own.credentials.clone(),
            sweep_with_passwords: None,
            remarks: own.remarks.clone(),
            impossible: own.impossible.clone(),
            cpu_means: own.cpu_means,
            sized_as: None,
        };
        let mut diagnostics = Diagnostics::default();
        Self::read(draft, cluster, &mut diagnostics).ok_or(diagnostics)
    }

    /// The members in groups of equal sizes. `chosen` are those that count, if not all do.
    pub fn members_by_size(&self, chosen: Option<&[u32]>) -> Result<Vec<Vec<u32>>, Diagnostic> {
        let indices: Vec<u32> = match chosen {
            Some(chosen) => chosen.to_vec(),
            None => (1..=self.members()).collect(),
        };
        let Some(sweep) = self.sweep.as_ref().filter(|sweep| sweep.is_sized()) else {
            return Ok(vec![indices]);
        };
        let keys = sweep.size_keys();
        let groups = group_by_size(indices.into_iter(), |index| {
            let values = keys.iter().filter_map(|key| sweep.value(index, key.name()));
            Ok::<_, Diagnostic>(values.collect())
        })?;
        if groups.len() > MAX_SIZES {
            let message = format!("the sweep's members have {} different sizes", groups.len());
            let hint = format!("round them, so that there are at most {MAX_SIZES}");
            return Err(Diagnostic::error(message)
                .at(self.draft.span(Key::Sweep))
                .hint(hint));
        }
        Ok(groups)
    }

    fn pack_item(&self) -> Option<&Item> {
        self.sweep.as_ref().filter(|sweep| sweep.is_packed)?;
        written(&self.draft.table, "pack")
    }

    /// The allocation that `pack` describes, as a job that fills it with ranks of one core.
    pub fn pack(&self, cluster: &Cluster) -> Result<Option<Self>, Diagnostics> {
        let Some(Value::Table(pack)) = self.pack_item().map(|item| &item.value) else {
            return Ok(None);
        };
        let is_shared = |name: &str| SHARED_WITH_PACK.iter().any(|key| key.name() == name);
        let shared = self
            .draft
            .table
            .iter()
            .filter(|entry| is_shared(&entry.key));
        let mut table: Table = shared.cloned().collect();
        for entry in pack
            .iter()
            .filter(|entry| PACK_KEYS.contains(&entry.key.as_str()))
        {
            table.set(&entry.key, entry.item.clone());
        }
        table.set(Key::Name.name(), self.name.as_str());
        table.set(Key::Command.name(), "true");
        table.set(Key::Launcher.name(), "direct");
        table.set(Key::Processes.name(), "fill");
        let counts = [
            Key::TotalNodes,
            Key::TotalSockets,
            Key::TotalCores,
            Key::TotalHwthreads,
        ];
        if !counts.iter().any(|key| table.has(key.name())) {
            table.set(Key::TotalNodes.name(), 1u32);
        }
        let mut diagnostics = Diagnostics::default();
        let job = Self::read(table.into(), cluster, &mut diagnostics);
        job.map(Some).ok_or(diagnostics)
    }
}
