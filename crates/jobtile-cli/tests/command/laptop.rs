//! A cluster behind a stand-in for ssh that runs its command on this machine, and fails in chosen ways.

use crate::support::{Done, Sandbox};

fn remote(sandbox: &Sandbox, before: &str, after: &str) {
    let run =
        "for command; do :; done; cd \"$HOME/../far\"; HOME=$PWD JOBTILE_HOME= sh -c \"$command\"";
    sandbox.write(
        "ssh",
        &format!("#!/bin/sh\n[ \"$1\" = -G ] && exit\n{before}\n{run} {after}"),
    );
}

fn laptop() -> Sandbox {
    let mut sandbox = Sandbox::new();
    ["own", "far"]
        .iter()
        .for_each(|name| std::fs::create_dir(sandbox.path(name)).unwrap());
    sandbox.write(
        ".site",
        "ssh = 'login'\nscheduler = 'local'\n[[nodes]]\nnames = 'a'\nsockets = 1\ncores_per_socket = 1",
    );
    let variables = [
        ("HOME", "own"),
        ("JOBTILE_CLUSTER", ".site"),
        ("JOBTILE_LOCK_DIRECTORY", ""),
        ("XDG_RUNTIME_DIR", ""),
    ];
    sandbox.prefix = vec![
        "env".into(),
        "-C".into(),
        sandbox.path("own").display().to_string(),
    ];
    sandbox
        .prefix
        .extend(variables.map(|(name, path)| format!("{name}={}", sandbox.path(path).display())));
    remote(&sandbox, "", "");
    sandbox.write("own/job.toml", "command = 'echo once'");
    sandbox
}

#[test]
fn a_job_whose_answer_is_lost_is_found_and_one_that_never_arrived_stays_away() {
    let sandbox = laptop();
    sandbox
        .jobtile(&["submit", "job.toml", "--wait"])
        .exits(0)
        .says("nothing is copied from a home folder");
    let submit = || sandbox.jobtile(&["submit", "job.toml", "--set", "directory=/"]);

    remote(&sandbox, "", "| sed -u '/Done/Q'");
    submit().exits(3).says("stored as j2");
    remote(&sandbox, "echo jobtile answers; exit", "");
    submit().exits(3).says("stored as j3");
    remote(&sandbox, "echo 'no route' >&2; exit 255", "");
    submit().exits(3).says("no route");
    assert_eq!(
        (
            sandbox.status("j1")["stale"].clone(),
            sandbox.status("j2")["stale"].clone()
        ),
        (false.into(), true.into())
    );

    remote(&sandbox, "", "");
    sandbox.jobtile(&["wait", "j2"]).exits(0);
    assert_eq!(sandbox.jobtile(&["logs", "j2"]).stdout, "once\n");
    assert_eq!(sandbox.status("j3")["state"], "submitting");
    Done::of(sandbox.command(&["wait", "j3"]).env("JOBTILE_GRACE", "0"))
        .exits(125)
        .says("was lost");
    assert_eq!(
        sandbox
            .jobtile(&["clean", "j1", "j2", "j3"])
            .exits(0)
            .stdout,
        "j1\nj2\nj3\n"
    );
}

#[test]
fn a_report_and_its_cure_come_from_the_cluster() {
    let sandbox = laptop();
    let late = ["--set", "command=sleep 600", "--set", "walltime=2s"];
    let ended = sandbox.jobtile(&[&["submit", "job.toml", "--wait"], &late[..]].concat());
    ended
        .exits(124)
        .says("jobtile resubmit j1 --set walltime=1m");
    let page = sandbox
        .jobtile(&["report", "j1", "--format", "html"])
        .exits(0)
        .stdout;
    assert!(
        page.contains("ran out of time") && page.contains("socket 0"),
        "{page}"
    );
    sandbox
        .jobtile(&["resubmit", "j1", "--set", "command=echo again"])
        .exits(0);
    let watched = sandbox
        .jobtile(&["report", "j2", "--watch"])
        .exits(0)
        .stdout;
    assert!(watched.contains("j2 succeeded"), "{watched}");
    assert_eq!(sandbox.jobtile(&["logs", "j2"]).stdout, "again\n");
}

#[test]
fn another_machine_and_a_host_that_is_an_option_are_refused() {
    let sandbox = laptop();
    remote(
        &sandbox,
        "echo jobtile is missing on Darwin arm64; exit",
        "",
    );
    sandbox
        .jobtile(&["submit", "job.toml"])
        .exits(3)
        .says("login is Darwin arm64");
    sandbox
        .jobtile(&["run", "job.toml"])
        .exits(125)
        .says("submit --wait");
    sandbox.write(".site", "ssh = '-oProxyCommand'");
    sandbox
        .jobtile(&["submit", "job.toml"])
        .exits(2)
        .says("begins with a dash");
}

#[test]
fn files_go_with_the_job_and_results_come_back_once() {
    let sandbox = laptop();
    sandbox.write("input", "in\n");
    let staging = "stage_in = [{ from = '../input', to = 'a', delete_after = true }]\n\
                   stage_out = [{ from = 'b', to = '../all', if_exists = 'append' }, { from = 'b', to = 'taken' }]";
    sandbox.write(
        "own/job.toml",
        &format!("command = 'cp a b'\ndirectory = '~/run'\n{staging}"),
    );
    sandbox.jobtile(&["submit", "job.toml"]).exits(0);
    sandbox.write("own/taken", "mine\n");
    sandbox
        .jobtile(&["submit", "job.toml"])
        .exits(1)
        .says("the target exists");
    sandbox
        .jobtile(&["wait", "j1"])
        .exits(125)
        .says("cannot fetch")
        .says("the target exists");
    assert_eq!(
        (sandbox.read("own/taken"), sandbox.read("far/run/b")),
        ("mine\n".into(), "in\n".into())
    );
    std::fs::remove_file(sandbox.path("own/taken")).unwrap();
    sandbox.jobtile(&["wait", "j1"]).exits(0);
    assert_eq!(
        [sandbox.read("own/taken"), sandbox.read("all")],
        ["in\n", "in\n"]
    );
    assert!(sandbox.path("far/run").is_dir() && !sandbox.path("far/run/a").exists());
}

/// A laptop that submits from a folder of its own, whose copy is returned as a pattern for the shell.
fn project() -> (Sandbox, &'static str) {
    let mut sandbox = laptop();
    sandbox.sh("mkdir own/project");
    sandbox.prefix[2] = sandbox.path("own/project").display().to_string();
    (
        sandbox,
        "far/.local/state/jobtile/from/*/folders/project-????????",
    )
}

fn submit(sandbox: &Sandbox, job: &str) -> Done {
    sandbox.write("own/project/job.toml", job);
    sandbox.jobtile(&["submit", "job.toml"])
}

#[track_caller]
fn output(sandbox: &Sandbox, script: &str) -> String {
    let id = submit(sandbox, &format!("script = '{script}'"))
        .exits(0)
        .stdout;
    sandbox.jobtile(&["wait", id.trim()]).exits(0);
    sandbox.jobtile(&["logs", id.trim()]).exits(0).stdout
}

#[test]
fn the_copy_of_a_folder_follows_its_content_and_keeps_the_results() {
    let (sandbox, copy) = project();
    sandbox
        .sh("cd own/project; mkdir -m 700 keys; mkdir gone; echo 1 | tee older state both gone/a gone/b kind keys/k");
    output(&sandbox, "echo result | tee state both gone/b");
    sandbox.sh("cd own/project; echo 2 | tee older both; touch -d 2001-01-01 older; touch state; rm -r gone kind; mkdir kind; chmod 700 state older");
    assert_eq!(
        output(
            &sandbox,
            "cat older state both both.earlier gone/* | xargs; test -d kind"
        ),
        "2 result 2 result result\n"
    );
    sandbox.sh("chmod 640 own/project/older");
    output(&sandbox, "true");
    assert_eq!(
        sandbox.sh(&format!("cd {copy}; stat -c %a . keys older | xargs")),
        "700 700 640\n"
    );
}

#[test]
fn links_out_of_the_folder_go_as_their_content_and_what_stays_behind_is_named() {
    let (sandbox, _) = project();
    sandbox.sh("cd own/project; mkdir ../data; echo far >../data/t; echo near | tee a .env .rc; ln -s ../data out; ln -s a in; ln -s /absent none");
    let job =
        "script = 'cat out/t in .rc; test -L in; test ! -e .env'\nstage_in = [{ from = '.rc' }]";
    submit(&sandbox, job)
        .exits(0)
        .says("hidden files are not copied: .env\n")
        .says("stay links: none");
    sandbox.jobtile(&["wait", "j1"]).exits(0);
    assert_eq!(sandbox.jobtile(&["logs", "j1"]).stdout, "far\nnear\nnear\n");
}

#[test]
fn a_submission_leaves_the_files_of_an_active_job_alone() {
    let (sandbox, _) = project();
    sandbox.write("own/project/dose", "1\n");
    output(&sandbox, "echo old >base; touch -d 2001-01-01 base");
    let go = sandbox.path("go").display().to_string();
    let job = format!(
        "script = 'until [ -e {go} ]; do sleep 0.1; done; cat base dose | tee $JOBTILE_JOB_ID same'\ncores_per_process = 0"
    );
    submit(&sandbox, &job).exits(0);
    sandbox.write("own/project/dose", "2\n");
    submit(&sandbox, "command = 'true'\nafter = ['j2']")
        .exits(1)
        .says("dose would change under j2");
    submit(&sandbox, &job)
        .exits(0)
        .says("a copy of the folder to itself");
    submit(&sandbox, "command = 'cat j3'\nafter = ['j3']").exits(0);
    sandbox.write("go", "");
    sandbox.jobtile(&["wait", "j2", "j3", "j4"]).exits(0);
    assert_eq!(
        ["j2", "j3", "j4"].map(|id| sandbox.jobtile(&["logs", id]).stdout),
        ["old\n1\n", "old\n2\n", "old\n2\n"]
    );
    submit(&sandbox, "command = 'cat j2 j3 dose'")
        .exits(0)
        .says("have each written same");
    sandbox.jobtile(&["wait", "j5"]).exits(0);
    assert_eq!(
        sandbox.jobtile(&["logs", "j5"]).stdout,
        "old\n1\nold\n2\n2\n"
    );
}

#[test]
fn a_failed_jobs_result_comes_back_beside_a_good_one_and_makes_way_for_the_next_attempt() {
    let (sandbox, _) = project();
    sandbox.write("own/good", "good\n");
    let staging = "stage_out = [{ from = 'r', to = '../good', if_exists = 'overwrite' }, { from = 'r', to = '../new' }]";
    submit(
        &sandbox,
        &format!("script = 'echo $JOBTILE_JOB_ID >r; test -e mended'\n{staging}"),
    )
    .exits(0);
    sandbox
        .jobtile(&["wait", "j1"])
        .exits(1)
        .says("good.failed-j1");
    assert_eq!(
        sandbox.sh("cd own; cat good good.failed-j1 new | xargs; touch project/mended"),
        "good j1 j1\n"
    );
    sandbox.jobtile(&["resubmit", "j1"]).exits(0);
    sandbox.jobtile(&["wait", "j2"]).exits(0);
    assert_eq!(
        sandbox.sh("cd own; cat good new new.failed-j1 | xargs"),
        "j2 j2 j1\n"
    );
}

#[test]
fn a_copied_store_takes_no_id_of_the_originals_and_a_damaged_far_binary_is_replaced() {
    let (sandbox, _) = project();
    output(&sandbox, "echo first");
    sandbox.sh("cp -a home copy; cd far/.local/state/jobtile/bin/*; echo 'exit 1' >new; chmod +x new; mv new jobtile");
    assert_eq!(output(&sandbox, "echo second"), "second\n");
    let in_copy = |words: &[&str]| {
        Done::of(
            sandbox
                .command(words)
                .env("JOBTILE_HOME", sandbox.path("copy")),
        )
        .exits(0)
    };
    assert_eq!(in_copy(&["submit", "job.toml", "--wait"]).stdout, "j3\n");
    in_copy(&["clean", "j1"]);
    assert_eq!(sandbox.jobtile(&["logs", "j1"]).exits(0).stdout, "first\n");
}

#[test]
fn a_copy_that_the_first_release_has_made_keeps_its_results() {
    let (sandbox, copy) = project();
    sandbox.sh("cd own/project; echo 1 | tee state input; touch -d 2001-01-01 state input");
    output(&sandbox, "echo result >state");
    sandbox.sh(&format!("rm {copy}.json; echo 2 >own/project/input"));
    assert_eq!(output(&sandbox, "cat state input"), "result\n2\n");
}
