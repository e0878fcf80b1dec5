//! Staging from compute nodes, against a real sshd and a real nginx on the testbed's own hosts.

use std::process::{Command, Stdio};

use crate::sshd::Sshd;
use crate::support::{Done, Sandbox, assignment, jsdl, until, values};
use crate::{inside, on_both, shell};

/// Serves the sandbox's `www` to the user `me`, with WebDAV, until it is dropped.
struct Nginx<'a>(&'a Sandbox, std::process::Child);

impl<'a> Nginx<'a> {
    fn start(sandbox: &'a Sandbox, host: &str) -> Self {
        let root = sandbox.path("").display().to_string();
        let request = format!(
            "req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN={host} -addext subjectAltName=DNS:{host}"
        );
        Done::of(
            Command::new("openssl")
                .current_dir(&root)
                .args(request.split(' ')),
        )
        .exits(0);
        sandbox.write("users", "me:{PLAIN}s3cret\n");
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path temp;"))
            .concat();
        let server = "listen 8080; listen 8443 ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; root www;
                      auth_basic files; auth_basic_user_file users; dav_methods PUT MKCOL; create_full_put_path on;";
        sandbox.write("nginx.conf", &format!("daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders} server {{ {server} }} }}"));
        std::fs::create_dir_all(sandbox.path("www")).unwrap();
        let child = sandbox
            .other("nginx")
            .args(["-p", &root, "-c", "nginx.conf", "-e", "stderr"])
            .stderr(Stdio::null())
            .spawn();
        let server = Self(sandbox, child.unwrap());
        until("nginx listens", || !sandbox.read_or_empty("pid").is_empty());
        server
    }
}

impl Drop for Nginx<'_> {
    fn drop(&mut self) {
        shell(self.0, "kill $(cat pid)");
        let _ = self.1.wait();
    }
}

fn run(sandbox: &Sandbox, staging: &str) -> Done {
    sandbox.write(
        "job",
        &format!("command = 'true'\ndirectory = 'work'\n{staging}"),
    );
    std::fs::create_dir_all(sandbox.path("work")).unwrap();
    sandbox.jobtile(&["run", "job", "--cluster", "local"])
}

#[test]
#[ignore = "needs the testbed"]
fn a_document_names_an_application_stages_its_files_and_sweeps() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        let (_web, _sshd) = (
            Nginx::start(&sandbox, "head"),
            Sshd::start(&sandbox, scheduler, "head", ""),
        );
        sandbox.write("www/input", "from the web\n");
        sandbox.write(
            "site",
            "[[application]]\nname = 'scale'\nversion = '2'\nsetup = 'export UNIT=m'\n\
                               command = ['sh', '-c', 'echo $(cat input) $0$UNIT $JOBTILE_SIZE >result.$JOBTILE_RANK']",
        );
        let staging = |name: &str, end: &str, uri: &str| {
            format!(
                "<DataStaging><FileName>{name}</FileName><CreationFlag>dontOverwrite</CreationFlag>\
                     <DeleteOnTermination>true</DeleteOnTermination><{end}><URI>{uri}</URI></{end}></DataStaging>"
            )
        };
        let description = [
            "<Application><ApplicationName>scale</ApplicationName><s:SPMDApplication><p:Argument>N</p:Argument>\
             <p:WorkingDirectory>run.{{index}}</p:WorkingDirectory><s:NumberOfProcesses>2</s:NumberOfProcesses>\
             <s:SPMDVariation>http://www.ogf.org/jsdl/2007/02/jsdl-spmd/MPI</s:SPMDVariation></s:SPMDApplication></Application>".into(),
            staging("input", "Source", "http://me:s3cret@head:8080/input"),
            staging("result.1", "Target", &format!("sftp://head{}", sandbox.path("results/{{index}}").display())),
        ];
        let sweep = format!(
            "<w:Sweep>{}</w:Sweep>",
            assignment("//x:Argument", &values(&["10", "20", "30"]))
        );
        sandbox.write("job", &jsdl(&description.concat(), &sweep));
        let done = sandbox.jobtile(&["submit", "job", "--cluster", "site", "--wait"]);
        assert_eq!(
            done.code,
            0,
            "{}{}",
            done.stderr,
            sandbox.jobtile(&["logs", "j1"]).stderr
        );
        for index in 1..=3 {
            assert_eq!(
                sandbox.read(&format!("results/{index}")),
                format!("from the web {index}0m 2\n")
            );
            assert_eq!(
                shell(&sandbox, &format!("ls -A run.{index}")).stdout,
                "result.0\n"
            );
        }
        shell(&sandbox, "grep -rl s3cret home").exits(1);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn files_and_folders_go_there_and_back_by_each_scheme() {
    let mut sandbox = inside(&["slurm"]);
    sandbox
        .prefix
        .extend(["env".into(), "CURL_CA_BUNDLE=cert.pem".into()]);
    let subsystem = "Subsystem sftp internal-sftp";
    let (_web, _sshd) = (
        Nginx::start(&sandbox, "head"),
        Sshd::start(&sandbox, "slurm", "head", subsystem),
    );
    let www = sandbox.path("www").display().to_string();
    let (odd, encoded) = ("a *[b]\"$c\\", "a%20%2A%5Bb%5D%22%24c%5C");
    std::fs::create_dir_all(sandbox.path("work/tree/deep")).unwrap();
    sandbox.write(&format!("work/tree/deep/{odd}"), "leaf\n");
    sandbox.write(&format!("work/{odd}"), "one\n");
    sandbox.sh("chmod 700 work/tree/deep; echo linked >work/aside; ln -s ../aside work/tree/link");
    for (folder, base) in [
        ("http", "http://me:s3cret@head:8080/http".into()),
        ("https", "https://me:s3cret@head:8443/https".into()),
        ("sftp", format!("sftp://head{www}/sftp")),
        ("scp", format!("scp://root@head:2222{www}/scp")),
    ] {
        let out = |from: &str, how: &str| {
            run(
                &sandbox,
                &format!(
                    "stage_out = [{{ from = '{from}', to = '{base}/', if_exists = '{how}' }}]"
                ),
            )
        };
        let there = || sandbox.read(&format!("www/{folder}/{odd}"));
        out(odd, "append").exits(0);
        out(odd, "append").exits(0);
        out(odd, "fail")
            .exits(125)
            .says("the target exists")
            .says("no rank was started");
        assert_eq!(there(), "one\none\n", "{base}");
        out(odd, "overwrite").exits(0);
        out("tree", "fail").exits(0);
        out("tree", "overwrite").exits(0);
        assert_eq!(
            [
                there(),
                sandbox.read(&format!("www/{folder}/tree/deep/{odd}"))
            ],
            ["one\n", "leaf\n"],
            "{base}"
        );

        let into = |from: &str, to: &str| {
            run(
                &sandbox,
                &format!("stage_in = [{{ from = '{base}/{from}', to = '{folder}/{to}' }}]"),
            )
        };
        into(encoded, "").exits(0);
        into("%2A", "none").exits(125).says("there is no such file");
        assert_eq!(
            sandbox.read(&format!("work/{folder}/{odd}")),
            "one\n",
            "{base}"
        );
        assert_eq!(
            sandbox.read(&format!("www/{folder}/tree/link")),
            "linked\n",
            "{base}"
        );
        sandbox.write("job", &format!("command = 'false'\nstage_out = [{{ from = 'users', to = '{base}/tree/link', if_exists = 'overwrite' }}]"));
        sandbox
            .jobtile(&["run", "job", "--cluster", "local"])
            .exits(1)
            .says("link.failed-");
        assert_eq!(
            sandbox.sh(&format!("cd www/{folder}/tree; cat link link.failed-*")),
            "linked\nme:{PLAIN}s3cret\n"
        );
        if !folder.starts_with("http") {
            sandbox.sh("mkdir -m 700 work/tree/new");
            out("tree", "overwrite").exits(0);
            let modes = sandbox.sh(&format!(
                "cd www/{folder}/tree; stat -c %a deep new; ln -s deep far; ln -s absent none"
            ));
            assert_eq!(modes, "700\n700\n");
            into("tree", "").exits(0).says("none is a link");
            assert_eq!(
                sandbox.read(&format!("work/{folder}/tree/far/{odd}")),
                "leaf\n"
            );
            sandbox.sh("rmdir work/tree/new");
            assert_eq!(
                sandbox.read(&format!("work/{folder}/tree/deep/{odd}")),
                "leaf\n"
            );
        }
    }
    assert_eq!(
        shell(&sandbox, "find www work -name '.jobtile-*'").stdout,
        ""
    );
    run(
        &sandbox,
        "stage_in = [{ from = 'sftp://nobody-else@head/a' }]",
    )
    .exits(125)
    .says("Permission denied");
    run(
        &sandbox,
        "stage_in = [{ from = 'http://me:wrong@head:8080/a' }]",
    )
    .exits(125)
    .says("status 401");
    run(
        &sandbox,
        "stage_in = [{ from = 'https://127.0.0.1:8443/a' }]",
    )
    .exits(125)
    .says("certificate");
}

#[test]
#[ignore = "needs the testbed"]
fn a_job_does_not_start_before_its_time_or_on_a_host_that_lacks_what_it_needs() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        let later = sandbox.submit("command = 'true'\nnot_before = '2037-01-01T00:00:00Z'");
        let now = sandbox.submit(
            "command = 'true'\nnot_before = '2001-01-01T00:00:00Z'\noperating_system = 'linux'\nkernel.min = '2.6'",
        );
        sandbox.jobtile(&["wait", &now]).exits(0);
        assert_eq!(sandbox.status(&later)["state"], "queued");
        sandbox.jobtile(&["cancel", &later]).exits(0);
        sandbox
            .jobtile(&["submit", "job.toml", "--set", "architecture=sparc"])
            .exits(1)
            .says("architecture");
        sandbox
            .jobtile(&["submit", "job.toml", "--set", "kernel='1.0'", "--wait"])
            .exits(125)
            .says("kernel");
    });
}

#[test]
#[ignore = "needs the testbed"]
fn jobs_that_append_to_one_file_on_a_server_take_turns() {
    let sandbox = inside(&["slurm"]);
    let (_web, _sshd) = (
        Nginx::start(&sandbox, "head"),
        Sshd::start(&sandbox, "slurm", "head", ""),
    );
    let append =
        |to: &str| format!("{{ from = 'row{{{{n}}}}', to = '{to}', if_exists = 'append' }}");
    let targets = [
        "http://me:s3cret@head:8080/web".into(),
        format!("sftp://head{}", sandbox.path("www/ssh").display()),
    ];
    let meet = "echo {{n}} >row{{n}}; until [ -e row1 -a -e row2 -a -e row3 -a -e row4 ]; do sleep 0.02; done";
    let staging = targets.map(|to: String| append(&to)).join(", ");
    sandbox
        .complete(&format!(
            "command = ['sh', '-c', '{meet}']\nsweep.n = [1, 2, 3, 4]\nstage_out = [{staging}]"
        ))
        .exits(0);
    assert_eq!(
        sandbox.sh("sort www/web | xargs; sort www/ssh | xargs"),
        "1 2 3 4\n1 2 3 4\n"
    );
}
