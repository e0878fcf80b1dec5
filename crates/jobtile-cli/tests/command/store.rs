//! A job's life in the store, with this machine for a scheduler.

use serde_json::json;

use crate::support::{Sandbox, signal, until};

#[test]
fn a_job_keeps_its_code_its_logs_and_its_plan() {
    let sandbox = Sandbox::new();
    let id = sandbox.submit("name = 'a #1'\ncommand = ['sh', '-c', 'echo out {{job_id}}; echo err >&2; exit 99']\nstdout = 'new folder/out'");
    sandbox.jobtile(&["wait", &id]).exits(99);
    let status = sandbox.status(&id);
    assert_eq!(
        json!([
            status["name"],
            status["state"],
            status["exit_code"],
            status["stale"]
        ]),
        json!(["a #1", "failed", 99, false])
    );
    assert_eq!(
        sandbox
            .jobtile(&["logs", &id, "-f"])
            .exits(0)
            .says("err\n")
            .stdout,
        "out j1\n"
    );
    assert_eq!(sandbox.read("new folder/out"), "out j1\n");
    assert_eq!(
        sandbox
            .jobtile(&["plan", "--job", &id, "--format", "json"])
            .exits(0)
            .json()["ranks"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_cancelled_job_takes_those_after_it_along() {
    let sandbox = Sandbox::new();
    let first = sandbox.submit("command = 'sleep 600'");
    let after = sandbox.submit(&format!("command = 'touch after'\nafter = ['{first}']"));
    let anyway = sandbox.submit(&format!(
        "command = 'touch anyway'\nafter_any = ['{first}']"
    ));
    until("it runs", || sandbox.status(&first)["state"] == "running");
    sandbox.jobtile(&["cancel", &first]).exits(0);
    sandbox
        .jobtile(&["wait", &anyway, &first, &after])
        .exits(125);
    let late = sandbox.submit(&format!("command = 'touch after'\nafter = ['{first}']"));
    assert_eq!(
        [first, after, anyway, late].map(|id| sandbox.status(&id)["state"].clone()),
        ["cancelled", "cancelled", "succeeded", "cancelled"]
    );
    assert!(sandbox.path("anyway").exists() && !sandbox.path("after").exists());
}

#[test]
fn a_job_that_vanishes_is_lost_and_a_damaged_record_harms_no_other() {
    let sandbox = Sandbox::new();
    let ids = ["sleep 600", "true", "true", "true"]
        .map(|command| sandbox.submit(&format!("command = '{command}'\ncores_per_process = 0")));
    until("it runs", || sandbox.status(&ids[0])["state"] == "running");
    signal(
        sandbox.status(&ids[0])["native_id"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap(),
        "KILL",
    );
    sandbox
        .jobtile(&["wait", "j1", "j2", "j3", "j4"])
        .exits(125);
    sandbox.write("home/jobs/j2/end.json", "");
    sandbox.write("home/jobs/j3/job.json", "{\"format\": 1, \"na");
    let all = sandbox
        .jobtile(&["status", "--format", "json"])
        .exits(0)
        .json();
    assert_eq!(
        all["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|job| &job["state"])
            .collect::<Vec<_>>(),
        ["lost", "lost", "lost", "succeeded"]
    );
}

#[test]
fn submissions_at_the_same_time_get_ids_of_their_own() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "command = 'touch ran-{{job_id}}'");
    let submit = || {
        sandbox
            .jobtile(&["submit", "job", "--wait"])
            .exits(0)
            .stdout
    };
    let mut ids = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(submit))
            .map(|thread| thread.join().unwrap())
    });
    ids.sort();
    assert_eq!(ids.concat(), "j1\nj2\nj3\nj4\nj5\nj6\nj7\nj8\n");
    assert!(
        ids.iter()
            .all(|id| sandbox.path(&format!("ran-{}", id.trim())).exists())
    );
}

#[test]
fn a_site_gives_defaults_a_catalogue_and_a_shared_folder() {
    let sandbox = Sandbox::new();
    let machine = sandbox
        .jobtile(&["cluster", "--format", "toml"])
        .exits(0)
        .stdout;
    let site = "[defaults]\nsetup = 'export A=site'\n[[application]]\nname = 'greet'\nversion = '2'\ncommand = ['printenv', 'A']";
    sandbox.write(
        "site",
        &format!("shared_directory = '~/shared'\n{machine}\n{site}"),
    );
    sandbox.write("job", "application = 'greet@2'\nsetup = 'A=$A-job'");
    sandbox
        .jobtile(&["submit", "job", "--cluster", "site", "--wait"])
        .exits(0);
    assert_eq!(
        sandbox.jobtile(&["logs", "j1"]).exits(0).stdout,
        "site-job\n"
    );
    assert!(sandbox.path("shared/bin").is_dir() && !sandbox.path("home/bin").exists());
}
