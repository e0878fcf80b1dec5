//! Reads a translation back as its own scheduler would, and warns of each way in which it differs from the original.

use jobtile_core::diagnostic::{Diagnostic, Source, Span};
use jobtile_core::request::Shape;
use jobtile_core::units::{Bytes, Seconds};
use jobtile_core::words::count;
use jobtile_schedulers::capabilities::RequestForm;
use jobtile_schedulers::directives::header::{
    Header, Part, Per, ScopedAmount, Spanned, Spread, value,
};

use super::Translator;
use crate::launch::{Launch, LaunchKind, programs_of};
use crate::shell::{Language, THREADS};
use crate::{BatchScript, Context, first_line};

/// Each launch is placed, so a generated script with thousands of them is only sampled.
const MAX_LAUNCHES: usize = 64;

type Stated = Option<Spanned<ScopedAmount>>;

/// Returns how much memory or how many GPUs a whole request is for, or `None` if that depends on what it is given.
fn total(header: &Header, amount: fn(&Part) -> &Stated) -> Option<u64> {
    let mut total: u64 = 0;
    for part in &header.parts {
        let Some(ScopedAmount { quantity, per }) = value(amount(part)) else {
            continue;
        };
        let times = match per {
            Per::Cpu => part.cpus(),
            Per::Piece => part.pieces(),
            Per::Node => part.exact_nodes()?,
            Per::Job => 1,
        };
        total = total.saturating_add(quantity.saturating_mul(times));
    }
    Some(total)
}

/// A translation beside its original.
struct Comparison<'a> {
    old: &'a BatchScript,
    new: &'a BatchScript,
    /// The warnings that the translation has already.
    known: &'a [Diagnostic],
    /// Whether the new request is for whole hosts. It may say so by an expression, whose value cannot be read back.
    takes_whole_hosts: bool,
    differences: Vec<Diagnostic>,
}

impl Translator<'_> {
    /// Returns a warning for each difference that `known` does not tell of. `replaced` are the launches that have
    /// been written anew.
    pub(super) fn differences(
        &self,
        text: &str,
        replaced: &[&Launch],
        known: &[Diagnostic],
    ) -> Vec<Diagnostic> {
        let context = Context {
            cluster: &self.asked.cluster,
            mpi: self.mpi,
            ignored: &[],
        };
        let source = Source::new("the translation", text);
        let read = BatchScript::read(&source, text.as_bytes(), self.target, context);
        let Some(new) = read.ok().filter(|new| new.obscuring().is_empty()) else {
            let warning = Diagnostic::warning(
                "the translation cannot be read back, so it was not compared with the original",
            );
            return vec![warning.hint("`jobtile check` on the new script says why")];
        };
        let mut comparison = Comparison {
            old: self.batch,
            new: &new,
            known,
            takes_whole_hosts: new.header.exclusive.is_some()
                || (self.target.capabilities().request_form == RequestForm::MatchedSlots
                    && matches!(self.asked.request.need.shape, Shape::WholeNodes { .. })),
            differences: Vec::new(),
        };
        comparison.compare_size();
        comparison.compare_resources();
        comparison.compare_name();
        comparison.compare_commands();
        // A body in another language may be wrapped in bash, and then shows no launches.
        if new.body.language == self.batch.body.language && new.body.language != Language::Other {
            comparison.compare_launches(replaced);
            comparison.compare_threads();
        }
        comparison.differences
    }
}

impl Comparison<'_> {
    fn differs(&mut self, span: &Span, message: String) {
        if self
            .differences
            .iter()
            .all(|earlier| earlier.message != message)
        {
            let warning = Diagnostic::warning(message).at([first_line(span)]);
            self.differences
                .push(warning.hint("change the new script, if the job depends on that"));
        }
    }

    /// Whether a warning already says that a directive is left out.
    fn is_left_out(&self, span: &Span) -> bool {
        self.known
            .iter()
            .any(|note| note.spans.contains(span) && note.message.contains("is left out"))
    }

    fn compare_size(&mut self) {
        let (old, new) = (&self.old.header, &self.new.header);
        let span = self.old.size_span();
        // The request for a scheduler that matches slots one by one has its own warning.
        let can_count_hosts =
            self.new.script_reader.capabilities().request_form != RequestForm::MatchedSlots;
        if let Some(hosts) = old.exact_nodes()
            && can_count_hosts
            && new.exact_nodes() != Some(hosts)
        {
            let now = new
                .exact_nodes()
                .map_or("any number".into(), |hosts| hosts.to_string());
            self.differs(
                &span,
                format!("the job had {}, and now gets {now}", count(hosts, "host")),
            );
        }
        let is_lone = self.old.main_launch().is_some_and(|launch| {
            launch.launch_kind == LaunchKind::Nothing
                && !launch.starts_workers
                && launch.hidden_because.is_none()
        });
        if is_lone
            && old.parts[0].spread == Spread::Unknown
            && old.slots() > 1
            && new.exact_nodes() != Some(1)
        {
            let message = "the old site may have kept the slots on one host, and they may now fall on several";
            self.differs(&span, message.into());
        }
        let cpus_per_core = self.old.layout()[0].cpus_per_core;
        let (before, now) = (old.cpus() / cpus_per_core, new.cpus());
        if now < before && !self.takes_whole_hosts {
            self.differs(
                &span,
                format!(
                    "the job had {}, and now asks for {now}",
                    count(before, "core")
                ),
            );
        }
        if let Some(exclusive) = &old.exclusive
            && !self.takes_whole_hosts
            && !self.is_left_out(exclusive)
        {
            self.differs(
                exclusive,
                "the job had its nodes to itself, and may now share them".into(),
            );
        }
    }

    fn compare_resources(&mut self) {
        let (old, new) = (&self.old.header, &self.new.header);
        if let Some(limit) = &old.walltime
            && value(&new.walltime).is_none_or(|now| now < limit.value || now > limit.value + 60)
        {
            let now = value(&new.walltime)
                .map_or("the site's own".into(), |now| Seconds(now).to_string());
            self.differs(
                &limit.span,
                format!(
                    "the time limit was {}, and is now {now}",
                    Seconds(limit.value)
                ),
            );
        }
        if let Some((span, before, now)) = self.changed(|part| &part.gpus) {
            self.differs(
                &span,
                format!(
                    "the job had {} in all, and now asks for {now}",
                    count(before, "GPU")
                ),
            );
        }
        // Sharing memory out among cores rounds it a little.
        if let Some((span, before, now)) = self.changed(|part| &part.memory)
            && before.abs_diff(now) > before / 20
        {
            let (before, now) = (Bytes(before).rounded(), Bytes(now).rounded());
            self.differs(
                &span,
                format!("the job had {before} of memory in all, and now asks for {now}"),
            );
        }
    }

    /// Returns where an amount was asked for, and its old and its new total, if those differ.
    fn changed(&self, amount: fn(&Part) -> &Stated) -> Option<(Span, u64, u64)> {
        let stated = self
            .old
            .header
            .parts
            .iter()
            .find_map(|part| amount(part).as_ref())?;
        let now = total(&self.new.header, amount)?;
        let before = match total(&self.old.header, amount) {
            Some(before) => before,
            None if now == 0 => stated.value.quantity,
            None => return None,
        };
        (before != now && !self.is_left_out(&stated.span))
            .then(|| (stated.span.clone(), before, now))
    }

    fn compare_name(&mut self) {
        if let Some(before) = &self.old.header.name
            && let Some(now) = &self.new.header.name
            && before.value != now.value
        {
            self.differs(
                &before.span,
                format!(
                    "the job's name was `{}`, and is now `{}`",
                    before.value, now.value
                ),
            );
        }
    }

    /// Finds a program of the original that the translation nowhere names.
    fn compare_commands(&mut self) {
        let old = self.old;
        let mut words: Vec<_> = programs_of(&old.body).map(|(_, words)| &words[0]).collect();
        for launch in &old.launches {
            words.extend(launch.blocks.iter().map(|block| &block.program[0]));
        }
        words.retain(|word| !word.name().is_empty() && word.span.text().contains(word.name()));
        words.sort_by_key(|word| word.name());
        words.dedup_by_key(|word| word.name());
        for word in words {
            let is_launcher = old.launches.iter().any(|launch| {
                launch.span.range.start == word.span.range.start
                    && launch.blocks[0].span() != launch.span
            });
            if !is_launcher && !self.new.source.text.contains(word.name()) {
                self.differs(&word.span, format!("`{}` is no longer run", word.name()));
            }
        }
    }

    /// Compares each launch that was written anew with the next one of the translation that starts the same program.
    fn compare_launches(&mut self, replaced: &[&Launch]) {
        let (old, new) = (self.old, self.new);
        let program = |launch: &Launch| launch.blocks[0].program[0].name().to_owned();
        let mut candidates: Vec<&Launch> = new.launches.iter().collect();
        candidates.retain(|launch| {
            launch.launch_kind != LaunchKind::Nothing && launch.hidden_because.is_none()
        });
        // A launch that stays as it is has the same words as before.
        for kept in old
            .launches
            .iter()
            .take(MAX_LAUNCHES)
            .filter(|launch| replaced.iter().all(|other| other.span != launch.span))
        {
            let same = |now: &&Launch| now.span.text() == kept.span.text();
            if let Some(position) = candidates.iter().position(same) {
                candidates.remove(position);
            }
        }
        for before in replaced.iter().take(MAX_LAUNCHES) {
            let ranks: u64 = old.ranks_of(before).unwrap_or_default().iter().sum();
            let position = candidates
                .iter()
                .position(|now| program(now) == program(before));
            // A single rank needs no launcher, and HTCondor itself starts one in each slot.
            let has_no_launcher =
                ranks == 1 && new.script_reader.capabilities().own_launcher.is_none();
            if has_no_launcher || before.command.is_dead {
                continue;
            }
            if let Some(position) = position {
                self.compare_launch(before, ranks, candidates.remove(position));
            }
        }
    }

    fn compare_launch(&mut self, before: &Launch, ranks: u64, now: &Launch) {
        let (old, new) = (self.old, self.new);
        let subject = format!("the launch in line {}", old.located_line(&before.span));
        if let Some(now_ranks) = new.ranks_of(now).map(|ranks| ranks.iter().sum::<u64>())
            && now_ranks != ranks
            && !old.fills_its_nodes(before)
        {
            self.differs(
                &before.span,
                format!(
                    "{subject} had {}, and now has {now_ranks}",
                    count(ranks, "rank")
                ),
            );
        }
        if !before.command.is_background
            && let (Some(hosts), Some(now_hosts)) = (old.hosts_used(before), new.hosts_used(now))
            && hosts != now_hosts
        {
            self.differs(
                &before.span,
                format!(
                    "{subject} used {}, and now uses {now_hosts}",
                    count(hosts, "host")
                ),
            );
        }
        let share = old.gpu_share(before, &old.header.parts[0]);
        let has_gpus = new.header.parts[0].gpus.is_some();
        if let Some(share) = share
            && has_gpus
            && ranks > share.ranks
            && new.gpu_share(now, &new.header.parts[0]) != Some(share)
        {
            let message = format!(
                "{subject} gave {} to every {}, and each rank now sees all the job's GPUs on its host",
                count(share.gpus, "GPU"),
                count(share.ranks, "rank").trim_start_matches("1 ")
            );
            self.differs(&before.span, message);
        }
    }

    /// Compares the threads of the job's main program, which the scheduler may set or limit.
    fn compare_threads(&mut self) {
        let (old, new) = (self.old, self.new);
        let (Some(before), Some(now)) = (old.main_launch(), new.main_launch()) else {
            return;
        };
        let layout = old.layout();
        let ([group], [block], [now_block]) = (&layout[..], &before.blocks[..], &now.blocks[..])
        else {
            return;
        };
        let is_same_program = block.program[0].name() == now_block.program[0].name();
        if !is_same_program || before.is_chore() {
            return;
        }
        let title = new.script_reader.name().title();
        let was_confined = old.script_reader.capabilities().confines;
        let is_confined =
            new.script_reader.capabilities().confines || new.header.exclusive.is_some();
        let message = match (block.threads(), now_block.threads()) {
            (Some(threads), Some(now)) if threads != now => {
                format!("{THREADS} was {threads}, and is now {now}")
            }
            (Some(threads), None) if now_block.threads.is_none() => {
                format!("{THREADS} was {threads}, and is now not set")
            }
            (None, Some(now)) if block.threads.is_none() && now != group.threads => {
                format!("{THREADS} was not set, and {title} sets it to {now}")
            }
            (None, None)
                if block.threads.is_none() && was_confined && !is_confined && group.threads > 1 =>
            {
                format!(
                    "{title} may not keep a rank to its {} cores, so without {THREADS} it may start a thread for every core of the host",
                    group.cores
                )
            }
            _ => return,
        };
        self.differs(&before.span, message);
    }
}
