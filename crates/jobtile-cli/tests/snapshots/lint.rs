//! The findings of `check` in batch scripts.

use crate::inputs::cluster;
use crate::transcript::Transcript;

/// Rules, each with a script that breaks it on the mixed cluster.
#[rustfmt::skip]
const RULES: &[(&str, &str)] = &[
    ("crlf", "#!/bin/bash\r\n#SBATCH --ntasks=1\r\n./solver\r\n"),
    ("byte-order-mark", "\u{feff}#!/bin/bash\n#SBATCH --ntasks=1\n./solver\n"),
    ("typographic-character", "#!/bin/bash\n#SBATCH –ntasks=4\n"),
    ("missing-interpreter", "#SBATCH --ntasks=4\n"),
    ("directive-after-command", "#!/bin/bash\n#SBATCH --ntasks=4\nset -e\n#SBATCH --time=10\n"),
    ("disabled-directive", "#!/bin/bash\n#SBATCH --ntasks=4\n# SBATCH --time=10\n"),
    ("foreign-directive", "#!/bin/bash\n#SBATCH --ntasks=4\n#SBATCH --time=10\n#PBS -l walltime=5:00\n"),
    ("malformed-directive", "#!/bin/bash\n#SBATCH --ntasks = 4\n"),
    ("malformed-value", "#!/bin/bash\n#SBATCH --mem=1.5G\n"),
    ("placeholder", "#!/bin/bash\n#SBATCH --account=[budget code]\n"),
    ("missing-log-folder", "#!/bin/bash\n#$ -cwd -o results/run.log\n"),
    ("shell-syntax", "#!/bin/bash\n#SBATCH --ntasks=1\n./prepare\ndone\n"),
    ("loop-input-eaten", "#!/bin/bash\n#SBATCH --ntasks=2\nwhile read -r case; do\n    srun ./solver \"$case\"\ndone <cases.txt\n"),
    ("unknown-option", "#!/bin/bash\n#SBATCH --ntask-per-node=4\n"),
    ("conflicting-options", "#!/bin/bash\n#SBATCH --mem=8G --mem-per-cpu=1G\n"),
    ("repeated-option", "#!/bin/bash\n#SBATCH --exclude=n4a\n#SBATCH --exclude=n4b\n"),
    ("missing-request", "#!/bin/bash\n# flux: --time-limit=10m\n"),
    ("trailing-comment", "#!/bin/bash\n#PBS -l select=2:ncpus=4  # two hosts\n"),
    ("variable-in-directive", "#!/bin/bash\n#SBATCH --ntasks=$RANKS\n"),
    ("memory-without-unit", "#!/bin/bash\n#PBS -l select=1:ncpus=4:mem=64\n"),
    ("foreign-variable", "#!/bin/bash\n#SBATCH --ntasks=1\ncd \"$PBS_O_WORKDIR\"\n"),
    ("unset-variable", "#!/bin/bash\n#SBATCH --ntasks=1\nexport OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK\n"),
    ("unexported-threads", "#!/bin/bash\n#SBATCH --cpus-per-task=4\nOMP_NUM_THREADS=4\n./solver\n"),
    ("broken-continuation", "#!/bin/bash\n#SBATCH --ntasks=4\nsrun ./solver \\ \n    --input big.dat\n"),
    ("foreign-launcher", "#!/bin/bash\n#PBS -l select=1:ncpus=4:mpiprocs=4:ompthreads=1\nsrun ./solver\n"),
    ("threads-exceed-cores", "#!/bin/bash\n#SBATCH --ntasks=4 --cpus-per-task=2\nexport OMP_NUM_THREADS=8\nsrun -c2 ./solver\n"),
    ("ranks-exceed-request", "#!/bin/bash\n#$ -pe mpi 8\nmpirun -np 32 ./solver\n"),
    ("threads-may-span-hosts", "#!/bin/bash\n#BSUB -n 8\nexport OMP_NUM_THREADS=8\n./solver\n"),
    ("slots-may-split-rank", "#!/bin/bash\n#$ -pe mpi 40\nexport OMP_NUM_THREADS=8\nmpirun -np 5 ./solver\n"),
    ("stacked-threads", "#!/bin/bash\n#$ -pe smp 8\nexport OMP_NUM_THREADS=8\nmpirun -np 1 ./solver\n"),
    ("stacked-ranks", "#!/bin/bash\n#BSUB -n 16 -R \"span[ptile=8]\"\nmodule load openmpi/4.1\nexport OMP_NUM_THREADS=4\nmpirun -np 4 ./solver\n"),
    ("memory-trick-defeated", "#!/bin/bash\n#$ -pe mpi 5 -l h_vmem=15G\nexport OMP_NUM_THREADS=12\nmpirun -np 5 ./solver\n"),
    ("idle-cores", "#!/bin/bash\n#SBATCH --ntasks=16\nsrun -n4 ./solver\n"),
    ("never-granted", "#!/bin/bash\n#SBATCH --nodes=1 --ntasks=64\n"),
    ("not-known", "#!/bin/bash\n#SBATCH --ntasks=4\nmpirun -np \"$1\" ./solver\n"),
];

#[test]
fn rules() {
    for (rule, script) in RULES {
        Transcript::new()
            .file("job.sh", script)
            .run("check job.sh --cluster mixed.toml")
            .check("lint", &format!("rule-{rule}"));
    }
}

#[test]
fn a_rule_for_some_versions_of_slurm() {
    let script = "#!/bin/bash\n#SBATCH --ntasks=4 --cpus-per-task=4\nsrun ./solver\n";
    let cluster = format!("scheduler_version = '22.05.8'\n{}", cluster("slurm"));
    let mut transcript = Transcript::new();
    transcript.sandbox.write("slurm-22.toml", &cluster);
    transcript
        .file("job.sh", script)
        .run("check job.sh --cluster slurm-22.toml")
        .run("check job.sh --cluster slurm.toml")
        .check("lint", "rule-srun-drops-cpus");
}

#[test]
fn formats() {
    let files = ["slurm-02.sh", "slurm-23.sh", "pbs-08.sh", "lsf-10.sh"];
    for format in ["text", "gnu", "github", "json"] {
        let mut transcript = Transcript::new();
        for file in files {
            transcript.sample(&format!("samples/scripts/{file}"));
        }
        transcript
            .run(&format!("check {} --format {format}", files.join(" ")))
            .check("lint", &format!("format-{format}"));
    }
}
