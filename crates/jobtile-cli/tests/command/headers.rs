//! What is asked of each scheduler for the jobs that other tools get wrong, as `script` and `submit` write it.

use crate::support::{Done, Sandbox};

const NODES: &str =
    "[[nodes]]\nnames = 'n[1-8]'\nsockets = 2\ncores_per_socket = 20\nmemory = '256G'\ngpus = 4";
const SMT: &str =
    "[[nodes]]\nnames = 's[1-12]'\nsockets = 2\ncores_per_socket = 2\nthreads_per_core = 2";

fn environments(rules: &[&str]) -> String {
    let each = rules.iter().enumerate().map(|(n, rule)| {
        format!("\n[[parallel_environment]]\nname = 'pe{n}'\nallocation_rule = '{rule}'")
    });
    each.collect()
}

fn script(scheduler: &str, cluster: &str, keys: &str) -> Done {
    let sandbox = Sandbox::new();
    sandbox.write("site", cluster);
    sandbox.write("job", &format!("command = 'app'\n{keys}"));
    sandbox.jobtile(&["script", "job", "--for", scheduler, "--cluster", "site"])
}

/// Each of `parts` is in the script, unless it begins with `!`.
#[track_caller]
fn has(scheduler: &str, cluster: &str, keys: &str, parts: &[&str]) {
    let text = script(scheduler, cluster, keys).exits(0).stdout;
    for part in parts {
        assert!(
            part.strip_prefix('!')
                .map_or(text.contains(part), |part| !text.contains(part)),
            "{part}\n{text}"
        );
    }
}

#[test]
fn six_jobs_are_right_on_four_schedulers() {
    let mixed =
        std::fs::read_to_string(crate::support::repository().join("examples/mixed-cluster.toml"))
            .unwrap();
    let smt = format!(
        "sge.exclusive_resource = 'excl'\n{SMT}{}",
        environments(&["$fill_up", "4"])
    );
    for (cluster, keys, slurm, sge, pbs, lsf) in [
        (
            &mixed,
            "processes = 10\nprocesses_per_node = 5",
            "--nodes=2\n#SBATCH --ntasks-per-node=5",
            "-pe mpi 16\n#$ -l hostname=n8a|n8b\n#$ -l excl",
            "2:ncpus=5:mpiprocs=5:ompthreads=1\n#PBS -l place=scatter",
            "10\n#BSUB -R \"span[ptile=5]",
        ),
        (
            &mixed,
            "processes = 10\ntotal_cores = 2",
            "--nodes=1\n#SBATCH --ntasks-per-node=1\n#SBATCH --cpus-per-task=2",
            "-pe mpi 4\n#$ -l hostname=n4a|n4b\n#$ -l excl",
            "1:ncpus=2:",
            "2\n#BSUB -R \"span[ptile=2]",
        ),
        (
            &smt,
            "processes = 32\nprocesses_per_hwthread = 1",
            "--nodes=4\n",
            "-pe pe1 16",
            "4:ncpus=4:",
            "16\n#BSUB -R \"span[ptile=4]",
        ),
        (
            &smt,
            "processes = '32 + nodes'\nprocesses_per_node = 'hwthreads_per_node + 1'",
            "--nodes=4\n#SBATCH --exclusive",
            "-pe pe1 16",
            "4:ncpus=4:mpiprocs=1:ompthreads=4\n#PBS -l place=scatter:exclhost",
            "16\n#BSUB -R \"span[ptile=4]\"\n#BSUB -x",
        ),
        (
            &smt,
            "processes = 3\nthreads_per_process = 4\ntile_size = 4",
            "--nodes=3\n#SBATCH --ntasks-per-node=1",
            "-pe pe1 12",
            "3:ncpus=4:mpiprocs=1:ompthreads=4\n#PBS -l place=scatter",
            "12\n#BSUB -R \"span[ptile=4]",
        ),
        (
            &mixed,
            "processes = 5\nthreads_per_process = 8",
            "--ntasks=5\n#SBATCH --cpus-per-task=8",
            "-pe mpi 40\n#$ -l hostname=n8a|n8b|n16a|n16b\n#$ -l excl",
            "5:ncpus=8:mpiprocs=1:ompthreads=8\n#PBS -l place=free",
            "40\n# Each rank's slots stay on one host.\n#BSUB -R \"span[block=8]",
        ),
    ] {
        for (scheduler, part) in [
            ("slurm", slurm.into()),
            ("sge", sge.into()),
            ("pbs", format!("select={pbs}")),
            ("lsf", format!("-n {lsf}")),
        ] {
            has(scheduler, cluster, keys, &[&part]);
        }
    }
}

#[test]
fn the_threads_of_one_process_are_reserved_on_one_host_or_the_job_is_refused() {
    let keys = "threads_per_process = 4";
    has("lsf", NODES, keys, &["-n 4\n", "span[hosts=1]"]);
    has(
        "pbs",
        NODES,
        keys,
        &["select=1:ncpus=4:mpiprocs=1:ompthreads=4"],
    );
    has("torque", NODES, keys, &["nodes=1:ppn=4"]);
    script("sge", &format!("{NODES}{}", environments(&["2"])), keys)
        .exits(1)
        .says("no parallel environment is sure");
    script("flux", NODES, "memory_per_process = '1G'")
        .exits(1)
        .says("`memory_per_process` is refused");
}

#[test]
fn the_launch_line_repeats_the_counts_of_the_header() {
    has(
        "slurm",
        NODES,
        "threads_per_process = 4",
        &[
            "#SBATCH --cpus-per-task=4",
            "srun --ntasks=1 --cpus-per-task=4",
        ],
    );
    has(
        "slurm",
        NODES,
        "processes = 90\nprocesses_per_node = 40",
        &[
            "#SBATCH --nodes=3",
            "srun --ntasks=90 --cpus-per-task=1 --nodes=3 --ntasks-per-node=30",
        ],
    );
    has(
        "slurm",
        NODES,
        "processes = 2\nprocesses_per_node = { exactly = 2 }",
        &["#SBATCH --nodes=1", "!#SBATCH --ntasks="],
    );
    has(
        "pbs",
        NODES,
        "processes = 56\nprocesses_per_node = 28",
        &["select=2:ncpus=28:mpiprocs=28", "-np 56"],
    );
}

#[test]
fn cores_and_hwthreads_are_counted_apart() {
    let wide =
        "[[nodes]]\nnames = 'w[1-4]'\nsockets = 2\ncores_per_socket = 64\nthreads_per_core = 2";
    has(
        "slurm",
        wide,
        "processes = 256\nprocesses_per_core = 1",
        &["--nodes=2", "--ntasks-per-node=128", "--cpus-per-task=2"],
    );
}

#[test]
fn a_header_has_one_dialect_which_the_site_chooses() {
    let keys = "processes = 80\nprocesses_per_node = 40";
    has("lsf", NODES, keys, &["-n 80", "!-nnodes"]);
    has(
        "lsf",
        &format!("lsf.request = 'nodes'\n{NODES}"),
        keys,
        &["-nnodes 2", "!#BSUB -n ", "!span"],
    );
    has("torque", NODES, keys, &["nodes=2:ppn=40", "!select"]);
    has(
        "torque",
        &format!("torque.nodes = 'packed'\n{NODES}"),
        "processes = 2\nprocesses_per_node = 1",
        &["nodes=n1:ppn=1+n2:ppn=1"],
    );
    script("torque", NODES, "processes = 2\nprocesses_per_node = 1")
        .exits(0)
        .says("EXACTNODE");
    let site = format!("pbs = {{ gpu_resource = 'gpus', gpu_type_resource = 'model' }}\n{NODES}");
    has(
        "pbs",
        &site,
        "gpus_per_process = 2\ngpu_type = 'a100'",
        &[":gpus=2:model=a100"],
    );
    script("lsf", &format!("lsf.script = 'file'\n{NODES}"), "")
        .exits(2)
        .says("choose from stdin, argument");
}

#[test]
fn memory_has_the_sites_unit_and_scope_and_is_never_rounded_down() {
    let (keys, site) = (
        "threads_per_process = 8\nmemory_per_process = '32GiB'",
        |settings: &str| format!("{settings}\n{NODES}"),
    );
    has(
        "lsf",
        NODES,
        keys,
        &["rusage[mem=4096MB/task]", "-M 32768MB"],
    );
    has(
        "lsf",
        &site("lsf = { memory_unit = 'GB', memory_scope = 'slot' }"),
        keys,
        &["rusage[mem=4]", "-M 4\n"],
    );
    has(
        "lsf",
        &site("lsf = { memory_unit = 'GB', memory_scope = 'job' }"),
        keys,
        &["rusage[mem=32]", "-M 32\n"],
    );
    has(
        "lsf",
        &site("lsf = { memory_unit = 'GB', memory_scope = 'host' }"),
        "memory_per_process = '24GB'",
        &["-M 23\n"],
    );
    has(
        "sge",
        &(NODES.to_owned() + &environments(&["$pe_slots"])),
        keys,
        &["h_vmem=4096M"],
    );
    has(
        "sge",
        &(site("sge = { memory_scope = 'job', memory_resource = 'mem' }")
            + &environments(&["$pe_slots"])),
        keys,
        &["-l mem=32768M"],
    );
    has(
        "slurm",
        NODES,
        "memory_per_process = '24GB'",
        &["--mem-per-cpu=22889M"],
    );
    has(
        "slurm",
        &site("slurm.memory_scope = 'node'"),
        keys,
        &["--mem=32768M", "!--mem-per-cpu"],
    );
    has(
        "slurm",
        &site("slurm.memory_scope = 'cpu'"),
        "threads_per_process = 8\nmemory_per_node = '32G'",
        &["--mem-per-cpu=4096M", "!--mem="],
    );
    script(
        "slurm",
        NODES,
        "memory_per_node = '1G'\nnative.slurm.options = ['--mem-per-cpu=2G']",
    )
    .exits(1)
    .says("clashes");
}

#[test]
fn native_lists_are_joined_with_ours() {
    let nodes = "[[nodes]]\nnames = 'n[1-4]'\nsockets = 1\ncores_per_socket = 4\ngpus = 2\n";
    let job = |options: &str| {
        format!("hosts = 'n[1-3]'\ngpus_per_node = 1\nnative.slurm.options = [{options}]")
    };
    let joined = script(
        "slurm",
        nodes,
        &job("'--exclude=n1', '--gres=scratch:5', '--gres=bw:1'"),
    )
    .exits(0)
    .stdout;
    assert!(
        joined.contains(" --exclude=n4,n1\n") && joined.contains(" --gres=gpu:1,scratch:5,bw:1\n"),
        "{joined}"
    );
    for clashing in ["'-x n1'", "'--gres=scratch:5,gpu:2'", "'--gres scratch:5'"] {
        script("slurm", nodes, &job(clashing))
            .exits(1)
            .says("clashes");
    }
}

#[test]
fn a_time_is_written_in_each_schedulers_form() {
    for (walltime, slurm, pbs, lsf, flux) in [
        ("24h", "24:00:00", "24:00:00", "24:00", "86400s"),
        ("1d6h", "30:00:00", "30:00:00", "30:00", "108000s"),
        ("61s", "00:02:00", "00:01:01", "0:02", "61s"),
    ] {
        for (scheduler, part) in [
            ("slurm", format!("--time={slurm}\n")),
            ("pbs", format!("walltime={pbs}\n")),
            ("lsf", format!("-W {lsf}\n")),
            ("flux", format!("--time-limit={flux}\n")),
        ] {
            has(
                scheduler,
                NODES,
                &format!("walltime = '{walltime}'"),
                &[&part],
            );
        }
    }
    script("lsf", NODES, "walltime = '01:00'")
        .exits(2)
        .says("walltime");
}

#[test]
fn names_are_made_legal_and_no_text_passes_for_a_directive() {
    let site = NODES.to_owned() + &environments(&["$pe_slots"]);
    has(
        "sge",
        &site,
        "name = '3d-run'",
        &["-N j3d-run\n", "# The job 3d-run "],
    );
    has(
        "pbs",
        &site,
        "name = 'relax 1/12 a%b'",
        &["-N relax_1_12_a_b\n"],
    );
    for (scheduler, prefix) in [
        ("slurm", "#SBATCH"),
        ("sge", "#$"),
        ("pbs", "#PBS"),
        ("lsf", "#BSUB"),
        ("flux", "# flux:"),
    ] {
        let keys = format!(
            "name = 'flux'\nsetup = 'set -u'\nenvironment.A = \"\\n{prefix} -x\\nflux: -N9\""
        );
        let text = script(scheduler, &site, &keys).exits(0).stdout;
        let (header, body) = text.split_once("\n\n").unwrap();
        assert!(
            header.lines().all(|line| line.starts_with('#')) && !header.contains("flux: 1"),
            "{text}"
        );
        assert!(
            !body.contains(&format!("\n{prefix}")) && !body.contains("flux:"),
            "{text}"
        );
    }
}

#[test]
fn folders_and_values_arrive_unchanged_and_the_script_has_the_programs_code() {
    for scheduler in ["sge", "pbs", "torque", "lsf"] {
        let sandbox = Sandbox::new();
        let keys = "directory = 'my run, a&b'\nstdout = 'logs/out 1'\nenvironment = { A = 'x y', B = '1,2' }";
        sandbox.write("job.sh", &script(scheduler, NODES, keys).exits(0).stdout);
        sandbox.write("app", "#!/bin/sh\necho \"$A|$B\"; exit 3");
        std::fs::create_dir(sandbox.path("my run, a&b")).unwrap();
        Done::of(
            sandbox
                .other("bash")
                .arg("job.sh")
                .env("PBS_O_WORKDIR", sandbox.path("")),
        )
        .exits(3);
        assert_eq!(sandbox.read("my run, a&b/logs/out 1"), "x y|1,2\n");
    }
}

#[test]
fn launchers_that_cannot_take_a_layout_say_so_before_it_is_queued() {
    has(
        "pbs",
        NODES,
        "processes = 8\nprocesses_per_node = 4\nlauncher = 'pals'",
        &["--ppn 4 --cpu-bind none --no-transfer", "PALS_RANKID"],
    );
    script(
        "pbs",
        NODES,
        "processes = 10\nprocesses_per_node = 4\nlauncher = 'pals'",
    )
    .exits(1)
    .says("equal numbers");
    script("pbs", NODES, "processes = 2\nlauncher = 'srun'")
        .exits(1)
        .says("only under its own scheduler");
}

#[test]
fn a_small_job_takes_no_whole_host_of_a_pool_in_which_only_some_have_hwthreads() {
    let pool = format!("{NODES}\n{SMT}");
    has("htcondor", &pool, "", &["request_cpus = 2\n", "!TotalCpus"]);
}
