//! Schedulers' replies, as recorded on the testbed.

use jobtile_core::cluster::{AllocationRule, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_schedulers::backends::named;
use jobtile_schedulers::command::{CommandLine, NoReply, Reply, World};
use jobtile_schedulers::submission::{Observation, Phase, SubmitFailure};
use jobtile_schedulers::traits::Scheduler;

fn recorded(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/recorded/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// Answers each command by how it begins. A reply that begins with `!` is a failure's message.
#[derive(Default)]
pub struct Replay {
    replies: Vec<(String, String)>,
    variables: String,
}

pub fn reply(text: &str) -> Reply {
    match text.strip_prefix('!') {
        Some(stderr) => Reply {
            stderr: stderr.into(),
            ..Reply::default()
        },
        None => Reply {
            succeeded: true,
            stdout: text.into(),
            ..Reply::default()
        },
    }
}

impl Replay {
    pub fn on(mut self, start: &str, text: impl Into<String>) -> Self {
        self.replies.push((start.into(), text.into()));
        self
    }
}

impl World for Replay {
    fn run(&self, command: &CommandLine) -> Result<Reply, NoReply> {
        let line = command.words.join(" ");
        Ok(reply(
            &self
                .replies
                .iter()
                .find(|(start, _)| line.starts_with(start))
                .unwrap_or_else(|| panic!("unexpected: {line}"))
                .1,
        ))
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.variables
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
            .map(String::from)
    }

    fn variable_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn read(&self, path: &str) -> Result<String, Diagnostic> {
        Ok(recorded(path))
    }
}

fn slurm() -> &'static dyn Scheduler {
    named(SchedulerName::Slurm).unwrap()
}

fn sge() -> &'static dyn Scheduler {
    named(SchedulerName::Sge).unwrap()
}

fn ids(numbers: &[u32]) -> Vec<String> {
    numbers.iter().map(u32::to_string).collect()
}

fn of<'a>(all: &'a [Observation], id: &str) -> &'a Observation {
    all.iter().find(|seen| seen.id == id).unwrap()
}

#[test]
fn slurm_nodes_fold_into_kinds() {
    let cluster = slurm()
        .discover(
            &Replay::default()
                .on("sinfo", recorded("slurm/sinfo-nodes-degraded.txt"))
                .on("scontrol", "!Access denied"),
            &mut Diagnostics::default(),
        )
        .unwrap();
    let kinds: Vec<_> = cluster
        .node_types()
        .iter()
        .map(|(kind, hosts)| {
            format!(
                "{hosts} {} {}",
                kind.topology.core_count(),
                kind.topology.gpu_count()
            )
        })
        .collect();
    assert_eq!(
        kinds,
        [
            "gpu 16 4",
            "n4a,n4b 4 0",
            "n8a,n8b 8 0",
            "n12a,n12b 12 0",
            "n16a,n16b 16 0",
            "smt 8 0"
        ]
    );
    assert_eq!(
        (cluster.default_queue.as_deref(), cluster.down.to_string()),
        (Some("main"), "n4a,n4b".into())
    );
}

#[test]
fn slurm_nodes_lose_what_is_reserved_and_keep_each_type_of_gpu() {
    let sinfo = "g1|all*|mixed|32|2|8|2|65536|gpu:a100:2(S:0),gpu:1g.10gb:14(S:1)|(null)|8/20/4/32|infinite\n\
                 c1|all*|idle|16|2|8|1|32768|(null)|(null)|0/16/0/16|infinite";
    let scontrol = "NodeName=g1 CoreSpecCount=2 CPUSpecList=0-1,16-17 MemSpecLimit=4096 State=MIXED\n\
                    NodeName=c1 CoreSpecCount=2 State=IDLE";
    let replay = Replay::default()
        .on("sinfo", sinfo)
        .on("scontrol", scontrol);
    let cluster = slurm()
        .discover(&replay, &mut Diagnostics::default())
        .unwrap();
    let [gpu, cpu] = cluster.nodes() else {
        panic!("{cluster:?}")
    };
    assert_eq!(
        (gpu.node_type.reserved_cpus.to_string(), gpu.slots),
        ("0,8,16,24".into(), Some(28))
    );
    assert_eq!(
        (cpu.node_type.reserved_cpus.to_string(), cpu.slots),
        ("7,15".into(), Some(14))
    );
    assert_eq!(
        (
            gpu.node_type.memory.unwrap().0 >> 30,
            cluster.free_cores["g1"]
        ),
        (60, 10)
    );
    assert_eq!(
        [Some("a100"), Some("1g.10gb"), None].map(|name| gpu.node_type.gpus_of_type(name)),
        [2, 14, 16]
    );
    let written = crate::cluster(&jobtile_formats::syntax::toml::write(&cluster.to_table()));
    assert_eq!(written.nodes()[0].node_type, gpu.node_type);
}

#[test]
fn the_first_part_of_a_heterogeneous_job_stands_for_it() {
    let replay = Replay::default().on("squeue", "26+0|RUNNING|None\n26+1|COMPLETED|None\n");
    let all = slurm().listed(&ids(&[26]), &replay).unwrap();
    assert_eq!(
        all.iter()
            .map(|seen| (seen.id.as_str(), seen.phase))
            .collect::<Vec<_>>(),
        [("26", Phase::Running)]
    );
}

#[test]
fn slurm_states_go_by_their_word_and_not_by_the_code() {
    let all = slurm()
        .accounted(
            &ids(&[1]),
            &Replay::default().on(
                "sacct",
                recorded("slurm/sacct-jobs.txt")
                    .lines()
                    .map(|line| {
                        let fields: Vec<&str> = line.split('|').collect();
                        format!("{}|{}|{}\n", fields[0], fields[2], fields[3])
                    })
                    .collect::<String>(),
            ),
        )
        .unwrap();
    let end = |id| {
        (
            of(&all, id).phase,
            of(&all, id).exit_code,
            of(&all, id).signal,
        )
    };
    assert_eq!(end("1"), (Phase::TimedOut, None, None));
    assert_eq!(end("2"), (Phase::Succeeded, Some(0), None));
    assert_eq!(end("3"), (Phase::Failed, Some(3), None));
    assert_eq!(end("4"), (Phase::Failed, None, Some(11)));
    assert_eq!(end("6"), (Phase::Cancelled, None, None));

    let lines = recorded("slurm/squeue-all.txt")
        .lines()
        .map(|line| line.split('|').collect::<Vec<_>>())
        .map(|f| format!("{}|{}|{}\n", f[0], f[3], f[4]))
        .collect::<String>();
    let all = slurm()
        .listed(
            &ids(&[1]),
            &Replay::default().on("squeue", lines + "77|LEVITATING|None\n"),
        )
        .unwrap();
    let phases = ["8", "9", "10", "12", "77"].map(|id| of(&all, id).phase);
    assert_eq!(
        phases,
        [
            Phase::Running,
            Phase::Queued,
            Phase::Held,
            Phase::Stuck,
            Phase::Unknown
        ]
    );
}

#[test]
fn an_unknown_job_is_no_outage_and_an_outage_is_no_empty_queue() {
    let listed = |text: &str| slurm().listed(&ids(&[9]), &Replay::default().on("squeue", text));
    assert_eq!(
        listed("!slurm_load_jobs error: Invalid job id specified").unwrap(),
        []
    );
    assert!(
        listed("!slurm_load_jobs error: Unable to contact slurm controller (connect failure)")
            .is_err()
    );
    assert!(
        sge()
            .listed(&ids(&[9]), &Replay::default().on("qstat", ""))
            .is_err()
    );
}

#[test]
fn a_submission_is_taken_rejected_or_uncertain() {
    let outcome = |scheduler: &dyn Scheduler, text: &str| match scheduler.submitted_id(&reply(text))
    {
        Ok(id) => id,
        Err(SubmitFailure::Rejected(_)) => "rejected".into(),
        Err(SubmitFailure::Unreachable(_)) => "unreachable".into(),
        Err(SubmitFailure::Uncertain(_)) => "uncertain".into(),
    };
    for (scheduler, text, wanted) in [
        (slurm(), "You have 20 hours left\n123;west\n", "123;west"),
        (
            slurm(),
            "Submitted batch job 123 on cluster west\nBye 7",
            "123;west",
        ),
        (slurm(), "Thanks!", "uncertain"),
        (
            slurm(),
            "!sbatch: error: Batch job submission failed: Invalid partition name specified",
            "rejected",
        ),
        (
            slurm(),
            "!sbatch: error: Batch job submission failed: Socket timed out on send/recv operation",
            "uncertain",
        ),
        (sge(), "Your job 17 (\"t.sh\") has been submitted", "17"),
        (
            sge(),
            "!Unable to run job: unknown resource \"nope\"",
            "rejected",
        ),
        (
            sge(),
            "!error: commlib error: got select error (Connection refused)",
            "unreachable",
        ),
    ] {
        assert_eq!(outcome(scheduler, text), wanted, "{text}");
    }
}

#[test]
fn grants_are_read_from_the_environment() {
    let hosts = |scheduler: &dyn Scheduler, variables: String| {
        scheduler
            .allocation(&Replay {
                variables,
                ..Replay::default()
            })
            .unwrap()
            .unwrap()
            .hosts
    };
    let granted: Vec<_> = hosts(slurm(), recorded("slurm/env-batch.txt"))
        .into_iter()
        .map(|host| (host.host, host.slots, host.tasks))
        .collect();
    assert_eq!(
        granted,
        [
            ("n8a".into(), 8, Some(1)),
            ("n16a".into(), 16, Some(2)),
            ("n16b".into(), 16, Some(2))
        ]
    );
    let granted = hosts(
        sge(),
        "JOB_ID=1\nSGE_JOB_SPOOL_DIR=/s\nPE_HOSTFILE=sge/pe_hostfile-binding.txt".into(),
    );
    assert_eq!(
        (
            granted[1].host.as_str(),
            granted[1].slots,
            granted[1].cores[7]
        ),
        ("n12b", 8, (0, 7))
    );
    assert!(slurm().allocation(&Replay::default()).is_none());
}

#[test]
fn grid_engine_environments_and_resources_are_found() {
    let mut world = Replay::default()
        .on("qhost", recorded("sge/qhost-q-F.xml"))
        .on("qconf -sc", recorded("sge/qconf-sc.txt"))
        .on("qconf -se", recorded("sge/qconf-se.txt"))
        .on("qconf -sq", recorded("sge/qconf-sq.txt"))
        .on("qconf -spl", "mpi8ppn\nsmp");
    for object in recorded("sge/qconf-sp.txt")
        .split("pe_name")
        .skip(1)
        .collect::<Vec<_>>()
        .into_iter()
        .rev()
    {
        world = world.on(
            &format!("qconf -sp {}", object.split_whitespace().next().unwrap()),
            format!("pe_name{object}"),
        );
    }
    let cluster = sge().discover(&world, &mut Diagnostics::default()).unwrap();
    assert_eq!(
        cluster
            .parallel_environments
            .iter()
            .map(|one| one.rule)
            .collect::<Vec<_>>(),
        [AllocationRule::Fixed(8), AllocationRule::OneHost]
    );
    let n16a = cluster.nodes_of("n16a").unwrap();
    assert_eq!(
        (
            n16a.node_type.topology.sockets(),
            n16a.slots,
            n16a.consumables["h_vmem"].0
        ),
        (2, Some(16), 32 << 30)
    );
    assert_eq!(
        cluster.sge.default_memory.map(|memory| memory.0),
        Some(2 << 30)
    );
    // Only one host's settings were recorded, and exclusive use that not every host has is of no help.
    assert_eq!(cluster.sge.exclusive_resource, None);
}

#[test]
fn grid_engine_stuck_and_ended_jobs_tell_why() {
    let world = Replay::default()
        .on("qstat -xml", recorded("sge/qstat.xml"))
        .on("qstat -j", recorded("sge/qstat-j-error.txt"));
    let all = sge().listed(&ids(&[8, 12, 13]), &world).unwrap();
    assert_eq!(
        ["8", "12", "13"].map(|id| of(&all, id).phase),
        [Phase::Stuck, Phase::Running, Phase::Queued]
    );
    assert!(
        of(&all, "8")
            .reason
            .as_ref()
            .unwrap()
            .contains("can't open output file")
    );

    let accounts = recorded("sge/qacct-ended.txt");
    let end = |name: &str| {
        let record = accounts
            .split("=====\n")
            .find(|record| record.contains(&format!("jobname      {name} ")))
            .unwrap();
        let seen = sge()
            .accounted(&ids(&[1]), &Replay::default().on("qacct", record))
            .unwrap()
            .remove(0);
        (seen.phase, seen.exit_code, seen.signal)
    };
    assert_eq!(end("failed"), (Phase::Failed, Some(3), None));
    assert_eq!(end("signalled"), (Phase::Failed, None, Some(11)));
    assert_eq!(end("timeout"), (Phase::TimedOut, None, None));
    assert_eq!(end("error"), (Phase::Failed, None, None));
    let parallel = sge()
        .accounted(
            &ids(&[1]),
            &Replay::default().on("qacct", recorded("sge/qacct-parallel.txt")),
        )
        .unwrap();
    assert_eq!(
        parallel.iter().map(|seen| seen.phase).collect::<Vec<_>>(),
        [Phase::Succeeded]
    );
}
