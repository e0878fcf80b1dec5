//! LSF and HTCondor 25, whose daemons the testbed lacks. Their commands are played by `stand-in.sh`, which hands each job the node file
//! and variables that the scheduler's manual describes; the launchers, the hosts and the masks are real.
//!
//! `HTCONDOR` names the folder of HTCondor's client programs.

use crate::sshd::Sshd;
use crate::support::{Done, Sandbox, until};
use crate::{FIVE_BY_EIGHT, Rank, assert_apart, compile, finished, inside, reported, shell};

const COMMANDS: &str = "bsub bjobs blaunch condor_submit condor_q condor_chirp condor_config_val";
const CLUSTER: &str = "[[nodes]]\nnames = 'n8a'\nsockets = 1\ncores_per_socket = 8\n\
                       [[nodes]]\nnames = 'n16a,n16b'\nsockets = 2\ncores_per_socket = 8";
const FIVE_PLACES: &str = "n16b 16\nn8a 8\nn16a 16\n";
const LIMITED: &str = "processes = 5\nthreads_per_process = 4\nprocesses_per_node = 3";

struct Site {
    sandbox: Sandbox,
    _hosts: [Sshd; 3],
}

impl Site {
    fn new() -> Self {
        let (mut sandbox, htcondor) = (inside(&["slurm"]), std::env::var("HTCONDOR").unwrap());
        COMMANDS
            .split(' ')
            .for_each(|name| sandbox.write(name, include_str!("stand-in.sh")));
        sandbox.write("arguments.py", include_str!("arguments.py"));
        for helper in ["orted_launcher.sh", "get_orted_cmd.sh"] {
            std::fs::copy(
                format!("{htcondor}/libexec/condor/{helper}"),
                sandbox.path(helper),
            )
            .unwrap();
        }
        // With another home, whatever this machine's own .bashrc prints stays out of the jobs' output.
        let home = sandbox.path("").display().to_string();
        let settings = &format!(
            "SetEnv HOME={home} OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
        );
        let hosts =
            ["n8a", "n16a", "n16b"].map(|host| Sshd::start(&sandbox, "slurm", host, settings));
        // MPICH calls ssh by its full path.
        let ssh = format!("HYDRA_LAUNCHER_EXEC={}", sandbox.path("ssh").display());
        sandbox.prefix.extend([
            "env".into(),
            "JOBTILE_CLUSTER=site".into(),
            format!("HTCONDOR={htcondor}"),
            ssh,
        ]);
        Self {
            sandbox,
            _hosts: hosts,
        }
    }

    fn prepare(&self, scheduler: &str, grant: &str, job: &str) -> &Sandbox {
        shell(&self.sandbox, "rm -rf out scratch*").exits(0);
        self.sandbox
            .write("site", &format!("scheduler = '{scheduler}'\n{CLUSTER}"));
        self.sandbox.write("grant", grant);
        let ssh = self.sandbox.path("ssh").display().to_string();
        let setup = format!("export HYDRA_LAUNCHER_EXEC={ssh} OMPI_MCA_plm_rsh_no_tree_spawn=1");
        self.sandbox
            .write("job.toml", &format!("setup = '{setup}'\n{job}"));
        &self.sandbox
    }

    fn ended(&self) -> String {
        until("the job ends", || {
            self.sandbox.read_or_empty("out").contains("ended ")
        });
        self.sandbox.read("out")
    }

    #[track_caller]
    fn submitted(&self, scheduler: &str, grant: &str, job: &str) -> Vec<Rank> {
        let id = self
            .prepare(scheduler, grant, job)
            .jobtile(&["submit", "job.toml"])
            .exits(0)
            .stdout;
        assert!(
            self.ended().contains("ended 0"),
            "{scheduler}\n{job}\n{}{}",
            self.ended(),
            self.sandbox.jobtile(&["logs", id.trim()]).stderr
        );
        finished(&self.sandbox, id.trim())
    }

    #[track_caller]
    fn scripted(&self, scheduler: &str, grant: &str, job: &str) -> String {
        let script = self
            .prepare(scheduler, grant, job)
            .jobtile(&["script", "job.toml"])
            .exits(0)
            .stdout;
        self.sandbox.write("job.sh", &script);
        if scheduler != "htcondor" {
            Done::of(std::process::Command::new("shellcheck").arg(self.sandbox.path("job.sh")))
                .exits(0);
        }
        let submit = match scheduler {
            "lsf" => "bsub <",
            _ => "condor_submit",
        };
        shell(&self.sandbox, &format!("{submit} job.sh")).exits(0);
        assert!(
            self.ended().contains("ended 0"),
            "{script}\n{}",
            self.ended()
        );
        self.ended()
    }
}

#[test]
#[ignore = "needs the testbed"]
fn a_submitted_job_is_bound_within_what_each_scheduler_says_that_it_granted() {
    let site = Site::new();
    for mpi in ["openmpi", "mpich"] {
        compile(&site.sandbox, mpi);
        for scheduler in ["lsf", "htcondor"] {
            assert_apart(
                &site.submitted(
                    scheduler,
                    FIVE_PLACES,
                    &format!("command = './hello'\n{FIVE_BY_EIGHT}"),
                ),
                5,
                8,
            );
        }
    }
    for scheduler in ["lsf", "htcondor"] {
        let ranks = site.submitted(
            scheduler,
            "n16a 12\nn16b 12\n",
            &format!("command = './probe'\nlauncher = 'direct'\n{LIMITED}"),
        );
        assert_apart(&ranks, 5, 4);
        assert_eq!(ranks.iter().filter(|rank| rank.host == "n16a").count(), 3);
    }
}

#[test]
#[ignore = "needs the testbed"]
fn a_script_is_bound_within_the_same() {
    let site = Site::new();
    for mpi in ["openmpi", "mpich"] {
        compile(&site.sandbox, mpi);
        let job = format!("command = './hello'\n{FIVE_BY_EIGHT}");
        assert_apart(&reported(&site.scripted("lsf", FIVE_PLACES, &job)), 5, 8);
        let shared = reported(&site.scripted(
            "lsf",
            "n16a 12\nn16b 12\n",
            &format!("command = './hello'\n{LIMITED}"),
        ));
        let seen: Vec<_> = shared
            .iter()
            .map(|rank| (rank.host.as_str(), rank.cpus.len()))
            .collect();
        assert_eq!(
            seen,
            [
                ("n16a", 16),
                ("n16a", 16),
                ("n16a", 16),
                ("n16b", 16),
                ("n16b", 16)
            ]
        );
    }
}

#[test]
#[ignore = "needs the testbed"]
fn htcondor_reads_our_descriptions_as_we_mean_them() {
    let site = Site::new();
    let words =
        r#"['printf', '[%s]', 'a b', "it's", 'say "hi"', '', '$(HOME)', '$ENV(HOME)', '#1', '$x'"#;
    let wanted = "[a b][it's][say \"hi\"][][$(HOME)][$ENV(HOME)][#1][$x]";
    for (more, printed) in [
        ("", ""),
        (
            r#", "two\nlines", '$$(a)', 'back\'"#,
            "[two\nlines][$$(a)][back\\]",
        ),
    ] {
        site.prepare("htcondor", "n8a 1\n", "");
        site.sandbox.write(
            "job.toml",
            &format!("command = {words}{more}]\nwalltime = '1h'\nmemory_per_process = '1G'"),
        );
        shell(
            &site.sandbox,
            "./jobtile script job.toml >job.sub && condor_submit job.sub",
        )
        .exits(0);
        assert_eq!(
            site.ended(),
            format!("{wanted}{printed}ended 0\n"),
            "{}",
            site.sandbox.read("job.sub")
        );
    }
    compile(&site.sandbox, "openmpi");
    let slots = "n8a 8\nn16a 8\nn16a 8\nn16b 8\nn16b 8\n";
    let ranks = reported(&site.scripted(
        "htcondor",
        slots,
        &format!("command = './hello'\n{FIVE_BY_EIGHT}"),
    ));
    assert!(
        site.sandbox
            .read("job.sh")
            .contains("machine_count = 5\nrequest_cpus = 8\n")
    );
    assert_eq!(
        ranks
            .iter()
            .map(|rank| format!("{} {}\n", rank.host, rank.threads))
            .collect::<String>(),
        slots
    );
}

#[test]
#[ignore = "needs the testbed"]
fn hydras_own_host_keeps_its_grant_of_gpus() {
    let sandbox = inside(&["slurm", "--host", "n8a"]);
    sandbox.write(
        "site.toml",
        "[[nodes]]\nnames = 'n8a,n8b'\nsockets = 1\ncores_per_socket = 8\ngpus = 8",
    );
    sandbox.write("nodes", "n8a\nn8a\nn8b\nn8b\n");
    // The scheduler's remote shell sets the other host's grant. Hydra starts the ranks of its own host without it.
    sandbox.write(
        "rsh",
        "#!/bin/sh\nshift; CUDA_VISIBLE_DEVICES=6,7 exec sh -c \"$*\"\n",
    );
    let job = "LSB_JOBID=1 LSB_DJOB_HOSTFILE=$PWD/nodes CUDA_VISIBLE_DEVICES=4,5 HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC=$PWD/rsh";
    let run = "./jobtile run --cluster site.toml -n 4 --set launcher=hydra --set gpus_per_process=1 -- ./probe";
    let ranks = reported(&shell(&sandbox, &format!("{job} {run}")).exits(0).stdout);
    assert_eq!(
        ranks
            .iter()
            .flat_map(|rank| rank.gpus.clone())
            .collect::<Vec<_>>(),
        [4, 5, 6, 7]
    );
}

#[test]
#[ignore = "needs the testbed"]
fn cpus_that_turn_out_to_be_hwthreads_still_hold_the_job() {
    let sandbox = inside(&["slurm", "--host", "smt"]);
    sandbox.write(
        "site.toml",
        "[[nodes]]\nnames = 'smt'\nsockets = 1\ncores_per_socket = 16",
    );
    sandbox.write("nodes", &"smt\n".repeat(16));
    let run = "./jobtile run --cluster site.toml -n 2 -t 8 --set launcher=direct -- ./probe";
    let done = shell(
        &sandbox,
        &format!("LSB_JOBID=1 LSB_DJOB_HOSTFILE=$PWD/nodes {run}"),
    )
    .exits(0)
    .says("are hwthreads");
    let ranks = reported(&done.stdout);
    assert_apart(&ranks, 2, 8);
    assert_eq!(ranks[0].cpus, [0, 1, 2, 3, 8, 9, 10, 11]);
}
