//! Staging on this machine, and against a web server on loopback that fails in chosen ways.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::{Done, Sandbox};

fn run(sandbox: &Sandbox, job: &str) -> Done {
    sandbox.write("job", job);
    sandbox.jobtile(&["run", "job"])
}

fn names(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = sandbox.path(folder).read_dir().unwrap();
    let mut names: Vec<String> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// Gives these answers in turn. Returns its address, and the requests once all are given.
fn server(answers: &'static [&str]) -> (String, std::thread::JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let serve = move |answer: &&str| {
        let (mut stream, _) = listener.accept().unwrap();
        let head: String = BufReader::new(&stream)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        write!(stream, "HTTP/1.1 {answer}").unwrap();
        head
    };
    (
        address,
        std::thread::spawn(|| answers.iter().map(serve).collect()),
    )
}

#[test]
fn files_and_folders_go_in_and_come_out_even_if_the_ranks_fail() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("data/deep")).unwrap();
    sandbox.write("data/deep/a $b", "in\n");
    sandbox.write(
        "tool",
        "#!/bin/sh\nmkdir out; cat data/deep/* >out/result; exit 7",
    );
    let job = "command = 'tool'\ndirectory = 'work'\n\
               stage_in = [{ from = 'data', delete_after = true }, { from = 'tool' }]\n\
               stage_out = [{ from = 'out', to = 'results/', delete_after = true }]";
    run(&sandbox, job).exits(7).says("staged out out");
    assert_eq!(sandbox.read("results/out/result"), "in\n");
    assert_eq!(
        (names(&sandbox, "work"), names(&sandbox, "data/deep")),
        (vec!["tool".into()], vec!["a $b".into()])
    );
}

#[test]
fn a_target_that_exists_is_treated_as_the_job_says_and_a_failed_result_is_kept() {
    for (if_exists, code, target) in [
        ("fail", 125, "old\n"),
        ("overwrite", 0, "new\n"),
        ("append", 0, "old\nnew\n"),
    ] {
        let sandbox = Sandbox::new();
        let out = format!(
            "stage_out = [{{ from = 'own', to = 'target', if_exists = '{if_exists}', delete_after = true }}]"
        );
        run(
            &sandbox,
            &format!("script = 'echo new >own; echo old >target'\n{out}"),
        )
        .exits(code);
        assert_eq!(
            (
                sandbox.read("target").as_str(),
                sandbox.path("own").exists()
            ),
            (target, code != 0)
        );
    }
}

#[test]
fn nothing_runs_without_its_input_and_a_source_is_never_deleted() {
    let sandbox = Sandbox::new();
    run(
        &sandbox,
        "command = 'touch ran'\nstage_in = [{ from = 'absent', to = 'a' }]",
    )
    .exits(125)
    .says("no such file")
    .says("job:2:");
    assert!(!sandbox.path("ran").exists());
    sandbox.write("only", "copy");
    run(
        &sandbox,
        "command = 'true'\nstage_in = [{ from = 'only', to = './only', delete_after = true }]",
    )
    .exits(0);
    assert_eq!(sandbox.read("only"), "copy");
}

#[test]
fn members_that_would_write_one_file_are_caught_before_they_are_sent() {
    let sandbox = Sandbox::new();
    let submit = |more: &str| {
        sandbox.write("job", &format!("command = ['sh', '-c', 'echo {{{{a}}}} >own.{{{{index}}}}']\nsweep = {{ a = [1, 2], b = [1, 2] }}\n{more}"));
        sandbox.jobtile(&["submit", "job", "--wait"])
    };
    for more in [
        "stdout = '{{a}}.out'",
        "stage_out = [{ from = 'own.{{index}}', to = 'all' }]",
        "stage_in = [{ from = '{{b}}', to = 'in' }]",
    ] {
        submit(more)
            .exits(125)
            .says("job:3:")
            .says("member 2")
            .says("{{index}}")
            .says("{{job_id}}");
    }
    submit("stage_out = [{ from = 'own.{{index}}', to = 'all', if_exists = 'append' }]\nstage_in = [{ from = 'job', to = 'shared' }]").exits(0);
    assert_eq!(sandbox.read("all").lines().count(), 4);
}

#[test]
fn a_download_is_tried_again_and_is_whole_or_absent() {
    let sandbox = Sandbox::new();
    let fetch = |answers| {
        let job = format!(
            "command = 'cat a'\ndirectory = 'work'\nstage_in = [{{ from = 'http://{}/a' }}]",
            server(answers).0
        );
        run(&sandbox, &job)
    };
    fetch(&["200 OK\r\nContent-Length: 9\r\n\r\nhalf", "404 No\r\n\r\n"])
        .exits(125)
        .says("trying again")
        .says("no such file");
    assert_eq!(names(&sandbox, "work"), [""; 0]);
    assert_eq!(
        fetch(&[
            "503 Busy\r\n\r\n",
            "200 OK\r\nContent-Length: 5\r\n\r\nwhole"
        ])
        .exits(0)
        .stdout,
        "whole"
    );
}

#[test]
fn a_password_is_sent_but_never_shown_or_kept() {
    let sandbox = Sandbox::new();
    let (address, requests) = server(&["403 No\r\n\r\n"]);
    sandbox.write(
        "job",
        &format!("command = 'true'\nstage_in = [{{ from = 'http://me:s3cret@{address}/a' }}]"),
    );
    let commands: [&[&str]; 7] = [
        &["submit", "job", "--wait"],
        &["logs", "j1"],
        &["check", "job"],
        &["convert", "job", "--to", "jsdl"],
        &["submit", "job", "--dry-run"],
        &["script", "job", "--for", "slurm"],
        &[
            "plan",
            "job",
            "--set",
            "stage_out=[{to='ftp://me:s3cret@a/b'}]",
        ],
    ];
    let said = commands
        .map(|words| sandbox.jobtile(words))
        .map(|done| done.stdout + &done.stderr)
        .concat();
    assert!(
        said.contains("status 403") && !said.contains("s3cret"),
        "{said}"
    );
    assert!(requests.join().unwrap().contains("Basic bWU6czNjcmV0"));
    Done::of(sandbox.other("grep").args(["-r", "s3cret", "home"])).exits(1);
}

#[test]
fn another_scheme_needs_the_command_of_the_site() {
    let sandbox = Sandbox::new();
    let job = "command = 'cat a'\nstage_in = [{ from = 'irods://me:p%40ss@zone/a;b', to = 'a' }]";
    run(&sandbox, job)
        .exits(125)
        .says("[transfer.irods]")
        .says("--waive stage_in.1");
    sandbox.write(
        "get",
        "#!/bin/sh\necho \"$1 $JOBTILE_USER $JOBTILE_PASSWORD\" >\"$2\"",
    );
    sandbox.write(
        "site",
        "scheduler = 'local'\ntransfer.irods.get = ['get', '{{from}}', '{{to}}']",
    );
    assert_eq!(
        sandbox
            .jobtile(&["run", "job", "--cluster", "site"])
            .exits(0)
            .stdout,
        "irods://zone/a;b me p@ss\n"
    );
}
