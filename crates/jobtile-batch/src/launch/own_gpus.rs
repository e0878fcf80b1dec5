//! The wrapper with which a translation gives each rank its share of the GPUs, where the new launcher cannot.

use super::{Amount, GpuShare};
use crate::shell::Word;

const CALL: &str = "\"$job_own_gpus\"";

/// The lines that define the wrapper. Its code ends in a comment, because Open MPI 5.0.3 drops a quote at the very end.
pub const DEFINITION: &str = r#"# This gives $1 of the job's GPUs on a host to every $2 of its ranks.
job_own_gpus='rank=${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-${PALS_LOCAL_RANKID:-${FLUX_TASK_LOCAL_ID:-$SLURM_LOCALID}}}}
first=$((rank / $2 * $1 + 1))
export CUDA_VISIBLE_DEVICES=$(echo "${CUDA_VISIBLE_DEVICES:-$(seq -s, 0 63)}" | cut -d, -f"$first-$((first + $1 - 1))")
exec "${@:3}" # The program.'"#;

/// Returns the words that go before a program, with a space after them.
pub fn prefix(share: GpuShare) -> String {
    format!("bash -c {CALL} own-gpus {} {} ", share.gpus, share.ranks)
}

/// Takes the wrapper off the front of a program, and returns the share that it gives.
pub fn strip(program: &mut Vec<Word>) -> Option<GpuShare> {
    let [_, _, code, _, gpus, ranks, _, ..] = &program[..] else {
        return None;
    };
    if code.span.text() != CALL {
        return None;
    }
    let share = GpuShare {
        gpus: Amount::of(&gpus.value).known()?,
        ranks: Amount::of(&ranks.value).known()?,
    };
    program.drain(..6);
    Some(share)
}
