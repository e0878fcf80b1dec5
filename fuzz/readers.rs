//! Every parser of ours behind one signature. Each returns whether the input was taken, and none may panic.
//!
//! The fuzz targets and the seeded test in `crates/jobtile/tests` both call these.

use std::sync::Arc;

use jobtile_batch::{BatchScript, Context};
use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::expr::Expr;
use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::job::{Job, Template};
use jobtile_core::{location, units};
use jobtile_formats::hardware::{hwloc, sysfs};
use jobtile_formats::job::{self, rows};
use jobtile_formats::render::diagnostics;
use jobtile_formats::syntax::{encoding, toml};
use jobtile_schedulers::backends;
use jobtile_schedulers::command::{CommandLine, NoReply, Reply, World};
use jobtile_skew::balance::{Layout, Timings};
use jobtile_skew::pattern::Pattern;
use jobtile_skew::report::Report;
use jobtile_skew::simulate::{Network, goal, run};
use jobtile_skew::trace::Loader;

fn source(bytes: &[u8]) -> Option<Arc<Source>> {
    encoding::decode("input", bytes).ok()
}

/// A message must be fit to show, whatever it points at.
fn shown<T>(result: Result<T, Diagnostic>) -> Option<T> {
    result
        .map_err(|error| diagnostics::render(&[error], false))
        .ok()
}

/// TOML, JSON, JSDL, SAGA and PSI/J. What is read must be written again as the same job.
pub fn job(bytes: &[u8]) -> bool {
    let Some(source) = source(bytes) else {
        return false;
    };
    let mut diagnostics = Diagnostics::default();
    let draft = job::read(&source, Default::default(), &mut diagnostics)
        .and_then(|all| all.draft(1, &mut diagnostics));
    let read = draft.and_then(|draft| Job::read(draft, &Cluster::default(), &mut diagnostics));
    diagnostics::render(&diagnostics.0, false);
    let Some(read) = read else { return false };
    let table = job::canonical(&read.draft.table);
    let again = toml::read(&Source::new("again", toml::write(&table)), &mut diagnostics);
    assert_eq!(
        job::differing_keys(&table, &job::canonical(&again)),
        [""; 0]
    );
    let _ = (
        job::write_jsdl(&read, None),
        job::write_saga(&read),
        job::write_psij(&read, None),
    );
    true
}

pub fn batch_script(bytes: &[u8]) -> bool {
    let (cluster, Some(source)) = (&Cluster::default(), source(bytes)) else {
        return false;
    };
    let Some(script_reader) = jobtile_batch::script_reader_for(&source, None) else {
        return false;
    };
    let Some(batch) = shown(BatchScript::read(
        &source,
        bytes,
        script_reader,
        Context {
            cluster,
            mpi: None,
            ignored: &[],
        },
    )) else {
        return false;
    };
    diagnostics::render(&batch.findings(), false);
    let target = backends::ALL[bytes.len() % backends::ALL.len()].script_reader();
    batch
        .obscuring()
        .is_empty()
        .then(|| {
            (
                shown(batch.as_written(None)),
                batch.draft(),
                batch.translate(target, cluster, None),
            )
        })
        .is_some()
}

pub fn cluster(bytes: &[u8]) -> bool {
    let (Some(source), mut diagnostics) = (source(bytes), Diagnostics::default()) else {
        return false;
    };
    let table = toml::read(&source, &mut diagnostics);
    let read = Cluster::read(
        &table,
        &mut |path| Err(Diagnostic::error(path)),
        &mut diagnostics,
    );
    diagnostics::render(&diagnostics.0, false);
    read.map(|cluster| toml::write(&cluster.to_table()))
        .is_some()
}

pub fn topology(bytes: &[u8]) -> bool {
    source(bytes)
        .and_then(|source| shown(hwloc::read(&source)))
        .is_some()
}

/// A sweep's rows, and timings.
pub fn table(bytes: &[u8]) -> bool {
    let Some(source) = source(bytes) else {
        return false;
    };
    shown(rows::read(&source, &mut Diagnostics::default())).is_some()
        | shown(Timings::default().add_table(&source, &mut Default::default())).is_some()
}

pub fn graph(bytes: &[u8]) -> bool {
    source(bytes)
        .and_then(|source| shown(Pattern::read(&source, None)))
        .map(|(pattern, spans)| pattern.deadlock(&spans))
        .is_some()
}

pub fn schedule(bytes: &[u8]) -> bool {
    shown(goal::read("input", bytes))
        .map(|(schedule, _)| (schedule.ranks() < 1000).then(|| run(schedule, &Network::default())))
        .is_some()
}

/// The files of several ranks, one after another.
pub fn recording(bytes: &[u8]) -> bool {
    let starts: Vec<usize> = (0..bytes.len())
        .filter(|at| *at == 0 || bytes[*at..].starts_with(b"jobtile trace\n"))
        .chain([bytes.len()])
        .collect();
    let mut loader = Loader::of(starts.len() - 1);
    starts
        .windows(2)
        .for_each(|ends| _ = shown(loader.add("input", &bytes[ends[0]..ends[1]])));
    loader
        .finish(None)
        .is_ok_and(|trace| !Report::of(&trace).text().is_empty())
}

/// The values that have a notation of their own.
pub fn notation(bytes: &[u8]) -> bool {
    let Ok(text) = std::str::from_utf8(bytes) else {
        return false;
    };
    fn reads_back<T: std::str::FromStr + ToString>(text: &str) -> bool {
        let written = text.parse::<T>().ok().map(|value| value.to_string());
        written
            .inspect(|written| {
                assert_eq!(
                    written
                        .parse::<T>()
                        .ok()
                        .map(|value| value.to_string())
                        .as_ref(),
                    Some(written)
                )
            })
            .is_some()
    }
    let _ = (
        location::masked(text),
        text.parse::<location::Location>(),
        text.parse::<Template>(),
        IdSet::from_mask(text),
    );
    let _ = (
        Layout::read(Some(text), &["a".into(), "b".into()]),
        Pattern::named(text, Some(8)),
        text.parse::<units::Hertz>(),
    );
    let expression = text
        .parse::<Expr>()
        .map(|expr| (expr.linear(), expr.evaluate(&|_| 7)))
        .is_ok();
    expression
        | reads_back::<HostList>(text)
        | reads_back::<IdSet>(text)
        | reads_back::<units::Bytes>(text)
        | reads_back::<units::Seconds>(text)
}

/// Gives the same answer to every question.
struct Parrot(String);

impl World for Parrot {
    fn run(&self, command: &CommandLine) -> Result<Reply, NoReply> {
        Ok(Reply {
            command: command.to_string(),
            succeeded: true,
            stdout: self.0.clone(),
            stderr: String::new(),
        })
    }

    fn variable(&self, _: &str) -> Option<String> {
        Some(self.0.clone())
    }

    fn variable_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn read(&self, _: &str) -> Result<String, Diagnostic> {
        Ok(self.0.clone())
    }
}

impl sysfs::Files for Parrot {
    fn read(&self, path: &str) -> Option<String> {
        self.0
            .lines()
            .nth(path.len() % self.0.lines().count().max(1))
            .map(String::from)
    }

    fn list(&self, _: &str) -> Vec<String> {
        ["cpu0", "cpu1", "node0", "index3"]
            .map(String::from)
            .to_vec()
    }
}

/// What the schedulers and the kernel say.
pub fn reply(bytes: &[u8]) -> bool {
    let (world, ids) = (
        Parrot(String::from_utf8_lossy(bytes).into()),
        ["1".to_owned()],
    );
    let _ = sysfs::read(&world, &(0..2).collect(), true);
    let each = backends::ALL.map(|one| {
        let _ = (
            one.facts(&world),
            one.allocation(&world),
            one.find("a", "b", &world),
            one.reasons(&ids, &world),
        );
        let _ = (
            one.accounted(&ids, &world),
            world
                .ask(&["send"])
                .map(|reply| one.submitted_id(&reply).is_ok()),
        );
        one.discover(&world, &mut Diagnostics::default()).is_ok() | one.listed(&ids, &world).is_ok()
    });
    each.contains(&true)
}

pub fn named(name: &str) -> fn(&[u8]) -> bool {
    match name {
        "job" => job,
        "batch_script" => batch_script,
        "cluster" => cluster,
        "topology" => topology,
        "table" => table,
        "graph" => graph,
        "schedule" => schedule,
        "recording" => recording,
        "notation" => notation,
        "reply" => reply,
        _ => panic!("there is no reader {name}"),
    }
}
