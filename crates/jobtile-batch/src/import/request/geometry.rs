//! Converts a script's ranks, nodes, memory, GPUs and features into the keys of a job.

use jobtile_core::diagnostic::{Diagnostic, Span};
use jobtile_core::job::Key;
use jobtile_core::units::Bytes;
use jobtile_core::value::{Item, Table};
use jobtile_schedulers::directives::header::{Header, Part, Per, ScopedAmount, Spanned};

use super::{number, put};
use crate::layout::Group;
use crate::{BatchScript, launch};

fn range(min: u64, max: u64) -> Item {
    if min == max {
        return number(min);
    }
    Table::default()
        .with("min", number(min))
        .with("max", number(max))
        .into()
}

/// Returns the place where a value is stated, or `fallback` if it is not.
fn span_or<'a, T>(stated: &'a Option<Spanned<T>>, fallback: &'a Span) -> &'a Span {
    match stated {
        Some(stated) => &stated.span,
        None => fallback,
    }
}

fn has_feature(part: &Part, name: &str) -> bool {
    part.features.iter().any(|feature| feature.value == name)
}

impl Group<'_> {
    /// Returns the number of ranks that share an amount which is counted per `per`.
    fn ranks_sharing(&self, per: Per) -> u64 {
        match per {
            Per::Cpu => 1,
            Per::Piece => (self.processes / self.part.pieces()).max(1),
            Per::Node => {
                let nodes = self.part.exact_nodes().unwrap_or(1);
                self.ranks_per_node
                    .unwrap_or(self.processes.div_ceil(nodes))
            }
            Per::Job => self.processes,
        }
    }

    fn has_one_piece_per_node(&self) -> bool {
        self.part.nodes.is_some() && self.part.exact_nodes() == Some(self.part.pieces())
    }

    /// Adds the counts of ranks, threads and cores. Those that no directive states point at
    /// `fallback`.
    fn add_size(&self, table: &mut Table, fallback: &Span) {
        let part = self.part;
        let slots_span = span_or(&part.slots, fallback);
        let cpus_span = span_or(&part.cpus_per_piece, fallback);
        put(table, Key::Processes, number(self.processes), slots_span);
        if self.threads > 1 {
            let span = match self.block.and_then(|block| block.threads.as_ref()) {
                Some(threads) if threads.span.source == fallback.source => &threads.span,
                _ => cpus_span,
            };
            put(table, Key::ThreadsPerProcess, number(self.threads), span);
        }
        if self.cores != self.threads {
            put(table, Key::CoresPerProcess, number(self.cores), cpus_span);
        }
        if let Some(per_node) = self.ranks_per_node {
            let span = span_or(&part.slots_per_node, fallback);
            put(table, Key::ProcessesPerNode, number(per_node), span);
        }
        if let Some(Spanned { value, span }) = &part.slots_per_socket {
            put(table, Key::ProcessesPerSocket, number(*value), span);
        }
    }

    /// Keeps the ranks of each piece on one host, as a chunk of PBS is, where nothing else says how they are spread.
    fn keep_pieces_whole(&self, table: &mut Table, span: &Span) {
        let pieces = self.part.pieces();
        let ranks = self.processes / pieces;
        if ranks <= 1 {
            return;
        }
        if pieces == 1 {
            put(table, Key::TotalNodes, number(1), span);
        } else if self.ranks_per_node.is_none() && ranks * pieces == self.processes {
            let tile = Table::default().with("multiple_of", number(ranks * self.cores));
            put(table, Key::TileSize, tile, span);
        }
    }

    /// Adds the memory. In a request of several parts it can only be given per process.
    fn add_memory(&self, table: &mut Table, is_only_part: bool) {
        let Some(memory) = &self.part.memory else {
            return;
        };
        let ScopedAmount {
            quantity: bytes,
            per,
        } = memory.value;
        let (key, bytes) = match per {
            Per::Cpu if is_only_part => {
                (Key::MemoryPerCore, bytes.saturating_mul(self.cpus_per_core))
            }
            Per::Cpu => {
                let cpus = self.cores * self.cpus_per_core;
                (Key::MemoryPerProcess, bytes.saturating_mul(cpus))
            }
            Per::Node if is_only_part => (Key::MemoryPerNode, bytes),
            Per::Piece if is_only_part && self.has_one_piece_per_node() => {
                (Key::MemoryPerNode, bytes)
            }
            Per::Job if is_only_part && self.part.exact_nodes() == Some(1) => {
                (Key::MemoryPerNode, bytes)
            }
            Per::Job if is_only_part => (Key::TotalMemory, bytes),
            Per::Node | Per::Piece | Per::Job => (
                Key::MemoryPerProcess,
                bytes.div_ceil(self.ranks_sharing(per)),
            ),
        };
        put(table, key, Bytes(bytes).to_string(), &memory.span);
    }

    /// Returns the GPUs on each node, if the request is best read as one per node.
    fn gpus_per_node(&self, gpus: u64, per: Per) -> Option<u64> {
        match per {
            Per::Node => Some(gpus),
            Per::Job => {
                if self.part.nodes.is_none() && self.ranks_per_node.is_none() {
                    return None;
                }
                Some(gpus.div_ceil(self.part.exact_nodes()?))
            }
            Per::Cpu | Per::Piece => {
                let is_per_node = self.has_one_piece_per_node() && self.ranks_sharing(per) > 1;
                is_per_node.then_some(gpus)
            }
        }
    }

    /// Adds the GPUs. `job` takes the keys that no component can have. `own_gpus` are those that the launch
    /// line gives each rank.
    fn add_gpus(
        &self,
        component: &mut Table,
        job: &mut Table,
        is_only_part: bool,
        own_gpus: Option<u64>,
    ) {
        let Some(Spanned { value, span }) = &self.part.gpus else {
            return;
        };
        if let Some(model) = &self.part.gpu_type {
            put(job, Key::GpuType, model.value.as_str(), &model.span);
        }
        if let Some(own) = own_gpus
            && own * self.ranks_sharing(value.per) == value.quantity
        {
            put(component, Key::GpusPerProcess, number(own), span);
            return;
        }
        let ScopedAmount {
            quantity: requested,
            per,
        } = *value;
        let per_node = self.gpus_per_node(requested, per);
        let gpus = per_node.unwrap_or(requested);
        let ranks = match per_node {
            Some(_) => self.ranks_sharing(Per::Node),
            None => self.ranks_sharing(per),
        };
        if per_node.is_some() && is_only_part {
            put(job, Key::GpusPerNode, number(gpus), span);
        } else {
            let per_process = number(gpus.div_ceil(ranks));
            put(component, Key::GpusPerProcess, per_process, span);
        }
        if ranks > gpus {
            let per_gpu = number(ranks.div_ceil(gpus));
            put(job, Key::ProcessesPerGpu, per_gpu, span);
        }
        if ranks > 1 {
            put(job, Key::GpuVisibility, "node", span);
        }
    }
}

impl BatchScript {
    /// Adds the keys of the job's geometry. Without `keeps_range`, a range of slots becomes its
    /// minimum.
    pub(crate) fn add_geometry(
        &self,
        table: &mut Table,
        keeps_range: bool,
        notes: &mut Vec<Diagnostic>,
    ) {
        let header = &self.header;
        let layout = self.layout();
        let span = self.size_span();
        let is_only_part = header.parts.len() == 1;
        let has_part_per_group = layout.len() == header.parts.len();

        let mut shared = Table::default();
        let mut components = Vec::new();
        for group in &layout {
            let mut component = Table::default();
            group.add_size(&mut component, group.part.spans().first().unwrap_or(&span));
            if has_part_per_group {
                group.add_memory(&mut component, is_only_part);
            } else {
                group.add_memory(&mut shared, is_only_part);
            }
            let share = self.main_launch().and_then(|launch| launch.gpus);
            let own_gpus = share
                .filter(|share| share.ranks == 1)
                .map(|share| share.gpus);
            group.add_gpus(&mut component, &mut shared, is_only_part, own_gpus);
            components.push(component);
        }
        if components.len() == 1 {
            table.extend(components.remove(0));
        }

        add_nodes(header, table, &span);
        if let [group] = &layout[..]
            && !table.has(Key::TotalNodes.name())
        {
            group.keep_pieces_whole(table, &span);
        }
        // On a single node, some of the keys say nothing.
        if layout.len() == 1 && header.exact_nodes() == Some(1) && table.has(Key::TotalNodes.name())
        {
            table.remove(Key::ProcessesPerNode.name());
            if layout[0].processes <= 1 && header.exclusive.is_none() {
                table.remove(Key::TotalNodes.name());
            }
        }
        table.extend(shared);
        self.add_fill(table, &layout, keeps_range, notes);
        add_features(header, table, layout[0].part, notes);

        if header.parts.len() > 1 && header.exact_nodes().is_some() {
            let message = "the parts of the request had nodes of their own, and may now share them";
            let warning = Diagnostic::warning(message)
                .at([span.clone()])
                .hint("`jobtile plan` shows where they land");
            notes.push(warning);
        }
        if components.len() > 1 {
            let names = launch::names(layout.iter().map(|group| group.block));
            let mut named = Vec::new();
            for (component, name) in components.into_iter().zip(names) {
                named.push(Table::default().with("name", name).followed_by(component));
            }
            put(table, Key::Component, named, &span);
        }
    }

    /// Sets `processes = "fill"` if the script starts as many ranks as it is given room for.
    fn add_fill(
        &self,
        table: &mut Table,
        layout: &[Group<'_>],
        keeps_range: bool,
        notes: &mut Vec<Diagnostic>,
    ) {
        let span = self.size_span();
        let part = layout[0].part;
        let fills_nodes = layout.len() == 1
            && self
                .main_launch()
                .is_some_and(|launch| self.fills_its_nodes(launch));
        if fills_nodes || (keeps_range && self.fills_its_range(layout)) {
            put(table, Key::Processes, "fill", &span);
            if let Some(max) = part.max_slots {
                put(table, Key::TotalCores, range(part.slots(), max), &span);
            }
        } else if part.max_slots.is_some() {
            let warning = Diagnostic::warning("of this range of slots, the least is asked for")
                .at([span])
                .hint("write the number that you want in its place");
            notes.push(warning);
        }
    }
}

fn add_nodes(header: &Header, table: &mut Table, fallback: &Span) {
    let is_stated = header.parts.iter().any(|part| {
        part.nodes.is_some() || (part.slots_per_node.is_some() && part.max_slots.is_none())
    });
    let stated = &header.parts[0].nodes;
    let nodes = if is_stated && let Some(nodes) = header.exact_nodes() {
        number(nodes)
    } else if header.parts.len() == 1
        && let Some(stated) = stated
    {
        range(stated.value.min, stated.value.max)
    } else {
        return;
    };
    put(table, Key::TotalNodes, nodes, span_or(stated, fallback));
}

/// Adds the features that every part asks for, and warns of the others. `first_part` is the
/// part of the first group of ranks.
fn add_features(
    header: &Header,
    table: &mut Table,
    first_part: &Part,
    notes: &mut Vec<Diagnostic>,
) {
    let mut common = Vec::new();
    for feature in header.parts.iter().flat_map(|part| &part.features) {
        if header
            .parts
            .iter()
            .all(|part| has_feature(part, &feature.value))
        {
            common.push(feature);
            continue;
        }
        let message = format!(
            "the feature {} is left out, as a job's features hold for all its nodes",
            feature.value
        );
        notes.push(Diagnostic::warning(message).at([feature.span.clone()]));
    }
    let Some(first) = common.first() else {
        return;
    };
    // A common feature is listed once for each part.
    let names: Vec<&str> = common
        .iter()
        .take(first_part.features.len())
        .map(|feature| feature.value.as_str())
        .collect();
    put(table, Key::Features, names, &first.span);
}
