//! A script's request as the keys of a job.

use jobtile_core::diagnostic::{Diagnostic, Span};
use jobtile_core::job::{Draft, Key};
use jobtile_core::units::{Bytes, Seconds};
use jobtile_core::value::{Item, Table};

use super::Batch;
use super::header::{At, Header, Per, Topic, value};
use super::layout::Group;

pub fn number(number: u64) -> Item {
    i64::try_from(number).unwrap_or(i64::MAX).into()
}

pub fn put(table: &mut Table, key: Key, item: impl Into<Item>, span: &Span) {
    table.set(key.name(), Item::at(item, span.clone()));
}

fn range(least: u64, most: u64) -> Item {
    if least == most {
        number(least)
    } else {
        Table::default()
            .with("min", number(least))
            .with("max", number(most))
            .into()
    }
}

impl Group<'_> {
    /// The ranks among which an amount is shared.
    fn ranks_for(&self, per: Per) -> u64 {
        match per {
            Per::Cpu => 1,
            Per::Piece => (self.processes / self.part.pieces()).max(1),
            Per::Node => self.a_node.unwrap_or(
                self.processes
                    .div_ceil(self.part.exact_nodes().unwrap_or(1)),
            ),
            Per::Job => self.processes,
        }
    }

    fn has_a_piece_a_node(&self) -> bool {
        self.part.nodes.is_some() && self.part.exact_nodes() == Some(self.part.pieces())
    }

    fn add_size(&self, table: &mut Table, span: &Span) {
        let part = self.part;
        let at = |stated: &Option<At<u64>>| {
            stated
                .as_ref()
                .map_or(span.clone(), |stated| stated.span.clone())
        };
        let threads = self
            .block
            .and_then(|block| Some(block.threads.as_ref()?.span.clone()))
            .filter(|own| own.source == span.source);
        put(
            table,
            Key::Processes,
            number(self.processes),
            &at(&part.slots),
        );
        if self.threads > 1 {
            put(
                table,
                Key::ThreadsPerProcess,
                number(self.threads),
                &threads.unwrap_or(at(&part.cpus_a_piece)),
            );
        }
        if self.cores != self.threads {
            put(
                table,
                Key::CoresPerProcess,
                number(self.cores),
                &at(&part.cpus_a_piece),
            );
        }
        self.a_node.into_iter().for_each(|each| {
            put(
                table,
                Key::ProcessesPerNode,
                number(each),
                &at(&part.slots_a_node),
            )
        });
        part.slots_a_socket.iter().for_each(|each| {
            put(
                table,
                Key::ProcessesPerSocket,
                number(each.value),
                &each.span,
            )
        });
    }

    fn add_memory(&self, table: &mut Table, is_only: bool) {
        let Some(At {
            value: (bytes, per),
            span,
        }) = &self.part.memory
        else {
            return;
        };
        let (key, bytes) = match per {
            Per::Cpu if is_only => (Key::MemoryPerCore, bytes.saturating_mul(self.cpus_a_core)),
            Per::Cpu => (
                Key::MemoryPerProcess,
                bytes.saturating_mul(self.cores * self.cpus_a_core),
            ),
            Per::Node if is_only => (Key::MemoryPerNode, *bytes),
            Per::Piece if is_only && self.has_a_piece_a_node() => (Key::MemoryPerNode, *bytes),
            Per::Job if is_only && self.part.exact_nodes() == Some(1) => {
                (Key::MemoryPerNode, *bytes)
            }
            Per::Job if is_only => (Key::TotalMemory, *bytes),
            _ => (Key::MemoryPerProcess, bytes.div_ceil(self.ranks_for(*per))),
        };
        put(table, key, Bytes(bytes).to_string(), span);
    }

    /// `job` takes the keys that no component can have.
    fn add_gpus(&self, table: &mut Table, job: &mut Table, is_only: bool) {
        let Some(At {
            value: (gpus, per),
            span,
        }) = &self.part.gpus
        else {
            return;
        };
        let nodes = self
            .part
            .exact_nodes()
            .filter(|_| self.part.nodes.is_some() || self.a_node.is_some());
        let a_node = match per {
            Per::Node => Some(*gpus),
            Per::Job => nodes.map(|nodes| gpus.div_ceil(nodes)),
            _ => Some(*gpus).filter(|_| self.has_a_piece_a_node() && self.ranks_for(*per) > 1),
        };
        let (gpus, ranks) = a_node.map_or((*gpus, self.ranks_for(*per)), |gpus| {
            (gpus, self.ranks_for(Per::Node))
        });
        match a_node.filter(|_| is_only) {
            Some(gpus) => put(job, Key::GpusPerNode, number(gpus), span),
            None => put(
                table,
                Key::GpusPerProcess,
                number(gpus.div_ceil(ranks)),
                span,
            ),
        }
        if ranks > gpus {
            put(
                job,
                Key::ProcessesPerGpu,
                number(ranks.div_ceil(gpus)),
                span,
            );
        }
        if ranks > 1 {
            put(job, Key::GpuVisibility, "node", span);
        }
        self.part
            .gpu_type
            .iter()
            .for_each(|model| put(job, Key::GpuType, model.value.as_str(), &model.span));
    }
}

impl Header {
    fn add_site(&self, table: &mut Table) {
        for (key, stated) in [
            (Key::Queue, &self.queue),
            (Key::Account, &self.account),
            (Key::Qos, &self.qos),
        ] {
            stated
                .iter()
                .for_each(|stated| put(table, key, stated.value.as_str(), &stated.span));
        }
        self.walltime.iter().for_each(|limit| {
            put(
                table,
                Key::Walltime,
                Seconds(limit.value).to_string(),
                &limit.span,
            )
        });
        self.exclusive
            .iter()
            .for_each(|span| put(table, Key::Exclusive, true, span));
        self.cyclic
            .iter()
            .for_each(|span| put(table, Key::Distribution, "cyclic", span));
        self.hosts
            .iter()
            .for_each(|hosts| put(table, Key::Hosts, hosts.value.to_string(), &hosts.span));
        self.requeue
            .iter()
            .filter(|requeue| requeue.value)
            .for_each(|requeue| put(table, Key::Requeue, true, &requeue.span));
    }

    fn add_nodes(&self, table: &mut Table, span: &Span) {
        let is_stated = self.parts.iter().any(|part| {
            part.nodes.is_some() || part.slots_a_node.is_some() && part.most_slots.is_none()
        });
        let stated = self.parts[0].nodes.as_ref();
        let nodes = self
            .exact_nodes()
            .filter(|_| is_stated)
            .map(|nodes| (nodes, nodes))
            .or(stated
                .filter(|_| self.parts.len() == 1)
                .map(|nodes| nodes.value));
        nodes.into_iter().for_each(|(least, most)| {
            put(
                table,
                Key::TotalNodes,
                range(least, most),
                stated.map_or(span, |nodes| &nodes.span),
            )
        });
    }
}

impl Batch {
    fn add_geometry(
        &self,
        table: &mut Table,
        layout: &[Group<'_>],
        keeps_range: bool,
        notes: &mut Vec<Diagnostic>,
    ) {
        let (span, mut shared) = (self.size_span(), Table::default());
        let mut own: Vec<Table> = Vec::new();
        for group in layout {
            let (mut table, has_part) = (Table::default(), layout.len() == self.header.parts.len());
            group.add_size(
                &mut table,
                &group
                    .part
                    .spans()
                    .into_iter()
                    .next()
                    .unwrap_or(span.clone()),
            );
            group.add_memory(
                if has_part { &mut table } else { &mut shared },
                self.header.parts.len() == 1,
            );
            group.add_gpus(&mut table, &mut shared, self.header.parts.len() == 1);
            own.push(table);
        }
        if let [only] = &mut own[..] {
            table.extend(std::mem::take(only));
        }
        self.header.add_nodes(table, &span);
        if layout.len() == 1
            && self.header.exact_nodes() == Some(1)
            && table.has(Key::TotalNodes.name())
        {
            table.remove(Key::ProcessesPerNode.name());
            table.retain(|entry| {
                entry.key != Key::TotalNodes.name()
                    || layout[0].processes > 1
                    || self.header.exclusive.is_some()
            });
        }
        table.extend(shared);
        let part = layout[0].part;
        let fills = self
            .main_launch()
            .is_some_and(|launch| self.fills_its_nodes(launch));
        if layout.len() == 1 && fills || keeps_range && self.fills_its_range(layout) {
            put(table, Key::Processes, "fill", &span);
            part.most_slots
                .into_iter()
                .for_each(|most| put(table, Key::TotalCores, range(part.slots(), most), &span));
        } else if part.most_slots.is_some() {
            let warning = Diagnostic::warning("of this range of slots, the least is asked for");
            notes.push(
                warning
                    .at([span.clone()])
                    .hint("write the number that you want in its place"),
            );
        }
        let is_everywhere = |feature: &&At<String>| {
            self.header
                .parts
                .iter()
                .all(|part| part.features.iter().any(|own| own.value == feature.value))
        };
        let (features, others): (Vec<_>, Vec<_>) = self
            .header
            .parts
            .iter()
            .flat_map(|part| &part.features)
            .partition(is_everywhere);
        if let Some(first) = features.first() {
            put(
                table,
                Key::Features,
                features[..part.features.len().min(features.len())]
                    .iter()
                    .map(|one| one.value.as_str())
                    .collect::<Vec<_>>(),
                &first.span,
            );
        }
        notes.extend(others.iter().map(|one| {
            Diagnostic::warning(format!(
                "the feature {} is left out, as a job's features hold for all its nodes",
                one.value
            ))
            .at([one.span.clone()])
        }));
        if self.header.parts.len() > 1 && self.header.exact_nodes().is_some() {
            let warning = Diagnostic::warning(
                "the parts of the request had nodes of their own, and may now share them",
            );
            notes.push(
                warning
                    .at([span.clone()])
                    .hint("`jobtile plan` shows where they land"),
            );
        }
        if own.len() > 1 {
            let names = super::launch::names(layout.iter().map(|group| group.block));
            let named = own
                .into_iter()
                .zip(names)
                .map(|(own, name)| Table::default().with("name", name).followed_by(own));
            put(table, Key::Component, named.collect::<Vec<_>>(), &span);
        }
    }

    /// The options of these topics, as they are passed to the script's own scheduler.
    pub(super) fn add_native(&self, table: &mut Table, is_wanted: impl Fn(Topic) -> bool) {
        let options: Vec<Item> = self
            .header
            .kept
            .iter()
            .filter(|kept| kept.topic != Topic::Refinement && is_wanted(kept.topic))
            .map(|kept| Item::at(kept.text.as_str(), kept.span.clone()))
            .collect();
        let mut chunk: Vec<Item> = Vec::new();
        for resource in self.header.parts.iter().flat_map(|part| &part.chunk) {
            let item = Item::at(resource.value.as_str(), resource.span.clone());
            chunk.extend((!chunk.contains(&item)).then_some(item));
        }
        let Some(span) = options
            .iter()
            .chain(&chunk)
            .find_map(|item| item.span.clone())
        else {
            return;
        };
        let filled = |items: Vec<Item>| Some(items).filter(|items| !items.is_empty());
        let own = Table::default()
            .with_some("options", filled(options))
            .with_some("chunk", filled(chunk));
        put(
            table,
            Key::Native,
            Table::default().with(self.dialect.name().key(), own),
            &span,
        );
    }

    /// What is asked of the scheduler, with no program. Without `keeps_range`, a range of slots is its least.
    pub(super) fn request(&self, keeps_range: bool, notes: &mut Vec<Diagnostic>) -> Table {
        let mut table = Table::default();
        self.header
            .name
            .iter()
            .for_each(|name| put(&mut table, Key::Name, name.value.as_str(), &name.span));
        self.add_geometry(&mut table, &self.layout(), keeps_range, notes);
        self.header.add_site(&mut table);
        for kept in self
            .header
            .kept
            .iter()
            .filter(|kept| kept.topic == Topic::Refinement)
        {
            let warning = Diagnostic::warning(format!(
                "`{}` is left out, as the job's own keys speak of the same",
                kept.text
            ));
            notes.push(
                warning
                    .at([kept.span.clone()])
                    .hint("see whether the new request will do"),
            );
        }
        table
    }

    /// The whole job, and what it could not take over.
    pub fn draft(&self) -> (Draft, Vec<Diagnostic>) {
        let mut notes = Vec::new();
        let mut table = self.request(true, &mut notes);
        self.add_program(&mut table, &mut notes);
        let warn =
            self.header.warn.as_ref().filter(|warn| {
                value(&self.header.walltime).is_some_and(|limit| limit > warn.value.1)
            });
        if let Some(At {
            value: (signal, before),
            span,
        }) = warn
        {
            put(
                &mut table,
                Key::Warn,
                Table::default()
                    .with("signal", signal.as_str())
                    .with("before", Seconds(*before).to_string()),
                span,
            );
        }
        self.add_native(&mut table, |topic| topic != Topic::Warn || warn.is_none());
        (
            table.into(),
            notes.into_iter().map(|note| self.located(note)).collect(),
        )
    }
}
