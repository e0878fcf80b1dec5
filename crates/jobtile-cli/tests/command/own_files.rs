//! jobtile deletes and overwrites only what it has made.

use crate::support::{Sandbox, signal, until};
use crate::with_clusters;

#[test]
fn a_script_that_the_user_has_written_or_edited_stays() {
    let sandbox = with_clusters();
    sandbox.write("job", "command = ['echo', '{{n}}']\nsweep.n = [1, 2, 3]");
    let write = |values: &str| {
        sandbox.jobtile(&[
            "script",
            "job",
            "--cluster",
            "gpu.toml",
            "--out-dir",
            "out",
            "--set",
            values,
        ])
    };
    write("sweep.n=[1,2,3]").exits(0);
    sandbox.sh("echo 'echo mine' >>out/job-2.sh; echo mine >out/job-1.sub; echo mine >out/job-9.sh; cp -r out before");
    write("sweep.n=[4,5]")
        .exits(1)
        .says("job-2.sh is not as jobtile wrote it");
    sandbox.sh("diff -r before out");
    write("sweep.n=[4]").exits(0);
    assert_eq!(
        sandbox.sh("ls out; tail -qn 1 out/job-2.sh"),
        "job-1.sh\njob-1.sub\njob-2.sh\njob-9.sh\necho mine\n"
    );
}

#[test]
fn delete_after_leaves_what_was_there_and_what_the_job_added_to_an_input() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir -p data w/data w/out w/tmp; echo new | tee data/a notes; echo old | tee w/data/b w/out/b w/tmp/b w/notes");
    let job = "script = 'touch data/made out/made tmp/made; ln -s ../data tmp/link'\ndirectory = 'w'\n\
               stage_in = [{ from = 'data', if_exists = 'overwrite', delete_after = true },\
                           { from = 'notes', if_exists = 'append', delete_after = true }]\n\
               stage_out = [{ from = 'out', to = 'archive', delete_after = true }, { from = 'tmp', delete_after = true }]";
    sandbox.run(job).exits(0).says("that the job did not make");
    assert_eq!(
        sandbox.sh("find w archive ! -type d | sort | xargs"),
        "archive/b archive/made w/data/b w/data/made w/notes w/out/b w/tmp/b\n"
    );
}

#[test]
fn a_job_that_only_stages_moves_files() {
    let sandbox = Sandbox::new();
    sandbox.write("old", "x");
    let done = sandbox
        .run("stage_out = [{ from = 'old', to = 'archive/', delete_after = true }]")
        .exits(0);
    assert!(
        !sandbox.path("old").exists()
            && sandbox.read("archive/old") == "x"
            && !done.stderr.contains("warning")
    );
}

#[test]
fn a_value_that_leads_to_a_parent_folder_is_refused_before_any_member_runs() {
    for value in ["", ".", "..", "/", "a/../.."] {
        let sandbox = Sandbox::new();
        let staging = "stage_out = [{ from = 'work/{{name}}', delete_after = true }]";
        sandbox
            .run(&format!(
                "command = 'touch ran'\nsweep.name = ['a', '{value}']\n{staging}"
            ))
            .exits(125)
            .says("member 2");
        assert!(!sandbox.path("ran").exists());
    }
}

#[test]
fn the_files_of_a_failed_job_go_beside_a_result() {
    for if_exists in ["overwrite", "append"] {
        let sandbox = Sandbox::new();
        sandbox.sh("mkdir tree; echo good | tee result tree/a");
        let job = format!(
            "script = 'mkdir out; echo half | tee own out/a; exit 3'\n\
             stage_out = [{{ from = 'own', to = 'result', if_exists = '{if_exists}' }},\
                          {{ from = 'out', to = 'tree', if_exists = '{if_exists}' }}]"
        );
        sandbox
            .complete(&job)
            .exits(3)
            .says("result.failed-j1")
            .says("tree.failed-j1");
        assert_eq!(
            sandbox.sh("cat result tree/a result.failed-j1 tree.failed-j1/a | xargs"),
            "good good half half\n"
        );
    }
}

#[test]
fn a_job_that_is_sent_again_takes_the_place_of_its_own_failed_result_only() {
    let sandbox = Sandbox::new();
    let job = "script = 'echo $JOBTILE_JOB_ID >own; test -e mended'\nstage_out = [{ from = 'own', to = 'result' }]";
    sandbox.complete(job).exits(1);
    sandbox.jobtile(&["resubmit", "j1"]).exits(0);
    sandbox.jobtile(&["wait", "j2"]).exits(1);
    sandbox.write("mended", "");
    sandbox.jobtile(&["resubmit", "j2"]).exits(0);
    sandbox.jobtile(&["wait", "j3"]).exits(0);
    assert_eq!(
        sandbox.sh("cat result result.failed-j1 result.failed-j2 | xargs"),
        "j3 j1 j2\n"
    );
    sandbox
        .jobtile(&["resubmit", "j1"])
        .exits(1)
        .says("the target exists");
}

#[test]
fn each_job_keeps_its_output_though_the_logs_have_one_name() {
    let sandbox = Sandbox::new();
    sandbox.write("log", "mine\n");
    let job = "command = ['echo', '{{job_id}}']\nstdout = 'log'\nstderr = './log'";
    for _ in 0..3 {
        sandbox.complete(job).exits(0);
    }
    sandbox.jobtile(&["clean", "j2"]).exits(0);
    sandbox
        .run("command = 'echo run'\nstdout = 'log'")
        .exits(0)
        .says("is kept as");
    assert_eq!(
        ["j1", "j3"].map(|id| sandbox.jobtile(&["logs", id]).exits(0).stdout),
        ["j1\n", "j3\n"]
    );
    assert_eq!(
        sandbox.sh("cat log log.earlier log.j2 | xargs"),
        "run mine j2\n"
    );
}

#[test]
fn a_log_that_is_an_input_is_refused() {
    for keys in [
        "command = 'sort'\nstdin = './data'",
        "command = 'sort'\nstdin = 'link'",
        "command = 'sort data'",
        "command = 'tool --in=data'",
        "script = 'sort <data'",
        "command = 'true'\nstage_in = [{ from = 'data', to = 'copy' }]",
    ] {
        let sandbox = Sandbox::new();
        sandbox.sh("echo precious >data; ln -s data link");
        sandbox
            .run(&format!("{keys}\nstdout = 'data'"))
            .exits(125)
            .says("is also an input");
        assert_eq!(sandbox.read("data"), "precious\n");
    }
    Sandbox::new()
        .complete("command = 'true'\nstderr = 'job.toml'")
        .exits(125)
        .says("is also an input");
}

#[test]
fn clean_counts_from_the_end_and_stays_within_its_store() {
    for shared in ["", "shared_directory = 'shared'\n"] {
        let sandbox = Sandbox::new();
        sandbox.write(
            "site",
            &format!("scheduler = 'local'\ndefaults.name = 'a'\n{shared}"),
        );
        sandbox.write("job", "command = 'echo result'");
        sandbox
            .jobtile(&["submit", "job", "--cluster", "site", "--wait"])
            .exits(0);
        sandbox.sh("sed -i 's/\"created\":[0-9]*/\"created\":1000/' home/jobs/j1/job.json; cp -a home copy");
        assert_eq!(
            sandbox
                .jobtile(&["clean", "--older-than", "1h"])
                .exits(0)
                .stdout,
            ""
        );
        let in_copy = sandbox
            .command(&["clean", "j1"])
            .env("JOBTILE_HOME", "copy")
            .output()
            .unwrap();
        assert_eq!(in_copy.stdout, b"j1\n");
        assert_eq!(sandbox.jobtile(&["logs", "j1"]).exits(0).stdout, "result\n");
        sandbox.sh("find . -name end.json -exec touch -d '2 hours ago' {} +");
        assert_eq!(
            sandbox
                .jobtile(&["clean", "--older-than", "1h"])
                .exits(0)
                .stdout,
            "j1\n"
        );
        assert_eq!(sandbox.sh("find . -name stdout"), "");
    }
}

#[test]
fn half_a_copy_goes_with_the_next_attempt_or_with_its_job() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "get",
        "#!/bin/sh\necho half >\"$1\"; [ -e ~/mended ] || { touch ~/begun; exec sleep 600; }",
    );
    sandbox.write(
        "site",
        "scheduler = 'local'\ntransfer.slow.get = ['get', '{{to}}', '{{from}}']",
    );
    sandbox.write(
        "job",
        "command = 'true'\ndirectory = 'w'\nstage_in = [{ from = 'slow://host/a' }]",
    );
    let killed = || {
        let id = sandbox
            .jobtile(&["submit", "job", "--cluster", "site"])
            .exits(0)
            .stdout;
        until("the copy begins", || sandbox.path("begun").exists());
        signal(
            sandbox.status(id.trim())["native_id"]
                .as_str()
                .unwrap()
                .parse()
                .unwrap(),
            "KILL",
        );
        sandbox.jobtile(&["wait", id.trim()]).exits(125);
        assert_eq!(sandbox.sh("rm begun; cat w/.jobtile-*/copy"), "half\n");
    };
    killed();
    sandbox.jobtile(&["clean", "j1"]).exits(0);
    assert_eq!(sandbox.sh("ls -A w"), "");
    killed();
    sandbox.write("mended", "");
    sandbox
        .jobtile(&["run", "job", "--cluster", "site"])
        .exits(0);
    assert_eq!(sandbox.sh("ls -A w"), "a\n");
}

#[test]
fn a_sites_command_replaces_nothing_unless_the_job_says_so() {
    let sandbox = Sandbox::new();
    sandbox.write("copy", "#!/bin/sh\ncp \"${1#tape:}\" \"${2#tape:}\"");
    let words = "['copy', '{{from}}', '{{to}}']";
    sandbox.write(
        "site",
        &format!("scheduler = 'local'\ntransfer.tape = {{ get = {words}, put = {words} }}"),
    );
    let run = |script: &str, if_exists: &str| {
        let staging =
            format!("stage_out = [{{ from = 'a', to = 'tape:b', if_exists = '{if_exists}' }}]");
        sandbox.write("job", &format!("script = '{script}'\n{staging}"));
        sandbox.jobtile(&["run", "job", "--cluster", "site"])
    };
    run("echo 1 >a", "fail").exits(0);
    run("echo 2 >a", "fail")
        .exits(125)
        .says("the target exists");
    run("echo 3 >a; false", "overwrite").exits(1);
    assert_eq!(sandbox.sh("cat b b.failed-*"), "1\n3\n");
}
