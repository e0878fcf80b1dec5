//! What `check` answers for each key. The manual's page of keys is written from that: `UPDATE_DOCS=1` writes it again.

use jobtile_core::cluster::Cluster;
use jobtile_core::job::{Carrier, InNestedRun, InScript, Key, SchedulerKey, Support};
use jobtile_core::place::Site;
use jobtile_core::request::needs;
use jobtile_schedulers::backends::ALL;
use jobtile_schedulers::request::{Directive, RequestContext};
use jobtile_schedulers::support::requirements;
use jobtile_schedulers::traits::Scheduler;

/// A cluster whose file states only its nodes.
const PLAIN: &str = "
[[nodes]]
names = 'n[1-4]'
sockets = 2
cores_per_socket = 4
memory = '8G'
gpus = 2

[[parallel_environment]]
name = 'smp'
allocation_rule = '$pe_slots'
";

/// A cluster that states all that a key can be enforced by. Only its second group of nodes has what the examples ask for.
const DETAILED: &str = "
[sge]
gpu_resource = 'gpu'
exclusive_resource = 'exclusive'

[[nodes]]
names = 'm[1-2]'
sockets = 2
cores_per_socket = 4
memory = '8G'
gpus = 2
gpu_type = 'v100'
queues = ['long', 'short']
consumables = { h_vmem = '8G' }

[[nodes]]
names = 'n[1-2]'
sockets = 2
cores_per_socket = 4
memory = '8G'
gpus = 2
gpu_type = 'a100'
features = ['avx512']
queues = ['long', 'short']
consumables = { h_vmem = '8G' }

[[parallel_environment]]
name = 'smp'
allocation_rule = '$pe_slots'
";

/// The keys without which the example of `key` means nothing.
fn companions(key: Key) -> &'static str {
    match key {
        Key::ProcessesPerGpu | Key::GpuType | Key::GpuVisibility => "gpus_per_process = 1",
        Key::Warn => "walltime = '1h'",
        _ => "",
    }
}

fn example(key: Key) -> String {
    format!(
        "{} = {}\n{}",
        key.name(),
        key.definition().example,
        companions(key)
    )
}

/// What a scheduler makes of a job.
struct Answer {
    support: Support,
    note: String,
    /// `None` if the job cannot be requested.
    directives: Option<Vec<Directive>>,
}

/// The answer for `key` in the job `text`. A job without the key is enforced.
fn answer(scheduler: &dyn Scheduler, cluster: &Cluster, text: &str, key: Key) -> Answer {
    let job = crate::job(&format!("format = 1\n{text}"));
    let preview = crate::plan(&job, Site::idle(cluster)).unwrap_or_else(|| panic!("{text}"));
    let context = RequestContext {
        job: &job,
        cluster,
        preview: &preview,
    };
    let request = scheduler
        .request(context, &needs(&job.geometry, cluster, &preview))
        .ok();
    let rows = requirements(context, Some(scheduler), request.as_ref());
    let row = rows
        .into_iter()
        .find(|row| row.key.split('.').next() == Some(key.name()));
    let directives = request.map(|request| request.directives);
    match row {
        Some(row) => Answer {
            support: row.status,
            note: row.note,
            directives,
        },
        None => Answer {
            support: Support::Enforced,
            note: String::new(),
            directives,
        },
    }
}

#[test]
fn enforced_means_that_a_directive_says_so() {
    let mut checked = 0;
    for cluster in [PLAIN, DETAILED].map(crate::cluster) {
        for key in Key::ALL.iter().copied() {
            let Carrier::Scheduler(carried) = key.definition().carrier else {
                continue;
            };
            // An array is asked for by the submit command, and not in the script.
            if carried == SchedulerKey::Sweep {
                continue;
            }
            for scheduler in ALL {
                let with = answer(scheduler, &cluster, &example(key), key);
                if with.support != Support::Enforced {
                    continue;
                }
                let case = format!("{} on {}", key.name(), scheduler.name().title());
                let with = with
                    .directives
                    .unwrap_or_else(|| panic!("{case} has no request"));
                let without = answer(scheduler, &cluster, companions(key), key)
                    .directives
                    .unwrap();

                // The key must make a difference, and that in a directive which is meant to carry it.
                let added = with.iter().filter(|directive| !without.contains(directive));
                let removed = without.iter().filter(|directive| !with.contains(directive));
                let is_carried = added
                    .chain(removed)
                    .any(|directive| directive.keys.contains(&carried));
                assert!(
                    is_carried,
                    "{case} is called enforced, but the directives are {with:#?}"
                );
                checked += 1;
            }
        }
    }
    assert!(checked > 120, "only {checked} answers were enforced");
}

fn table_row(cells: &[String]) -> String {
    format!("| {} |\n", cells.join(" | "))
}

fn table_of_keys() -> String {
    let mut table =
        String::from("| Key | Meaning | In `script` | In a nested run |\n|---|---|---|---|\n");
    for key in Key::ALL {
        let definition = key.definition();
        let mut meaning = key.help().to_owned();
        if key.is_per_component() {
            meaning += " A component may have it too.";
        }
        let in_script = match definition.in_script {
            InScript::Kept => "kept",
            InScript::Refused => "refused",
            InScript::ByValue => "some values",
        };
        let in_nested_run = match definition.in_nested_run {
            InNestedRun::Inherited => "inherited",
            InNestedRun::Outer => "",
        };
        let example = format!("`{} = {}`", key.name(), definition.example);
        table += &table_row(&[example, meaning, in_script.into(), in_nested_run.into()]);
    }
    table
}

/// Keys that get the same answers share a row.
struct Row {
    keys: Vec<String>,
    cells: Vec<String>,
}

fn table_of_schedulers() -> String {
    let cluster = crate::cluster(PLAIN);
    let mut rows: Vec<Row> = Vec::new();
    let mut notes: Vec<String> = Vec::new();
    for key in Key::ALL.iter().copied() {
        // These ask nothing of a scheduler.
        if matches!(key, Key::Format | Key::Component | Key::Application) {
            continue;
        }
        let mut cells = Vec::new();
        for scheduler in ALL {
            let answer = answer(scheduler, &cluster, &example(key), key);
            let mut cell = format!("{:?}", answer.support).to_lowercase();
            if answer.support != Support::Enforced {
                if !notes.contains(&answer.note) {
                    notes.push(answer.note.clone());
                }
                let position = notes.iter().position(|note| *note == answer.note).unwrap();
                cell += &format!(" ({})", position + 1);
            }
            cells.push(cell);
        }
        let name = format!("`{}`", key.name());
        match rows.iter_mut().find(|row| row.cells == cells) {
            Some(row) => row.keys.push(name),
            None => rows.push(Row {
                keys: vec![name],
                cells,
            }),
        }
    }

    let titles = ALL.map(|scheduler| scheduler.name().title());
    let mut text = format!(
        "| Keys | {} |\n|{}\n",
        titles.join(" | "),
        "---|".repeat(titles.len() + 1)
    );
    for row in rows {
        text += &table_row(&[row.keys.join(", "), row.cells.join(" | ")]);
    }
    text.push('\n');
    for (position, note) in notes.iter().enumerate() {
        text += &format!("{}. {note}\n", position + 1);
    }
    text
}

fn page() -> String {
    format!(
        "# Keys, and what each scheduler does with them\n\n\
         A test writes this page from the code. [The job file](job-file.md) explains the keys at length.\n\n\
         ## On each scheduler\n\n\
         This is what `check` answers for each key's example, on a cluster whose file states only its nodes. Stating\n\
         features, GPU types or a site's settings changes some answers, so run `check` on yours.\n\n\
         {}\n\
         ## All keys\n\n\
         The last two columns say whether [`jobtile script`](scripts.md) can write a job that has the key, and whether a\n\
         `jobtile run` inside the job's `script` takes it over.\n\n\
         {}",
        table_of_schedulers(),
        table_of_keys()
    )
}

#[test]
fn the_manual_has_the_answers_of_the_code() {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/keys-by-scheduler.md"
    );
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), page());
}
