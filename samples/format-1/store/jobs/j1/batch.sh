#!/bin/bash
# The job ring has 5 ranks on 40 cores.
#SBATCH --job-name=ring
#SBATCH --ntasks=5
#SBATCH --cpus-per-task=8
#SBATCH --partition=main
# These nodes cannot hold a share of the job, or are of another kind.
#SBATCH --exclude=n4a,n4b
#SBATCH --time=00:10:00
#SBATCH --no-requeue

exec @STORE@/bin/1471a23660e3eb4a/jobtile __batch @STORE@/jobs/j1 "$@"
