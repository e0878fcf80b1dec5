//! Made-up runs that are killed while they hang.

use jobtile_skew::report::Report;
use serde_json::{Value, json};

use crate::made_up::{
    ALLREDUCE, BARRIER, COLLECTIVE, Exchange, FINISHED, Program, RECEIVE, Record, SEND, load,
};

const KILLED: i64 = 10_000_000_000;
const ANY: i32 = -1;
/// A call that never returns, as its event, its peer and its tag. `OUTSIDE` is none.
type Call = (u8, i32, i32);
const OUTSIDE: Call = (0, 0, 0);
const SUM: Call = (COLLECTIVE, -2, ALLREDUCE);

/// The report on ranks that do some healthy steps, perhaps send rank 1 a message with tag 7, and then make these calls.
fn report(calls: &[Call], has_stray: bool) -> Value {
    let (mut logs, end) = Program::new(calls.len(), 5, Exchange::Allreduce).run(|_, _| 1.0);
    for (rank, (log, (event, peer, tag))) in logs.iter_mut().zip(calls).enumerate() {
        log.records.pop();
        log.records
            .extend((has_stray && rank == 0).then(|| Record::new(SEND, 1, 7, end, end + 10)));
        log.records
            .extend((*event != 0).then(|| Record::new(*event, *peer, *tag, end + 100, i64::MAX)));
    }
    Report::owning(load(&logs, Some(KILLED))).json()
}

#[track_caller]
fn check(calls: &[Call], has_stray: bool, kind: &str, ranks: &str, words: &str) {
    let found = report(calls, has_stray);
    let first = &found["diagnoses"][0];
    assert_eq!([&first["kind"], &first["ranks"]], [kind, ranks], "{first}");
    assert!(first["text"].as_str().unwrap().contains(words), "{first}");
}

#[test]
fn a_deadlock_names_its_cycle_and_not_those_who_wait_for_it() {
    let calls = [SUM, (RECEIVE, 2, 4), (RECEIVE, 1, 5), SUM, (RECEIVE, 1, 0)];
    check(
        &calls,
        false,
        "deadlock",
        "1-2",
        "rank 1 waits in MPI_Recv for a message from rank 2 (tag 4)",
    );
    let hang = &report(&calls, false)["hang"];
    assert_eq!(hang["cycle"], json!([1, 2]));
    let groups = hang["groups"].as_array().unwrap().iter();
    let groups = groups.map(|group| {
        json!([
            group["ranks"],
            group["call"],
            group["peers"],
            group["tag"],
            group["seconds"].as_f64().unwrap().round()
        ])
    });
    assert_eq!(
        Value::from_iter(groups),
        json!([
            ["1", "MPI_Recv", "2", 4, 10.0],
            ["2", "MPI_Recv", "1", 5, 10.0],
            ["0,3", "MPI_Allreduce", "1-2,4", null, 10.0],
            ["4", "MPI_Recv", "1", 0, 10.0]
        ])
    );
}

#[test]
fn each_usual_deadlock_is_explained() {
    check(
        &[(SEND, 1, 0), (SEND, 2, 0), (SEND, 0, 0)],
        false,
        "deadlock",
        "0-2",
        "for rank 1 to receive",
    );
    check(
        &[(RECEIVE, ANY, 0); 3],
        false,
        "deadlock",
        "0-2",
        "a message from any rank",
    );
    check(
        &[SUM, (RECEIVE, 0, 8), SUM],
        true,
        "deadlock",
        "0-1",
        "Rank 0 has sent rank 1 a message with tag 7",
    );
    let barrier = (COLLECTIVE, -2, BARRIER);
    check(
        &[SUM, SUM, barrier],
        false,
        "deadlock",
        "0-2",
        "rank 2 called MPI_Barrier, while ranks 0-1 called MPI_Allreduce",
    );
    let finalize = (FINISHED, -2, 0);
    check(
        &[SUM, finalize, SUM],
        false,
        "deadlock",
        "0-2",
        "rank 1 called MPI_Finalize",
    );
    check(
        &[(RECEIVE, 2, 0), finalize, finalize],
        false,
        "deadlock",
        "0,2",
        "rank 2 waits in MPI_Finalize for rank 0",
    );
}

#[test]
fn a_rank_outside_mpi_is_stuck_even_behind_others() {
    check(
        &[(RECEIVE, 1, 0), (RECEIVE, 2, 0), OUTSIDE, SUM],
        false,
        "stuck",
        "2",
        "3 other ranks waited, mostly in MPI_Recv",
    );
    // Any sender would do, so those that wait for each other can still be freed.
    check(
        &[(RECEIVE, ANY, 0), (RECEIVE, 0, 0), OUTSIDE],
        false,
        "stuck",
        "2",
        "outside MPI for",
    );
}

#[test]
fn a_call_that_lacks_nothing_is_no_deadlock() {
    check(
        &[SUM; 3],
        false,
        "stuck",
        "0-2",
        "though no call that it needs is missing",
    );
}

#[test]
fn a_pause_like_earlier_ones_is_no_hang() {
    let (logs, _) = Program::new(4, 100, Exchange::Allreduce).run(|rank, step| {
        if rank == 0 && step % 10 == 9 {
            9000.0
        } else {
            100.0
        }
    });
    let found = Report::owning(load(&logs, Some(58_000_000_000))).json();
    assert_eq!(
        json!([found["diagnoses"][0]["kind"], found["hang"]]),
        json!(["periodic", null])
    );
}
