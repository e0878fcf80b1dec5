- id: jobtile-check
  name: jobtile check
  description: Lints batch scripts for Slurm, PBS, Torque, Grid Engine, LSF, Flux and HTCondor.
  entry: jobtile check --scripts-only --format gnu
  language: system
  types: [text]
  files: \.(sh|bash|csh|sbatch|slurm|slrm|sl|pbs|qsub|sge|lsf|bsub|flux|sub|submit|job)$
