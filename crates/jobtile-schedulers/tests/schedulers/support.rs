//! The manual's table of what each scheduler does with each key. `UPDATE_DOCS=1` writes it again.

use jobtile_core::job::{Key, Support};
use jobtile_core::place::Site;
use jobtile_core::request::needs;
use jobtile_schedulers::backends::ALL;
use jobtile_schedulers::request::RequestContext;
use jobtile_schedulers::support::requirements;

const CLUSTER: &str = "[[nodes]]\nnames = 'n[1-4]'\nsockets = 2\ncores_per_socket = 4\nmemory = '8G'\ngpus = 2\n\
                       [[parallel_environment]]\nname = 'smp'\nallocation_rule = '$pe_slots'";

/// A job that uses the key. Nothing for those that ask for nothing.
fn sample(key: Key) -> Option<String> {
    use Key::*;
    let value = match key {
        Format | Component | Application => return None,
        Name | Command | Script | Queue | Features | Account | Qos | Directory | Stdin | Stdout
        | Stderr | Record | Setup | LauncherArgs | After | AfterAny => "'a'",
        Launcher => "'direct'",
        Processes | ThreadsPerProcess | CoresPerProcess | HwthreadsPerProcess
        | ProcessesPerNode | ProcessesPerSocket | ProcessesPerNuma | ProcessesPerCore
        | ProcessesPerHwthread | GpusPerProcess | TotalNodes | TotalSockets | TotalCores
        | TotalHwthreads | TileSize | GpusPerNode => "1",
        ProcessesPerGpu => "2\ngpus_per_process = 1",
        GpuType => "'a'\ngpus_per_process = 1",
        GpuVisibility => "'node'\ngpus_per_process = 1",
        MemoryPerProcess | MemoryPerCore | MemoryPerNode => "'1G'",
        MixedNodes => "'forbid'",
        Distribution => "'cyclic'",
        Hosts => "'n1'",
        Exclusive | PinThreads | Requeue => "true",
        MemoryPolicy => "'strict'",
        Walltime => "'1h'",
        Environment => "{ A = 'a' }",
        Warn => "{ signal = 'USR1', before = '1m' }\nwalltime = '1h'",
        StageIn | StageOut => "[{ from = 'a', to = 'b' }]",
        Sweep => "{ a = [1, 2], max_running = 1 }",
        Native => "{}",
        Description | Annotations | Arguments | Architecture | Kernel | User | Group => "'a'",
        OperatingSystem => "'linux'",
        TotalMemory | VirtualMemoryPerNode | TotalVirtualMemory | DiskPerNode | TotalDisk => "'1G'",
        CpuSpeed => "'2GHz'",
        NetworkBandwidth => "'1Gbit/s'",
        CpuTimePerNode | TotalCpuTime => "'1h'",
        Filesystems => "{ HOME = {} }",
        Limits => "{ stack_size = '8M' }",
        NotBefore => "'2031-01-01T00:00:00Z'",
    };
    Some(format!("{} = {value}", key.name()))
}

fn page() -> String {
    let (cluster, titles) = (
        crate::cluster(CLUSTER),
        ALL.map(|scheduler| scheduler.name().title()),
    );
    let mut rows: Vec<(Vec<String>, _)> = Vec::new();
    for (key, text) in Key::ALL.iter().filter_map(|key| Some((key, sample(*key)?))) {
        let job = crate::job(&text);
        let preview = crate::plan(&job, Site::idle(&cluster)).unwrap();
        let subject = RequestContext {
            job: &job,
            cluster: &cluster,
            preview: &preview,
        };
        let answers = ALL.map(|scheduler| {
            let request = scheduler
                .request(subject, &needs(&job.geometry, &cluster, &preview))
                .ok();
            let all = requirements(subject, Some(scheduler), request.as_ref());
            let own = all
                .into_iter()
                .find(|one| one.key.split('.').next() == Some(key.name()))
                .unwrap();
            (
                own.status,
                if own.status == Support::Enforced {
                    String::new()
                } else {
                    own.note
                },
            )
        });
        match rows.iter_mut().find(|(_, others)| *others == answers) {
            Some((keys, _)) => keys.push(format!("`{}`", key.name())),
            None => rows.push((vec![format!("`{}`", key.name())], answers)),
        }
    }
    let mut notes: Vec<String> = Vec::new();
    let mut table = format!(
        "| Keys | {} |\n|{}\n",
        titles.join(" | "),
        "---|".repeat(titles.len() + 1)
    );
    for (keys, answers) in rows {
        let cells = answers.map(|(status, note)| {
            notes.extend((!note.is_empty() && !notes.contains(&note)).then(|| note.clone()));
            let mark = notes
                .iter()
                .position(|own| *own == note)
                .map_or(String::new(), |position| format!(" ({})", position + 1));
            format!("{status:?}{mark}").to_lowercase()
        });
        table += &format!("| {} | {} |\n", keys.join(", "), cells.join(" | "));
    }
    let notes: String = (1..)
        .zip(notes)
        .map(|(number, note)| format!("{number}. {note}\n"))
        .collect();
    format!(
        "# Keys on each scheduler\n\nWhat `check` answers on a cluster whose file states only its nodes. Stating features, GPU types or a site's settings\n\
         changes some answers, so run `check` on yours. A test writes this page from the code.\n\n{table}\n{notes}"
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
