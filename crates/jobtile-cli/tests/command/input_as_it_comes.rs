//! Files as editors and spreadsheets save them, and values as people type them, give the clean file's result.

use crate::support::{Sandbox, repository};

#[test]
fn every_kind_of_file_may_have_any_encoding_and_line_ends() {
    let sandbox = Sandbox::new();
    sandbox.write("hwloc.toml", "[[nodes]]\nnames = 'n'\ntopology = 'file'");
    sandbox.write("sweep.toml", "command = 'a'\nsweep.rows = 'file'");
    for (sample, command) in [
        ("examples/coupled.toml", "convert file --to json"),
        ("examples/five-by-eight.jsdl", "convert file --to json"),
        ("samples/other/io-rank.saga", "convert file --to json"),
        ("samples/psij/gpu.json", "convert file --to json"),
        ("examples/hybrid.pbs", "convert file --to json"),
        (
            "examples/gpu-cluster.toml",
            "cluster --cluster file --format json",
        ),
        (
            "samples/other/node.xml",
            "cluster --cluster hwloc.toml --format toml",
        ),
        ("examples/timings.csv", "convert sweep.toml --to json"),
        (
            "examples/timings.csv",
            "skew balance file --cores 40 --format json",
        ),
        (
            "samples/other/coupled.graph",
            "skew bound file --format json",
        ),
        (
            "crates/jobtile-skew/tests/goal/ring8.goal",
            "skew simulate file --format json",
        ),
    ] {
        let clean = std::fs::read_to_string(repository().join(sample)).unwrap();
        let result = |bytes: &[u8]| {
            std::fs::write(sandbox.path("file"), bytes).unwrap();
            sandbox
                .jobtile(&command.split(' ').collect::<Vec<_>>())
                .exits(0)
                .stdout
        };
        let (expected, windows) = (
            result(clean.as_bytes()),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        );
        let wide =
            |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect::<Vec<u8>>();
        for bytes in [
            windows.clone().into_bytes(),
            wide(u16::to_le_bytes),
            wide(u16::to_be_bytes),
        ] {
            assert_eq!(result(&bytes), expected, "{sample}");
        }
    }
}

#[test]
fn letter_case_and_spaces_in_values_change_nothing() {
    let sandbox = Sandbox::new();
    let converted = |job: &str| {
        sandbox.write("job.toml", job);
        sandbox
            .jobtile(&["convert", "job.toml", "--to", "json"])
            .exits(0)
            .stdout
    };
    let typed = "memory_per_node = '4 gb '\nmemory_per_core = '4gb'\nlauncher = ' OpenMPI'\nexclusive = 'Yes'\nwalltime = '2 H'\nprocesses = 'FILL'\ntotal_nodes = ' 2'\nqueue = 'Long '";
    let clean = "memory_per_node = '4GB'\nmemory_per_core = '4GB'\nlauncher = 'openmpi'\nexclusive = true\nwalltime = '2h'\nprocesses = 'fill'\ntotal_nodes = 2\nqueue = 'Long'";
    assert_eq!(converted(typed), converted(clean));
    sandbox.write("job.toml", "exclusive = True");
    sandbox
        .jobtile(&["plan", "job.toml"])
        .exits(2)
        .says("write exclusive = true");
}

#[test]
fn decimal_commas_are_read_beside_semicolons_and_named_elsewhere() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job.toml",
        "command = ['echo', '{{name}}', '{{dose}}']\nsweep.rows = 'rows.csv'",
    );
    for (rows, output, warning) in [
        (
            "Doses of May;\n\nname;dose\na,b;1,5\n;\nc;2\n",
            "a,b 1.5\nc 2\n",
            "1,5 in the column `dose` is read as 1.5",
        ),
        (
            "name,dose\na,\"1,5\"\n",
            "a 1,5\n",
            "reaches the job with its comma",
        ),
    ] {
        sandbox.write("rows.csv", rows);
        assert_eq!(
            sandbox
                .jobtile(&["run", "job.toml"])
                .exits(0)
                .says(warning)
                .stdout,
            output
        );
    }
    sandbox.write(
        "timings.csv",
        "Run 3;;\nComponent;Cores;Seconds\n\nair;8;40,5\nair;1,60E+01;21\n",
    );
    assert_eq!(
        sandbox
            .jobtile(&[
                "skew",
                "balance",
                "timings.csv",
                "--cores",
                "16",
                "--format",
                "json"
            ])
            .exits(0)
            .json()["cores"]["air"],
        16
    );
}
