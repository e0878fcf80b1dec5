//! The replies of PBS, Torque, Flux and HTCondor: as their manuals describe them, and as others have recorded them.
//!
//! The recordings have licences of their own, so they are not here. `CAPTURES` names their folder.

use jobtile_core::cluster::SchedulerName::{self, Flux, Htcondor, Pbs, Torque};
use jobtile_core::diagnostic::Diagnostics;
use jobtile_schedulers::backends::named;
use jobtile_schedulers::submission::{Observation, SubmitFailure};

use crate::replies::{Replay, reply};

fn captured(name: &str) -> String {
    std::fs::read_to_string(format!("{}/{name}", std::env::var("CAPTURES").unwrap())).unwrap()
}

fn shown(all: Vec<Observation>) -> Vec<String> {
    let one = |seen: Observation| {
        let numbers = [
            seen.exit_code.map(|code| format!(" code {code}")),
            seen.signal.map(|signal| format!(" signal {signal}")),
        ];
        let reason = seen.reason.map(|reason| format!(": {reason}"));
        format!(
            "{} {:?}{}",
            seen.id,
            seen.phase,
            numbers
                .into_iter()
                .chain([reason])
                .flatten()
                .collect::<String>()
        )
    };
    all.into_iter().map(one).collect()
}

fn ids(list: &str) -> Vec<String> {
    list.split(' ').map(String::from).collect()
}

fn listed(scheduler: SchedulerName, list: &str, text: impl Into<String>) -> Vec<String> {
    shown(
        named(scheduler)
            .unwrap()
            .listed(&ids(list), &Replay::default().on("", text))
            .unwrap(),
    )
}

fn accounted(scheduler: SchedulerName, list: &str, text: &str) -> Vec<String> {
    shown(
        named(scheduler)
            .unwrap()
            .accounted(&ids(list), &Replay::default().on("", text))
            .unwrap(),
    )
}

/// Each kind as its number of hosts, cores and features.
fn kinds(scheduler: SchedulerName, world: &Replay) -> Vec<String> {
    let cluster = named(scheduler)
        .unwrap()
        .discover(world, &mut Diagnostics::default())
        .unwrap();
    let kinds = cluster.node_types();
    kinds
        .iter()
        .map(|(kind, hosts)| {
            format!(
                "{}x{}{}",
                hosts.len(),
                kind.topology.core_count(),
                kind.features.concat()
            )
        })
        .collect()
}

#[test]
fn an_id_is_found_among_notices_and_a_failure_is_sorted() {
    for (scheduler, text, wanted) in [
        (Pbs, "You have 12 jobs\n34[].server\n", "34[].server"),
        (Flux, "ƒ2\n", "1"),
        (Flux, "fuZZybuNNy", "6731191091817518"),
        (Htcondor, "Warning: 2 things\n12.0 - 12.9\n", "12"),
        (Pbs, "!qsub: Unknown queue", "rejected"),
        (
            Torque,
            "!qsub: cannot connect to server head (errno=111)",
            "unreachable",
        ),
        (
            Flux,
            "!flux-batch: ERROR: Unable to connect to Flux: broker socket was not found",
            "unreachable",
        ),
        (Htcondor, "!ERROR: Parse error in expression", "rejected"),
        (
            Htcondor,
            "!ERROR: Failed to commit job submission into the queue.",
            "uncertain",
        ),
    ] {
        let got = named(scheduler)
            .unwrap()
            .submitted_id(&reply(text))
            .unwrap_or_else(|failure| match failure {
                SubmitFailure::Rejected(_) => "rejected".into(),
                SubmitFailure::Unreachable(_) => "unreachable".into(),
                SubmitFailure::Uncertain(_) => "uncertain".into(),
            });
        assert_eq!(got, wanted, "{text}");
    }
}

#[test]
fn a_bad_or_missing_record_of_pbs_costs_no_other_job_its_state() {
    let text = "Job Id: 1.head\n    job_state = F\n    Variable_List = A=\\q\"{,\nB=stray\n    Exit_status = -29\n\n\
                Job Id: 2[3].he\n    job_state = X\n    Exit_status = 265\n\nJob Id: 4.head\n    job_state = Z\n";
    let wanted = [
        "1.head TimedOut",
        "2[3].head Failed signal 9",
        "4.head Unknown: state Z",
    ];
    assert_eq!(listed(Pbs, "1.head 2[3].head 3.head 4.head", text), wanted);
    assert!(listed(Pbs, "3.head", "!qstat: Unknown Job Id 3.head").is_empty());
    assert!(
        named(Pbs)
            .unwrap()
            .listed(
                &ids("3.head"),
                &Replay::default().on("", "!Connection refused")
            )
            .is_err()
    );
    assert_eq!(
        accounted(
            Torque,
            "5.head",
            "05/06/2024 10:00:00  S    Exit_status=-11 resources_used.cput=1"
        ),
        ["5.head TimedOut"]
    );
}

#[test]
fn every_spelling_of_a_flux_id_is_one_job_and_copies_go_by_name() {
    let text = "ƒ2|SCHED|0||a||\n58|FAILED|16|-9|b||node lost\nand more\nf23|RUN|16||c-0f[2]||\nƒ24|TIMEOUT|16|-14|other||";
    assert_eq!(
        listed(Flux, "1 58 c-0f[1] c-0f[2]", text),
        [
            "1 Held: its urgency is 0",
            "58 Failed signal 9: node lost",
            "c-0f[2] Running"
        ]
    );
    assert_eq!(
        named(Flux)
            .unwrap()
            .find("c", "0f", &Replay::default().on("", text))
            .unwrap()
            .unwrap(),
        "c-0f"
    );
}

#[test]
fn a_completed_job_of_htcondor_need_not_have_succeeded_and_a_held_one_is_stuck() {
    let text = r#"[{"ClusterId": 1, "ProcId": 0, "JobStatus": 4, "ExitBySignal": true, "ExitSignal": 11, "ExitCode": 0},
        {"ClusterId": 2, "ProcId": 0, "JobStatus": 5, "HoldReasonCode": 34, "HoldReason": "over its memory"},
        {"ClusterId": 3, "ProcId": 0, "JobStatus": 3, "LastHoldReasonCode": 47},
        {"ClusterId": 4, "ProcId": 1, "JobStatus": 2, "JobMaterializeLimit": 1}]"#;
    let wanted = [
        "1 Failed signal 11",
        "2 Stuck: over its memory",
        "3 TimedOut",
        "4.1 Running",
        "4.2 Queued",
    ];
    assert_eq!(listed(Htcondor, "1 2 3 4.0 4.1 4.2 5", text), wanted);
    assert!(accounted(Htcondor, "5", "").is_empty());
}

#[test]
#[ignore = "needs the public recordings"]
fn recorded_nodes_fold_into_kinds() {
    // These sites have published only their nodes, so their servers list no queues.
    let on = |start: &str, name: &str| {
        Replay::default()
            .on(start, captured(name))
            .on("qstat -B", "Server: m\n")
            .on("qstat -Q", "")
            .on("flux config get", "{}")
    };
    assert_eq!(kinds(Pbs, &on("pbsnodes", "pbs/pbsnodes-a.txt")), ["2x16"]);
    // A node that is down states no memory, and so is a kind of its own.
    let torque = kinds(Torque, &on("pbsnodes", "torque/pbsnodes-a-2012.txt"));
    assert_eq!(
        torque,
        [
            "3x8sl5", "2x20sl5", "2x12sl5", "1x12sl5", "1x8sl5", "1x4sl5"
        ]
    );
    assert_eq!(
        kinds(
            Flux,
            &on("flux resource R -s all", "flux/R-small.json").on("", "")
        ),
        ["3x48g", "2x4"]
    );
    assert_eq!(
        kinds(
            Flux,
            &on("flux resource R -s all", "flux/R-101-nodes.json").on("", "")
        ),
        ["93x4batch", "8x4debug"]
    );
    assert_eq!(
        kinds(
            Htcondor,
            &on("condor_status", "htcondor/condor_status.json")
        ),
        ["1x1"]
    );
}

#[test]
#[ignore = "needs the public recordings"]
fn recorded_jobs_have_their_states() {
    let wanted = [
        "68350.m Queued: Not Running: Node is in an ineligible state: offline",
        "69301.m Running",
        "69302.m Queued: waits for other jobs",
    ];
    assert_eq!(
        listed(
            Pbs,
            "68350.m 69301.m 69302.m",
            captured("pbs/qstat-f-2013.txt")
        ),
        wanted
    );
    assert_eq!(
        listed(Pbs, "80005196 80005198", captured("pbs/qstat-f-2023.txt")),
        ["80005196 Running", "80005198 Queued"]
    );
    let torque = listed(
        Torque,
        "555716 546437",
        captured("torque/qstat-f-stray-newlines.txt"),
    );
    assert_eq!(torque, ["555716 Running", "546437 Failed signal 15"]);
}

/// Each of the other ways to name it has failed with Open MPI 4.1.4 or 5.0.11 inside OpenPBS.
#[test]
fn each_open_mpi_gets_the_name_that_it_knows_its_own_host_by() {
    use jobtile_core::job::Launcher;
    use jobtile_schedulers::launchers::{LaunchCommand, LauncherVersion, driver};

    let cluster = crate::cluster(
        "[[nodes]]\nnames = 'n[1-2].example.test'\nsockets = 1\ncores_per_socket = 1",
    );
    let site = jobtile_core::place::Site::idle(&cluster);
    let plan = crate::plan(&crate::job("processes = 2"), site).unwrap();
    for (major, first) in [(4, "n1"), (5, "n1.example.test")] {
        let launch = LaunchCommand {
            version: LauncherVersion {
                major: Some(major),
                ..LauncherVersion::of(Launcher::Openmpi)
            },
            program: "mpirun",
            plan: &plan,
            host_file: "ranks",
            is_local: false,
            this_host: "n1",
            remote_shell: None,
            is_one_block: false,
            extra: &[],
            shim: &[],
        };
        let lines = driver(Launcher::Openmpi).host_lines(&launch);
        assert_eq!(lines, format!("{first}\nn2.example.test\n"));
    }
}
