//! What is private stays private.

use crate::support::{Done, Sandbox};
use crate::with_clusters;

#[test]
fn copies_keep_their_modes_and_links_arrive_as_their_content() {
    let sandbox = Sandbox::new();
    sandbox.sh(
        "mkdir -p data/keys far; echo k >data/keys/key; echo x >far/x; ln -s ../far data/far; ln -s .. data/keys/up",
    );
    sandbox.sh("chmod 750 data; chmod 700 data/keys; chmod 600 data/keys/key");
    let staging = "stage_in = [{ from = 'data' }]\n\
                   stage_out = [{ from = 'data', to = 'back' }, { from = 'data/keys/key', to = 'all', if_exists = 'append' }]";
    sandbox
        .run(&format!("command = 'true'\ndirectory = 'w'\n{staging}"))
        .exits(0)
        .says("up is a link");
    assert_eq!(
        sandbox.sh("stat -c %a back back/keys back/keys/key all | xargs"),
        "750 700 600 600\n"
    );
    assert_eq!(sandbox.sh("rm -r far w; cat back/far/x"), "x\n");
}

#[test]
fn a_password_from_a_sweep_is_used_but_never_shown_or_kept() {
    for (from, values) in [
        ("{{url}}", "url = ['irods://me:s3cret@zone/a']"),
        ("{{url}}/a", "rows = [{ url = 'irods://me:s3cret@zone' }]"),
        ("irods://{{host}}/a", "host = ['me:s3cret@zone']"),
        (
            "irods://me:{{word}}@zone/a",
            "series = [{ word = ['s3cret'] }]",
        ),
    ] {
        let sandbox = Sandbox::new();
        let wanted = "[ \"$1 $JOBTILE_USER $JOBTILE_PASSWORD\" = 'irods://zone/a me s3cret' ]";
        sandbox.write(
            "get",
            &format!("#!/bin/sh\n{wanted} && echo fetched >\"$2\""),
        );
        sandbox.write(
            "site",
            "scheduler = 'local'\ntransfer.irods.get = ['get', '{{from}}', '{{to}}']",
        );
        sandbox.write(
            "job",
            &format!("command = 'cat a'\nsetup = 'true'\nstage_in = [{{ from = '{from}' }}]\n[sweep]\n{values}"),
        );
        let mut said = String::new();
        for words in [
            "submit job --wait",
            "check job",
            "convert job --to toml",
            "convert job --to jsdl",
        ] {
            let words: Vec<&str> = words.split(' ').chain(["--cluster", "site"]).collect();
            let done = sandbox.jobtile(&words).exits(0);
            said += &(done.stdout + &done.stderr);
        }
        let logs = sandbox.jobtile(&["logs", "j1", "-v"]).exits(0);
        said += &logs.stderr;
        assert!(
            logs.stdout == "fetched\n" && !said.contains("s3cret"),
            "{said}"
        );
        Done::of(sandbox.other("grep").args(["-r", "s3cret", "home/jobs"])).exits(1);
    }
}

#[test]
fn no_script_asks_a_scheduler_to_show_the_whole_environment() {
    let sandbox = with_clusters();
    sandbox.write("job", "command = 'true'");
    sandbox.write("old.sh", "#!/bin/bash\n#SBATCH -n 1\ntrue\n");
    sandbox.write("open.sh", "#!/bin/bash\n#PBS -V\n#PBS -l select=1\ntrue\n");
    let script = |file, scheduler| {
        sandbox
            .jobtile(&[
                "script",
                file,
                "--for",
                scheduler,
                "--cluster",
                "mixed.toml",
            ])
            .exits(0)
    };
    for (scheduler, directive) in [
        ("sge", "-v PATH"),
        ("pbs", "-v PATH"),
        ("lsf", "-env PATH"),
        ("htcondor", "getenv = PATH"),
    ] {
        for file in ["job", "old.sh"] {
            let text = script(file, scheduler).says("takes only your PATH").stdout;
            assert!(
                text.contains(directive)
                    && !text.contains(" -V")
                    && !text.contains("getenv = true"),
                "{text}"
            );
        }
    }
    assert!(script("open.sh", "sge").stdout.contains("#$ -V\n"));
}

#[test]
fn a_shared_directory_that_others_can_write_has_a_private_part_for_each_user() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir -m 1777 scratch");
    sandbox.write("site", "scheduler = 'local'\nshared_directory = 'scratch'");
    sandbox.write("job", "command = 'true'");
    sandbox
        .jobtile(&["submit", "job", "--cluster", "site", "--wait"])
        .exits(0);
    assert_eq!(
        sandbox.sh("ls scratch | wc -l; stat -c %a scratch/user-$(id -u) home"),
        "1\n700\n700\n"
    );
}
