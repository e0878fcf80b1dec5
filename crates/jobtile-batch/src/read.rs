//! Reads a script from beginning to end: its directives, its body, its launches, the allocation
//! that it would get, and what the linter finds.

use std::sync::Arc;

use jobtile_core::cluster::{SchedulerName, ScriptHabits};
use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_core::job::Launcher;
use jobtile_schedulers::directives::header::Header;
use jobtile_schedulers::directives::rule::{Findings, Silence};
use jobtile_schedulers::traits::ScriptReader;

use crate::interpreter::interpreter_line;
use crate::launch::{self, Launch, LaunchKind, Search};
use crate::model::allocation::Allocator;
use crate::model::{srun_cpus, synthetic_cluster, whole_nodes};
use crate::shell::{Body, Language};
use crate::{BatchScript, Context, generated_table, lint, nodes_assumed_by_launches};

/// The largest script that is read. This is Slurm's own limit, unless a site raises it.
const MAX_SCRIPT_BYTES: usize = 4 << 20;

impl BatchScript {
    /// Reads and lints a script. `bytes` are the file as it is stored, and `source` is its text.
    pub fn read(
        source: &Arc<Source>,
        bytes: &[u8],
        script_reader: &'static dyn ScriptReader,
        context: Context<'_>,
    ) -> Result<Self, Diagnostic> {
        if bytes.len() > MAX_SCRIPT_BYTES {
            let error = Diagnostic::error(format!(
                "{} is larger than the limit of {} MiB for a batch script",
                source.name,
                MAX_SCRIPT_BYTES >> 20
            ));
            return Err(error.hint("move its data into a file of their own"));
        }
        let cluster = context.cluster;
        let mut findings = Findings::default();
        let silence = Silence::read(source, context.ignored, &mut findings);
        lint::encoding::find(source, bytes, script_reader, &mut findings);
        let directives = script_reader.directives(source, &mut findings);
        let mut header = script_reader.header(&directives, cluster, &mut findings);
        let body = read_body(source, script_reader, &header);
        let mut launches = read_launches(&body, script_reader, &header, context);
        let is_made_up = cluster.scheduler == Some(SchedulerName::Local)
            || cluster.nodes().is_empty()
            || header.is_for_another_cluster;
        // What a site says of its own jobs does not hold for a script from another scheduler.
        let is_own_site = cluster
            .scheduler
            .is_none_or(|name| name == script_reader.name() || name == SchedulerName::Local);
        let no_habits = ScriptHabits::default();
        let runs: Vec<&Launch> = launch::runs(&launches).collect();
        let evidence = whole_nodes::Evidence {
            launches: &runs,
            form: script_reader.capabilities().request_form,
            habits: if is_own_site {
                &cluster.scripts
            } else {
                &no_habits
            },
            is_made_up,
        };
        let stated_slots = header.parts[0].states_slots();
        let assumes_whole_nodes = whole_nodes::apply(&mut header, evidence);
        let cpus_per_node = whole_nodes::cpus_per_node(&header, &runs);
        if stated_slots && !header.parts[0].states_slots() {
            whole_nodes::forget_default_ranks(&mut launches);
        }
        let cluster = if is_made_up {
            synthetic_cluster::cluster(cluster, &header, cpus_per_node)
        } else {
            synthetic_cluster::with_assumed_gpus(cluster, &header)
        };
        let allocation = Allocator {
            header: &header,
            script_reader,
            cluster: &cluster,
            allocation: None,
            expected_nodes: nodes_assumed_by_launches(&header, &launches),
        }
        .allocation();
        let mut batch = Self {
            source: Arc::clone(source),
            bytes: bytes.into(),
            script_reader,
            header,
            cluster,
            is_made_up,
            srun_drops_cpus: srun_cpus::drops_cpus(context.cluster),
            allocation,
            directives,
            body,
            launches,
            main: None,
            assumes_whole_nodes,
            findings: Findings::default(),
            silence,
        };
        batch.main = batch.find_main_launch();
        if let Some(scheduler) = context.cluster.scheduler {
            lint::sibling::check(&batch, scheduler, &mut findings);
        }
        lint::all(&batch, &mut findings);
        batch.findings = findings;
        Ok(batch)
    }

    /// Returns the position of the first of the largest launches. Housekeeping commands rank last. A launch whose size
    /// is not known may be the largest, unless another fills the job.
    fn find_main_launch(&self) -> Option<usize> {
        let mut main = None;
        let mut largest = None;
        for (position, launch) in self.runs().enumerate() {
            let (ranks, threads) = match self.ranks_of(launch) {
                Some(ranks) => (ranks.iter().sum(), launch.total_threads(&ranks)),
                None if self.header.parts[0].states_slots() => (self.header.slots(), 0),
                None => (u64::MAX, 0),
            };
            let size = Some((!launch.is_chore(), ranks, threads));
            if size > largest {
                largest = size;
                main = Some(position);
            }
        }
        main
    }
}

/// Reads the code that the job runs. For HTCondor, that is the command in the submit file.
fn read_body(source: &Arc<Source>, script_reader: &dyn ScriptReader, header: &Header) -> Body {
    let interpreter = header
        .shell
        .as_deref()
        .or(interpreter_line(source, script_reader));
    let language = interpreter.map_or(Language::Bourne, Language::of);
    if !script_reader.capabilities().takes_submit_file {
        return Body::read(source, language, script_reader, header);
    }
    let command = header.command.as_ref().map_or("", |command| &command.value);
    let code = Source::new(format!("the command of {}", source.name), command);
    Body::read(&code, language, script_reader, header)
}

fn read_launches(
    body: &Body,
    script_reader: &dyn ScriptReader,
    header: &Header,
    context: Context<'_>,
) -> Vec<Launch> {
    let mpi = context
        .cluster
        .launcher
        .and_then(LaunchKind::of)
        .or(context.mpi);
    let in_every_slot = script_reader.capabilities().takes_submit_file;
    let is_one_process =
        header.slots() == 1 || (header.counts_cores && header.exact_nodes() == Some(1));
    let search = Search {
        mpi,
        habits: &context.cluster.scripts,
        in_every_slot,
        expects_launcher: !is_one_process && !in_every_slot,
    };
    let mut launches = Launch::all(body, search);
    generated_table::read(body, header.exact_nodes(), &mut launches);
    if script_reader.capabilities().own_launcher == Some(Launcher::Srun) {
        srun_cpus::inherit(&mut launches, header, context.cluster);
    }
    launches
}
