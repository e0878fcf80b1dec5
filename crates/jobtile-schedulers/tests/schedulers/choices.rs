//! The wish for one kind of node costs no wait.

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::place::Site;
use jobtile_schedulers::backends::{ALL, named};
use jobtile_schedulers::choice::{Chooser, Ways};
use jobtile_schedulers::request::{Request, RequestContext};

use crate::requests::site;

fn chosen(scheduler: SchedulerName, job: &str, cluster: &Cluster) -> Request {
    let (job, scheduler) = (crate::job(job), named(scheduler).unwrap());
    let preview = crate::plan(&job, Site::idle(cluster)).unwrap();
    let subject = RequestContext {
        job: &job,
        cluster,
        preview: &preview,
    };
    // Nothing answers, so the choice rests on the load alone.
    let world = crate::replies::Replay::default().on("", "!Unable to contact");
    let live = cluster.is_discovered.then_some((&world as _, 0));
    Chooser {
        context: subject,
        scheduler,
        live,
    }
    .choose(&Ways::of(subject), &|needs| {
        scheduler.request(subject, needs)
    })
    .unwrap()
}

fn with_busy(hosts: &str) -> Cluster {
    let mut cluster = site(&["mpi", "smp", "mpi8ppn"], true);
    cluster.is_discovered = true;
    cluster.busy = hosts.parse().unwrap();
    cluster
}

#[test]
fn a_job_that_fits_one_node_may_have_any() {
    for scheduler in ALL.map(|scheduler| scheduler.name()) {
        for cluster in [with_busy("n16a,n16b"), site(&["mpi", "smp"], true)] {
            let hosts = chosen(
                scheduler,
                "processes = 2\nthreads_per_process = 2",
                &cluster,
            )
            .need
            .hosts;
            assert_eq!(hosts.len(), 8, "{scheduler:?}: {hosts}");
        }
    }
}

#[test]
fn a_larger_job_takes_the_kind_that_is_free_and_mixes_only_to_start() {
    let job = "processes = 2\nthreads_per_process = 8";
    for scheduler in [
        SchedulerName::Slurm,
        SchedulerName::Sge,
        SchedulerName::Lsf,
        SchedulerName::Flux,
    ] {
        let hosts = |job: &str, busy: &str| chosen(scheduler, job, &with_busy(busy)).need.hosts;
        assert_eq!(hosts(job, "").to_string(), "n16a,n16b", "{scheduler:?}");
        assert_eq!(
            hosts(job, "n16a,n16b,n8a").to_string(),
            "n12a,n12b",
            "{scheduler:?}"
        );
        let mixed = hosts(job, "n16a,n16b,n8a,n12a");
        assert!(
            mixed.contains("n8b") && mixed.contains("n12b"),
            "{scheduler:?}: {mixed}"
        );
        let strict = hosts(
            &format!("{job}\nmixed_nodes = 'forbid'"),
            "n16a,n16b,n8a,n12a",
        );
        assert_eq!(strict.len(), 2, "{scheduler:?}: {strict}");
        assert!(
            strict.contains("n8a") == strict.contains("n8b"),
            "{scheduler:?}: {strict}"
        );
    }
}

#[test]
fn slurm_chooses_the_kind_itself_where_features_tell_them_apart() {
    let kind = |name: &str, cores: u32| {
        format!(
            "[[nodes]]\nnames = '{name}[1-4]'\nsockets = 1\ncores_per_socket = {cores}\nfeatures = ['ib', '{name}']\n"
        )
    };
    let cluster = crate::cluster(&(kind("rome", 8) + &kind("milan", 16)));
    let request = chosen(SchedulerName::Slurm, "processes = 24", &cluster);
    let directives = crate::lines(&request);
    assert!(
        directives.contains(&"--constraint=[milan|rome]".into()),
        "{directives:?}"
    );
    assert!(
        !directives
            .iter()
            .any(|directive| directive.starts_with("--exclude")),
        "{directives:?}"
    );
}
