//! What is particular to Flux.

use super::{Setting, has_two_queues, on, send};
use crate::shell;

#[test]
#[ignore = "needs the installed schedulers"]
fn each_queue_has_the_nodes_with_its_properties() {
    on(&["flux"], |cluster, sandbox| {
        let queues = r#"
            [queues.small]
            requires = ["^wide"]
            [queues.big]
            requires = ["wide"]
            [policy.jobspec.defaults.system]
            queue = "small""#;
        let _setting = Setting::new(
            cluster,
            &format!(
                "{{ cat \"$(flux getattr config.path)\"/*.toml; echo '{queues}'; }} | flux config load
                 flux queue start --all"
            ),
            "flux config reload; flux queue start --all",
        );
        has_two_queues(sandbox);
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn several_brokers_on_one_host_are_one_host() {
    on(&["flux"], |_, sandbox| {
        sandbox.write("job.toml", "command = './probe'\nprocesses = 2");
        let session = "./jobtile submit --wait job.toml >&2 && ./jobtile logs j1";
        let done = shell(
            sandbox,
            &format!("flux start --test-size=4 sh -c '{session}'"),
        );
        let stdout = done.exits(0).stdout;
        assert!(
            stdout.contains("rank 0 of 2") && stdout.contains("rank 1 of 2"),
            "{stdout}"
        );
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn a_script_that_is_sent_unchanged_has_its_logs() {
    on(&["flux"], |_, sandbox| {
        let id = send(
            sandbox,
            "own.sh",
            "#!/bin/sh\n## flux: -n1\necho here; exit 3\n",
        );
        sandbox.jobtile(&["wait", &id]).exits(3);
        // The broker adds a line about the exit code.
        assert!(sandbox.jobtile(&["logs", &id]).stdout.starts_with("here\n"));
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn ranks_get_a_term_when_flux_itself_ends_the_job() {
    on(&["flux"], |_, sandbox| {
        sandbox.write(
            "rank",
            "#!/bin/sh\ntrap 'echo saved; exit 0' TERM; while :; do sleep 1 & wait; done",
        );
        let job = "command = './rank'\nnative.flux.options = ['--time-limit=15s']";
        sandbox.complete(job).exits(124);
        assert_eq!(sandbox.jobtile(&["logs", "j1"]).stdout, "saved\n");
    });
}
