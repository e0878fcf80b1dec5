//! What is asked of Slurm and Grid Engine.

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Job;
use jobtile_core::place::Site;
use jobtile_core::request::needs;
use jobtile_schedulers::backends::named;
use jobtile_schedulers::request::{Request, RequestContext};

pub const RULES: [(&str, &str); 4] = [
    ("mpi", "$fill_up"),
    ("mpirr", "$round_robin"),
    ("mpi8ppn", "8"),
    ("smp", "$pe_slots"),
];

/// The testbed's Grid Engine, with only some of its environments.
pub fn site(environments: &[&str], has_exclusive: bool) -> Cluster {
    let mut text = format!(
        "[sge]\ndefault_memory = '2G'\n{}\n",
        if has_exclusive {
            "exclusive_resource = 'excl'"
        } else {
            ""
        }
    );
    for (cores, sockets) in [(4, 1), (8, 1), (12, 1), (16, 2)] {
        let (each, memory) = (cores / sockets, cores * 2);
        text += &format!(
            "[[nodes]]\nnames = 'n{cores}a,n{cores}b'\nsockets = {sockets}\ncores_per_socket = {each}\n"
        );
        text += &format!("memory = '{memory}G'\nconsumables.h_vmem = '{memory}G'\n");
    }
    for (name, rule) in RULES.iter().filter(|(name, _)| environments.contains(name)) {
        text += &format!("[[parallel_environment]]\nname = '{name}'\nallocation_rule = '{rule}'\n");
    }
    crate::cluster(&text)
}

pub fn request(
    scheduler: SchedulerName,
    job: &Job,
    cluster: &Cluster,
) -> Option<Result<Request, Diagnostic>> {
    let preview = crate::plan(job, Site::idle(cluster))?;
    Some(named(scheduler).unwrap().request(
        RequestContext {
            job,
            cluster,
            preview: &preview,
        },
        &needs(&job.geometry, cluster, &preview),
    ))
}

fn directives(scheduler: SchedulerName, job: &str, cluster: &Cluster) -> String {
    let request = request(scheduler, &crate::job(job), cluster)
        .unwrap()
        .unwrap();
    let is_routine = |line: &&str| {
        ["-N ", "-S ", "-r ", "--job-name", "--no-requeue"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    crate::lines(&request)
        .iter()
        .map(|line| line.as_str())
        .filter(|line| !is_routine(line))
        .collect::<Vec<_>>()
        .join(" ")
}

const FIVE_BY_EIGHT: &str = "processes = 5\nthreads_per_process = 8";

#[test]
fn grid_engine_gets_the_freest_request_that_is_sure() {
    let all = ["mpi", "mpirr", "mpi8ppn", "smp"];
    for (job, environments, has_exclusive, wanted) in [
        (
            FIVE_BY_EIGHT,
            &all[..],
            true,
            "-pe mpi8ppn 40 -l hostname=n8a|n8b|n12a|n12b|n16a|n16b",
        ),
        (
            FIVE_BY_EIGHT,
            &["mpi", "mpirr"],
            true,
            "-pe mpi 40 -l hostname=n8a|n8b|n16a|n16b -l excl=true",
        ),
        (
            FIVE_BY_EIGHT,
            &["mpi"],
            false,
            "-pe mpi 40 -l hostname=n8a|n16a|n16b",
        ),
        (
            "processes = 10\nprocesses_per_node = 5",
            &all,
            true,
            "-pe mpirr 10 -l hostname=n8a|n8b -l excl=true",
        ),
        (
            "processes = 10\nprocesses_per_node = 5",
            &["mpi8ppn"],
            true,
            "-pe mpi8ppn 16 -l hostname=n8a|n8b",
        ),
        (
            "threads_per_process = 6\nmemory_per_process = '24G'",
            &all,
            true,
            "-pe smp 6 -l hostname=n12a|n12b|n16a|n16b -l h_vmem=4096M",
        ),
        (
            "processes = 20\nmixed_nodes = 'allow'",
            &all,
            true,
            "-pe mpi 20",
        ),
        ("processes = 1", &[], false, ""),
    ] {
        assert_eq!(
            directives(SchedulerName::Sge, job, &site(environments, has_exclusive)),
            wanted,
            "{job}"
        );
    }
}

#[test]
fn without_a_sure_request_the_missing_environment_is_printed() {
    let refusal = request(
        SchedulerName::Sge,
        &crate::job(FIVE_BY_EIGHT),
        &site(&["smp"], true),
    )
    .unwrap()
    .unwrap_err();
    assert!(
        refusal.message.contains("cannot be requested")
            && refusal.hints[0].contains("\nallocation_rule 8\n"),
        "{refusal:?}"
    );
}

#[test]
fn the_memory_trick_takes_its_figure_from_the_hosts_and_names_those_that_defeat_it() {
    let job = crate::job(&format!(
        "{FIVE_BY_EIGHT}\nnative.sge.slot_per_process = 'h_vmem'"
    ));
    let fat =
        "[[nodes]]\nnames = 'fat'\nsockets = 1\ncores_per_socket = 4\nconsumables.h_vmem = '64G'";
    let mut cluster = site(&["mpi"], false);
    cluster.add(crate::cluster(fat).nodes()[0].clone());
    let request = request(SchedulerName::Sge, &job, &cluster)
        .unwrap()
        .unwrap();
    assert!(
        !request.is_sure
            && crate::lines(&request)
                .iter()
                .any(|line| line == "-pe mpi 5")
    );
    for part in [
        "h_vmem=15564M",
        "n16a,n16b, with h_vmem for 2 ranks",
        "fat, with too few cores (4)",
    ] {
        assert!(request.summary.contains(part), "{}", request.summary);
    }
}

#[test]
fn slurm_gets_ranks_shares_or_whole_nodes() {
    let smt = crate::cluster(
        "[[nodes]]\nnames = 's[1-9]'\nsockets = 2\ncores_per_socket = 20\nthreads_per_core = 2\ngpus = 4",
    );
    for (job, wanted) in [
        (
            "processes = 5\nthreads_per_process = 8\nmemory_per_process = '24GB'\nwalltime = '30h1s'",
            "--ntasks=5 --cpus-per-task=16 --threads-per-core=2 --mem-per-cpu=1431M --time=30:01:00",
        ),
        (
            "processes = 90\nprocesses_per_node = 40",
            "--nodes=3 --ntasks-per-node=30 --cpus-per-task=2 --threads-per-core=2",
        ),
        (
            "processes = 6\nprocesses_per_socket = 1",
            "--nodes=3 --exclusive --threads-per-core=2",
        ),
        (
            "processes = 8\ngpus_per_process = 1\nprocesses_per_gpu = 4",
            "--nodes=1 --ntasks-per-node=8 --cpus-per-task=2 --threads-per-core=2 --gres=gpu:2",
        ),
        (
            "threads_per_process = 2\nnative.slurm.options = ['--hint=nomultithread']",
            "--ntasks=1 --cpus-per-task=2 --threads-per-core=1",
        ),
        (
            "native.slurm.options = ['--threads-per-core=2']",
            "--ntasks=1 --cpus-per-task=2 --threads-per-core=2",
        ),
        (
            "queue = ['a', 'b']\nfeatures = ['x|y', 'z']",
            "--ntasks=1 --cpus-per-task=2 --threads-per-core=2 --partition=a,b --constraint=(x|y)&z",
        ),
    ] {
        assert_eq!(directives(SchedulerName::Slurm, job, &smt), wanted);
    }
}

#[test]
fn cluster_scheduler_gets_its_own_rule_memory_for_each_host_and_gpus() {
    let site = |version: &str| {
        crate::cluster(&format!(
            "scheduler_version = '{version}'\nsge = {{ memory_scope = 'host', gpu_resource = 'gpu' }}\n\
             [[nodes]]\nnames = 'c[1-9]'\nsockets = 1\ncores_per_socket = 16\ngpus = 2\n\
             [[parallel_environment]]\nname = 'mpi'\nallocation_rule = '$fill_up'"
        ))
    };
    let job = "processes = 5\nthreads_per_process = 6\nmemory_per_process = '6GiB'";
    assert_eq!(
        directives(SchedulerName::Sge, job, &site("9.1.4")),
        "-pe mpi 30 -par 6 -l h_vmem=6144M"
    );
    assert!(!directives(SchedulerName::Sge, job, &site("9.0.0")).contains("-par"));
    assert_eq!(
        directives(SchedulerName::Sge, "gpus_per_process = 2", &site("9.0.0")),
        "-l gpu=2"
    );
    let on_two_hosts = crate::job("processes = 2\ngpus_per_process = 2");
    assert!(
        request(SchedulerName::Sge, &on_two_hosts, &site("9.1.4"))
            .unwrap()
            .unwrap_err()
            .message
            .contains("one host")
    );
}

#[test]
fn a_native_option_may_not_undo_a_key() {
    let job = crate::job("memory_per_node = '1G'\nnative.slurm.options = ['--mem-per-cpu=2G']");
    assert!(
        request(SchedulerName::Slurm, &job, &site(&[], false))
            .unwrap()
            .unwrap_err()
            .message
            .contains("--mem=1024M")
    );
}
