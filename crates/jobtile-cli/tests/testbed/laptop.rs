//! Jobs that are sent through a real sshd, to a login node whose home folder no compute node sees.

use crate::sshd::Sshd;
use crate::support::{Done, Sandbox, until};
use crate::{FIVE_BY_EIGHT, SCHEDULERS, assert_apart, compile, finished, inside, shell};

/// The laptop has no scheduler: its commands are hidden by ones that fail.
fn laptop(scheduler: &str) -> (Sandbox, Sandbox, Sshd) {
    let (mut sandbox, cluster) = (inside(&[scheduler]), Sandbox::new());
    let home = format!("/run/scratch/home{}", sandbox.path("").display()).replace("/tmp/", "-");
    shell(
        &sandbox,
        &format!("mkdir {home}; echo 'echo Welcome, user 42' >{home}/.bash_profile"),
    )
    .exits(0);
    let sge = if scheduler == "sge" {
        "SGE_ROOT=/var/lib/gridengine SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445"
    } else {
        ""
    };
    let sshd = Sshd::start(
        &sandbox,
        scheduler,
        "head",
        &format!("ListenAddress 127.0.0.1\nSetEnv HOME={home} {sge}"),
    );
    ["sinfo", "sbatch", "squeue", "qsub", "qstat", "qconf"]
        .iter()
        .for_each(|name| sandbox.write(name, "#!/bin/sh\nexit 9"));
    sandbox.write(
        "site",
        &format!(
            "ssh = 'login'\nshared_directory = '{}'",
            cluster.path("shared").display()
        ),
    );
    let own = [
        ("JOBTILE_CLUSTER", "site".into()),
        ("HOME", home.replace("home", "laptop")),
        ("XDG_RUNTIME_DIR", sandbox.path("").display().to_string()),
    ];
    sandbox.prefix.extend(
        ["env".into()]
            .into_iter()
            .chain(own.map(|(name, value): (_, String)| format!("{name}={value}"))),
    );
    (sandbox, cluster, sshd)
}

fn hang_up(sandbox: &Sandbox) {
    shell(
        sandbox,
        "for socket in jobtile-0/*; do ssh -S \"$socket\" -O exit login; done",
    )
    .exits(0);
}

#[test]
#[ignore = "needs the testbed"]
fn a_whole_life_goes_through_one_connection() {
    for scheduler in SCHEDULERS {
        let (sandbox, cluster, _sshd) = laptop(scheduler);
        compile(&sandbox, "openmpi");
        assert_eq!(
            sandbox
                .jobtile(&["cluster", "--format", "json"])
                .exits(0)
                .json()["scheduler"],
            scheduler
        );
        assert_apart(
            &finished(
                &sandbox,
                &sandbox.submit(&format!("command = './hello'\n{FIVE_BY_EIGHT}")),
            ),
            5,
            8,
        );

        let first = sandbox
            .submit("script = 'echo $JOBTILE_JOB_ID >result; until [ -e go ]; do sleep 0.2; done'");
        let members =
            "sweep.n = [1, 2]\ncommand = ['sh', '-c', 'cat result; [ {{n}} = 1 -o -e mended ]']";
        let second = sandbox.submit(&format!("{members}\nafter = ['{first}']"));
        until("it runs", || sandbox.status(&first)["state"] == "running");
        sandbox.write("go", "");
        let doomed = sandbox.submit("command = 'sleep 600'");
        sandbox.jobtile(&["cancel", &doomed]).exits(0);
        sandbox
            .jobtile(&["wait", &second, &doomed])
            .exits(1)
            .says("1 succeeded, 1 failed")
            .says("was cancelled");
        sandbox.jobtile(&["clean", &first]).exits(0);
        sandbox.write("mended", "");
        let again = sandbox.jobtile(&["resubmit", &second]).exits(0).stdout;
        assert_eq!(
            sandbox
                .jobtile(&["logs", "-f", again.trim()])
                .exits(0)
                .stdout,
            "j2\n"
        );
        assert_eq!(
            sandbox.status(&format!("{}.2", again.trim()))["state"],
            "succeeded"
        );

        let staged = "command = 'cp a b'\nstage_in = [{ from = 'site', to = 'a' }]\nstage_out = [{ from = 'b', to = 'back/' }]";
        sandbox.jobtile(&["wait", &sandbox.submit(staged)]).exits(0);
        assert_eq!(sandbox.read("back/b"), sandbox.read("site"));

        assert!(!sandbox.path("result").exists() && cluster.path("shared/bin").is_dir());
        assert!(
            shell(
                &sandbox,
                &format!("find {} -name .key", cluster.path("").display())
            )
            .stdout
            .is_empty()
        );
        assert_eq!(
            sandbox
                .read(".sshd-head.log")
                .matches("Accepted publickey")
                .count(),
            1
        );
        hang_up(&sandbox);
    }
}

#[test]
#[ignore = "needs the testbed"]
fn a_home_that_the_nodes_cannot_see_is_named_and_a_lost_connection_loses_nothing() {
    let (sandbox, _cluster, sshd) = laptop("slurm");
    let running = sandbox.submit("command = 'sleep 600'");
    until("it runs", || sandbox.status(&running)["state"] == "running");
    sandbox.write("bare", "ssh = 'login'");
    sandbox.write("job.toml", "command = 'true'");
    sandbox
        .jobtile(&["submit", "job.toml", "--cluster", "bare", "--wait"])
        .exits(125)
        .says("`shared_directory`");

    hang_up(&sandbox);
    let settings = sandbox
        .read(".sshd-head")
        .lines()
        .skip(5)
        .collect::<Vec<_>>()
        .join("\n");
    drop(sshd);
    let status = sandbox.status(&running);
    assert_eq!(
        (status["state"].as_str(), status["stale"].as_bool()),
        (Some("running"), Some(true))
    );
    sandbox
        .jobtile(&["submit", "job.toml"])
        .exits(3)
        .says("cannot reach login")
        .says("Connection refused");
    let _sshd = Sshd::start(&sandbox, "slurm", "head", &settings);
    sandbox.jobtile(&["cancel", &running]).exits(0);
    Done::of(&mut sandbox.command(&["wait", &running]))
        .exits(125)
        .says("was cancelled");
    hang_up(&sandbox);
}
