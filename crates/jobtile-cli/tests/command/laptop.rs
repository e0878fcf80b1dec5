//! A cluster behind a stand-in for ssh that runs its command on this machine, and fails in chosen ways.

use crate::support::{Done, Sandbox};

fn far(sandbox: &Sandbox, before: &str, after: &str) {
    let run = "for command; do :; done; cd \"$HOME/../far\"; HOME=$PWD JOBTILE_HOME= sh -c \"$command\"";
    sandbox.write("ssh", &format!("#!/bin/sh\n[ \"$1\" = -G ] && exit\n{before}\n{run} {after}"));
}

fn laptop() -> Sandbox {
    let mut sandbox = Sandbox::new();
    ["own", "far"].iter().for_each(|name| std::fs::create_dir(sandbox.path(name)).unwrap());
    sandbox.write(
        ".site",
        "ssh = 'login'\nscheduler = 'local'\n[[nodes]]\nnames = 'a'\nsockets = 1\ncores_per_socket = 1",
    );
    let variables =
        [("HOME", "own"), ("JOBTILE_CLUSTER", ".site"), ("JOBTILE_LOCK_DIRECTORY", ""), ("XDG_RUNTIME_DIR", "")];
    sandbox.prefix = vec!["env".into(), "-C".into(), sandbox.path("own").display().to_string()];
    sandbox.prefix.extend(variables.map(|(name, path)| format!("{name}={}", sandbox.path(path).display())));
    far(&sandbox, "", "");
    sandbox.write("own/job.toml", "command = 'echo once'");
    sandbox
}

#[test]
fn a_job_whose_answer_is_lost_is_found_and_one_that_never_arrived_stays_away() {
    let sandbox = laptop();
    sandbox.jobtile(&["submit", "job.toml", "--wait"]).exits(0).says("nothing is copied from a home folder");
    let submit = || sandbox.jobtile(&["submit", "job.toml", "--set", "directory=/"]);

    far(&sandbox, "", "| sed -u '/Done/Q'");
    submit().exits(3).says("stored as j2");
    far(&sandbox, "echo jobtile answers; exit", "");
    submit().exits(3).says("stored as j3");
    far(&sandbox, "echo 'no route' >&2; exit 255", "");
    submit().exits(3).says("no route");
    assert_eq!(
        (sandbox.status("j1")["stale"].clone(), sandbox.status("j2")["stale"].clone()),
        (false.into(), true.into())
    );

    far(&sandbox, "", "");
    sandbox.jobtile(&["wait", "j2"]).exits(0);
    assert_eq!(sandbox.jobtile(&["logs", "j2"]).stdout, "once\n");
    assert_eq!(sandbox.status("j3")["state"], "submitting");
    Done::of(sandbox.command(&["wait", "j3"]).env("JOBTILE_GRACE", "0")).exits(125).says("was lost");
    assert_eq!(sandbox.jobtile(&["clean", "j1", "j2", "j3"]).exits(0).stdout, "j1\nj2\nj3\n");
}

#[test]
fn another_machine_and_a_host_that_is_an_option_are_refused() {
    let sandbox = laptop();
    far(&sandbox, "echo jobtile is missing on Darwin arm64; exit", "");
    sandbox.jobtile(&["submit", "job.toml"]).exits(3).says("login is Darwin arm64");
    sandbox.jobtile(&["run", "job.toml"]).exits(125).says("submit --wait");
    sandbox.write(".site", "ssh = '-oProxyCommand'");
    sandbox.jobtile(&["submit", "job.toml"]).exits(2).says("begins with a dash");
}

#[test]
fn files_go_with_the_job_and_results_come_back_once() {
    let sandbox = laptop();
    sandbox.write("input", "in\n");
    sandbox.write("own/taken", "mine\n");
    let staging = "stage_in = [{ from = '../input', to = 'a', delete_after = true }]\n\
                   stage_out = [{ from = 'b', to = '../all', if_exists = 'append' }, { from = 'b', to = 'taken' }]";
    sandbox.write("own/job.toml", &format!("command = 'cp a b'\ndirectory = '~/run'\n{staging}"));
    sandbox.jobtile(&["submit", "job.toml", "--wait"]).exits(125).says("cannot fetch").says("the target exists");
    assert_eq!((sandbox.read("own/taken"), sandbox.read("far/run/b")), ("mine\n".into(), "in\n".into()));
    std::fs::remove_file(sandbox.path("own/taken")).unwrap();
    sandbox.jobtile(&["wait", "j1"]).exits(0);
    assert_eq!([sandbox.read("own/taken"), sandbox.read("all"), sandbox.read("far/run/a")], ["in\n", "in\n", ""]);
}
