//! Users' own scripts: planned as written, read as the scheduler reads them, translated, and sent unchanged.

use std::collections::HashMap;

use serde_json::Value;

use crate::support::{Done, Sandbox, repository};
use crate::{Rank, assert_apart, compile, inside, planned, reported, shell};

/// Sends `job.sh` with the scheduler's own command, and waits for it.
fn run(sandbox: &Sandbox, scheduler: &str) -> Done {
    let _ = std::fs::remove_file(sandbox.path("out"));
    shell(
        sandbox,
        if scheduler != "sge" {
            "sbatch --wait -o out job.sh"
        } else {
            "qsub -sync y -j y -o out job.sh"
        },
    )
}

fn rules(sandbox: &Sandbox) -> Vec<String> {
    let findings = sandbox
        .jobtile(&["check", "job.sh", "--format", "json"])
        .json()["findings"]
        .clone();
    let serious = findings
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["severity"] != "advice");
    serious
        .map(|finding| finding["rule"].as_str().unwrap().into())
        .collect()
}

/// Each case has its directives, its body and the rule that it breaks.
fn compare(scheduler: &str, mpi: &str, cases: &[(&str, &str, &str)]) {
    let sandbox = inside(&[scheduler]);
    match scheduler {
        "slurm-24" => crate::mpis::Installation::of_debian(mpi).build(&sandbox),
        _ => compile(&sandbox, mpi),
    }
    let places = |ranks: Vec<Rank>| {
        ranks
            .into_iter()
            .map(|rank| (rank.rank, rank.host, rank.cpus))
            .collect::<Vec<_>>()
    };
    let mut faults = Vec::new();
    for (directives, body, rule) in cases {
        let prefix = if scheduler != "sge" {
            "#SBATCH"
        } else {
            "#$ -cwd -V -l h_vmem=1G\n#$"
        };
        sandbox.write(
            "job.sh",
            &format!("#!/bin/bash\n{prefix} {directives}\n{body}\n"),
        );
        let plan = sandbox.jobtile(&["plan", "job.sh", "--format", "json"]);
        run(&sandbox, scheduler);
        let expected = if plan.code == 0 {
            places(planned(&plan.json()))
        } else {
            Vec::new()
        };
        let (real, found) = (
            places(reported(&sandbox.read_or_empty("out"))),
            rules(&sandbox),
        );
        if real != expected || found.join(" ") != *rule || plan.json()["as_written"] != true {
            faults.push(format!(
                "{directives}: {body}\n  planned {expected:?}\n  real    {real:?}\n  found {found:?}\n{}",
                sandbox
                    .read_or_empty("out")
                    .lines()
                    .filter(|line| !line.starts_with("rank "))
                    .take(6)
                    .collect::<Vec<_>>()
                    .join("\n")
            ));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs the testbed"]
fn scripts_land_as_planned_on_a_current_slurm() {
    let threads = |count: u32, launch: &str| format!("export OMP_NUM_THREADS={count}\n{launch}");
    compare(
        "slurm-24",
        "openmpi",
        &[
            (
                "-w n16a -n4 -c4",
                &threads(4, "srun --mpi=pmix ./hello"),
                "",
            ),
            (
                "-w n16a -n4 -c4",
                &threads(4, "SRUN_CPUS_PER_TASK=1 srun --mpi=pmix ./hello"),
                "",
            ),
            ("-w n16a -n6", "srun --mpi=pmix ./hello", ""),
            (
                "-w n8a,n8b -N2 --ntasks-per-node=2 -c4",
                &threads(4, "srun --cpu-bind=cores --mpi=pmix ./hello"),
                "",
            ),
            ("-w n8a,n8b -N2 -n7", "srun --mpi=pmix ./hello", ""),
            ("-p smt -n4 -c4", &threads(4, "srun --mpi=pmix ./hello"), ""),
            (
                "-p smt -n4 --hint=nomultithread",
                "srun --mpi=pmix ./hello",
                "",
            ),
            (
                "-w n4a -n2",
                "srun -n4 --mpi=pmix ./hello",
                "ranks-exceed-request",
            ),
            (
                "-w n16a -n2 -c8",
                &threads(8, "mpirun ./hello"),
                "stacked-threads",
            ),
            (
                "-w n16a -n4 -c4",
                &threads(4, "mpirun -np 4 --map-by socket:PE=4 ./hello"),
                "",
            ),
        ],
    );
}

#[test]
#[ignore = "needs the testbed"]
fn slurm_scripts_land_as_planned() {
    let threads = |count: u32, launch: &str| format!("export OMP_NUM_THREADS={count}\n{launch}");
    compare(
        "slurm",
        "openmpi",
        &[
            (
                "-w n16a -n4 -c4",
                &threads(4, "srun -c $SLURM_CPUS_PER_TASK --mpi=pmix ./hello"),
                "",
            ),
            (
                "-w n16a -n4 -c4",
                &threads(4, "srun --mpi=pmix ./hello"),
                "srun-drops-cpus",
            ),
            (
                "-w n16a -n4 -c2 -m block:block",
                &threads(2, "srun -c2 -m block:block --mpi=pmix ./hello"),
                "",
            ),
            ("-w n16a -n6", "srun --mpi=pmix ./hello", ""),
            (
                "-w n8a,n8b -N2 --ntasks-per-node=2 -c4",
                &threads(4, "srun --cpu-bind=cores --mpi=pmix ./hello"),
                "stacked-threads srun-drops-cpus",
            ),
            ("-w n8a,n8b -N2 -n7", "srun --mpi=pmix ./hello", ""),
            (
                "-p smt -n4 -c4",
                &threads(4, "srun -c4 --mpi=pmix ./hello"),
                "",
            ),
            (
                "-p smt -n4 --hint=nomultithread",
                "srun --mpi=pmix ./hello",
                "",
            ),
            (
                "-w n4a -n2",
                "srun -n4 --mpi=pmix ./hello",
                "ranks-exceed-request",
            ),
            (
                "-w n16a -n2 -c8",
                &threads(8, "mpirun.openmpi ./hello"),
                "stacked-threads",
            ),
            (
                "-w n16a -n4 -c4",
                &threads(4, "mpirun.openmpi -np 4 --map-by socket:PE=4 ./hello"),
                "",
            ),
            (
                "-w n4a,n4b -N2 --ntasks-per-node=1",
                "./hello",
                "idle-cores",
            ),
        ],
    );
}

#[test]
#[ignore = "needs the testbed"]
fn grid_engine_scripts_land_as_planned() {
    let threads = |count: u32, launch: &str| {
        format!(
            "export OMP_NUM_THREADS={count}\nmpirun.openmpi -x OMP_NUM_THREADS {launch} ./hello"
        )
    };
    compare(
        "sge",
        "openmpi",
        &[
            (
                "-pe smp 16 -l h=n16a",
                &threads(8, "-np 2"),
                "stacked-threads",
            ),
            (
                "-pe smp 16 -l h=n16a",
                &threads(4, "-np $((NSLOTS / 4))"),
                "",
            ),
            (
                "-pe smp 16 -l h=n16a",
                &threads(4, "-np 4 --map-by ppr:2:socket:PE=4"),
                "",
            ),
            (
                "-pe mpi8ppn 16 -l h=n8a|n8b",
                &threads(4, "-np 4"),
                "stacked-ranks",
            ),
            (
                "-pe mpi8ppn 16 -l h=n8a|n8b",
                &threads(4, "-np 4 --map-by node:PE=4"),
                "",
            ),
            (
                "-pe mpi8ppn 16 -l h=n8a|n8b",
                &threads(4, "-np 4 --map-by slot:PE=4"),
                "ranks-exceed-request",
            ),
            (
                "-pe smp 4 -l h=n16a",
                "mpirun.openmpi -np 8 ./hello",
                "ranks-exceed-request",
            ),
        ],
    );
    compare(
        "sge",
        "mpich",
        &[
            (
                "-pe smp 8 -l h=n16a",
                "export OMP_NUM_THREADS=4 OMP_PROC_BIND=true\nmpiexec.hydra -n 2 -bind-to core:4 ./hello",
                "",
            ),
            ("-pe smp 4 -l h=n16a", "mpiexec.hydra -n 4 ./hello", ""),
        ],
    );
}

const TORQUE: &str = "#!/bin/bash\n#PBS -l nodes=3:ppn=4,walltime=10:00\ncd $PBS_O_WORKDIR\n\
    # Four threads a rank.\nexport OMP_NUM_THREADS=4\nslots=$(wc -l < $PBS_NODEFILE)\n\
    echo \"slots $slots of $PBS_NP on $(sort -u $PBS_NODEFILE | wc -l)\"\nmpirun -np $((slots / 4)) --map-by ppr:1:node:pe=4 ./hello\n";
const LSF: &str = "#!/bin/bash\n#BSUB -J \"case[7]\"\n#BSUB -n 40 -R \"span[block=8]\" -W 10\nexport OMP_NUM_THREADS=8\n\
    echo \"case $LSB_JOBINDEX has $LSB_DJOB_NUMPROC\"\nmpirun -np 5 --map-by slot:pe=8 ./hello\n";
const CSH: &str = "#!/bin/csh -f\n#BSUB -n 24 -R \"span[block=8]\" -W 10\nsetenv OMP_NUM_THREADS 8\n\
    foreach round ( 1 2 )\n  echo -n \"$round \"\nend\necho `echo $LSB_HOSTS | wc -w` slots\n\
    @ ranks = $LSB_DJOB_NUMPROC / 8\nmpirun -np $ranks --map-by slot:pe=8 ./hello\n";
const PYTHON: &str = "#!/usr/bin/python3\n#PBS -l nodes=1:ppn=1 -t 0\nimport os\nprint('task', os.environ['PBS_ARRAYID'])\n";

#[test]
#[ignore = "needs the testbed"]
fn torque_and_lsf_scripts_run_on_both_once_translated() {
    crate::on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        compile(&sandbox, "openmpi");
        for (script, ranks, width, line) in [
            (TORQUE, 3, 4, "slots 12 of 12 on 3\n"),
            (LSF, 5, 8, "case 7 has 40\n"),
            (CSH, 3, 8, "1 2 24 slots\n"),
            (PYTHON, 0, 0, "task 0\n"),
        ] {
            sandbox.write("old.sh", script);
            sandbox.write(
                "job.sh",
                &sandbox
                    .jobtile(&["script", "old.sh", "--for", scheduler])
                    .exits(0)
                    .stdout,
            );
            let (code, context) = (
                run(&sandbox, scheduler).code,
                sandbox.read("job.sh") + &sandbox.read_or_empty("out"),
            );
            assert!(
                code == 0
                    && sandbox.read("out").contains(line)
                    && rules(&sandbox).iter().all(|rule| rule == "idle-cores"),
                "{context}{:?}",
                rules(&sandbox)
            );
            let found = reported(&sandbox.read("out"));
            if scheduler == "slurm" {
                assert_apart(&found, ranks, width);
            } else {
                // Grid Engine may put other jobs on the same hosts, so there the ranks are not bound.
                let is_right = |rank: &crate::Rank| {
                    (rank.size, rank.threads) == (ranks, width as u64) && rank.cpus.len() >= width
                };
                assert!(
                    found.len() as u64 == ranks && found.iter().all(is_right),
                    "{found:?}"
                );
            }
        }
        sandbox.write("old.sh", &CSH.replace("-f\n", "-f\n#BSUB -o out\n"));
        sandbox.jobtile(&["submit", "old.sh", "--wait"]).exits(0);
        assert!(
            sandbox.read("out").contains("1 2 24 slots\n"),
            "{}",
            sandbox.read("out")
        );
        assert_apart(&reported(&sandbox.read("out")), 3, 8);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_script_is_sent_unchanged_and_followed() {
    crate::on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        let (header, index) = match scheduler {
            "slurm" => (
                "#!/bin/bash\n#SBATCH -J mine\n#SBATCH -a 2-4:2",
                "SLURM_ARRAY_TASK_ID",
            ),
            _ => ("#!/bin/bash\n#$ -N mine -cwd\n#$ -t 2-4:2", "SGE_TASK_ID"),
        };
        sandbox.write(
            "job.sh",
            &format!("{header}\necho task ${index}\ncmp $0 job.sh && exit $(({index} - 2))\n"),
        );
        let id = sandbox
            .jobtile(&["submit", "job.sh"])
            .exits(0)
            .stdout
            .trim()
            .to_owned();
        sandbox.jobtile(&["wait", &id]).exits(2);
        assert_eq!(sandbox.status(&format!("{id}.2"))["state"], "succeeded");
        assert_eq!(
            sandbox.jobtile(&["logs", &id]).exits(0).stdout,
            "task 2\ntask 4\n"
        );

        sandbox.write(
            "job.sh",
            "#!/bin/bash\n#PBS -l nodes=1:ppn=2\ncd $PBS_O_WORKDIR\necho job $PBS_JOBID\nmpirun -np 2 ./probe\n",
        );
        let id = sandbox
            .jobtile(&["submit", "job.sh", "--wait"])
            .exits(0)
            .stdout
            .trim()
            .to_owned();
        let logs = sandbox.jobtile(&["logs", &id]).stdout;
        assert!(logs.starts_with(&format!("job {id}\n")), "{logs}");
        assert_apart(&reported(&logs), 2, 1);
    });
}

fn samples(scheduler: &str) -> Vec<(String, Vec<u8>)> {
    let all = std::fs::read_dir(repository().join("samples/scripts"))
        .unwrap()
        .map(|entry| entry.unwrap());
    let named = all.map(|entry| {
        (
            entry.file_name().into_string().unwrap(),
            std::fs::read(entry.path()).unwrap(),
        )
    });
    named
        .filter(|(name, _)| name.starts_with(scheduler))
        .collect()
}

fn seconds(job: &Value) -> Option<u64> {
    let units = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)];
    let parts = job["walltime"]
        .as_str()?
        .split_inclusive(char::is_alphabetic);
    Some(
        parts
            .map(|part| {
                part[..part.len() - 1].parse::<u64>().unwrap()
                    * units
                        .iter()
                        .find(|(unit, _)| part.ends_with(*unit))
                        .unwrap()
                        .1
            })
            .sum(),
    )
}

/// Our reading as a job, with no cluster, or nothing if we say that the scheduler refuses the script.
fn reading(sandbox: &Sandbox) -> Option<Value> {
    let is_refused = sandbox
        .jobtile(&["check", "job.sh", "--cluster", "local"])
        .code
        != 0;
    (!is_refused).then(|| {
        sandbox
            .jobtile(&["convert", "job.sh", "--to", "json"])
            .exits(0)
            .json()
    })
}

fn mebibytes(size: &str) -> u64 {
    let (number, unit) = size.split_at(size.find(char::is_alphabetic).unwrap_or(size.len()));
    let scales = [
        ("", 1 << 20),
        ("M", 1 << 20),
        ("MiB", 1 << 20),
        ("G", 1 << 30),
        ("GiB", 1 << 30),
        ("T", 1 << 40),
        ("TiB", 1u64 << 40),
        ("g", 1_000_000_000),
        ("GB", 1_000_000_000),
    ];
    (number.parse::<u64>().unwrap() * scales.iter().find(|(name, _)| *name == unit).unwrap().1)
        >> 20
}

/// The samples are too large for the testbed, but `sbatch -v` lists what it has read before it asks.
#[test]
#[ignore = "needs the testbed"]
fn slurm_records_the_samples_as_they_are_read() {
    let sandbox = inside(&["slurm"]);
    let mut compared = 0;
    for (name, bytes) in samples("slurm") {
        std::fs::write(sandbox.path("job.sh"), bytes).unwrap();
        let told = shell(&sandbox, "sbatch -v --test-only job.sh");
        let options: HashMap<&str, &str> = told
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("sbatch: ")?.split_once(" : "))
            .map(|(name, value)| (name.trim(), value))
            .collect();
        let is_parsed =
            !options.is_empty() && !told.stderr.contains("fatal") && !told.stderr.contains("DOS");
        let Some(job) = reading(&sandbox) else {
            assert!(!is_parsed, "{name}: {}", told.stderr);
            continue;
        };
        assert!(is_parsed, "{name}: {}", told.stderr);
        // The last part of a heterogeneous job is listed last.
        let part = job["component"]
            .as_array()
            .map_or(&job, |parts| parts.last().unwrap());
        let number = |option: &str| {
            options
                .get(option)
                .map(|value| value.parse::<u64>().unwrap())
        };
        let nodes = options
            .get("nodes")
            .map(|range| range.split('-').next().unwrap().parse::<u64>().unwrap());
        let tasks =
            number("ntasks").unwrap_or(nodes.unwrap_or(1) * number("ntasks-per-node").unwrap_or(1));
        let width = ["cores_per_process", "threads_per_process"]
            .iter()
            .find_map(|key| part[key].as_u64())
            .unwrap_or(1);
        assert_eq!(
            (part["processes"].as_u64(), width),
            (Some(tasks), number("cpus-per-task").unwrap_or(1)),
            "{name}"
        );
        let time = options.get("time").map(|time| {
            let (days, clock) = time.split_once('-').unwrap_or(("0", time));
            days.parse::<u64>().unwrap() * 86_400
                + clock
                    .split(':')
                    .fold(0, |all, field| all * 60 + field.parse::<u64>().unwrap())
        });
        assert_eq!(seconds(&job), time, "{name}");
        for (option, key) in [
            ("mem", "memory_per_node"),
            ("mem-per-cpu", "memory_per_core"),
        ] {
            let theirs = options
                .get(option)
                .filter(|size| **size != "0?")
                .map(|size| mebibytes(size));
            assert_eq!(job[key].as_str().map(mebibytes), theirs, "{name}");
        }
        assert_eq!(
            job["name"].as_str(),
            options.get("job-name").copied(),
            "{name}"
        );
        compared += 1;
    }
    assert_eq!(compared, 21);
}

#[test]
#[ignore = "needs the testbed"]
fn grid_engine_records_the_samples_as_they_are_read() {
    let sandbox = inside(&["sge"]);
    let mut compared = 0;
    for (name, bytes) in samples("sge") {
        std::fs::write(sandbox.path("job.sh"), bytes).unwrap();
        if rules(&sandbox).contains(&"malformed-directive".into()) {
            assert_ne!(shell(&sandbox, "qsub -verify job.sh").code, 0, "{name}");
            // With the one pair of quotes gone that this version cannot read, the rest can be compared.
            sandbox.write(
                "job.sh",
                &sandbox.read("job.sh").replace("\"mpi*\"", "mpi*"),
            );
        }
        let told = shell(&sandbox, "qsub -verify job.sh");
        let Some(job) = reading(&sandbox) else {
            assert!(told.code != 0, "{name}: {}", told.stdout);
            continue;
        };
        let fields: HashMap<&str, &str> = told
            .exits(0)
            .stdout
            .leak()
            .lines()
            .filter_map(|line| line.split_once(':'))
            .map(|(name, value)| (name, value.trim()))
            .collect();
        let resources: HashMap<&str, &str> = fields["hard resource_list"]
            .split(',')
            .filter_map(|item| item.split_once('='))
            .collect();
        let slots = fields
            .get("parallel environment")
            .map_or("1", |environment| environment.rsplit(' ').next().unwrap());
        let ours = match job["processes"].as_u64() {
            Some(processes) => {
                (processes * job["threads_per_process"].as_u64().unwrap_or(1)).to_string()
            }
            None => format!(
                "{}-{}",
                job["total_cores"]["min"], job["total_cores"]["max"]
            ),
        };
        let time = resources["h_rt"]
            .split(':')
            .fold(0, |all, field| all * 60 + field.parse::<u64>().unwrap());
        let memory = ["h_vmem", "mem", "rmem"]
            .iter()
            .find_map(|name| resources.get(name))
            .map(|size| mebibytes(size));
        assert_eq!(
            (
                ours.as_str(),
                seconds(&job),
                job["memory_per_core"].as_str().map(mebibytes)
            ),
            (slots, Some(time), memory),
            "{name}"
        );
        let task = &job["sweep"]["task"];
        assert_eq!(
            task.as_object()
                .map(|_| format!("{}-{}:{}", task["from"], task["to"], task["step"]))
                .as_deref(),
            fields.get("job-array tasks").copied(),
            "{name}"
        );
        compared += 1;
    }
    assert_eq!(compared, 9);
}
