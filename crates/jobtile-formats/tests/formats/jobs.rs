//! Every format is read into the same keys.

use jobtile_core::job::Support;

use crate::job;

fn jsdl(description: &str) -> String {
    format!(
        "<JobDefinition xmlns='http://schemas.ggf.org/jsdl/2005/11/jsdl' xmlns:p='http://schemas.ggf.org/jsdl/2005/11/jsdl-posix' \
         xmlns:s='http://schemas.ogf.org/jsdl/2007/02/jsdl-spmd'><JobDescription>{description}</JobDescription></JobDefinition>"
    )
}

fn assert_means(text: &str, toml: &str) {
    let sorted = |text: &str| {
        let mut entries: Vec<String> = job(text)
            .draft
            .table
            .iter()
            .map(ToString::to_string)
            .collect();
        entries.sort();
        entries
    };
    assert_eq!(sorted(text), sorted(toml), "{text}");
}

#[test]
fn posix_and_spmd_applications_merge_and_their_text_stays_text() {
    let document = jsdl(
        "<Application><p:POSIXApplication><p:Argument> a {{b}} </p:Argument><p:Executable> ./x </p:Executable><p:Argument/>
         <p:Environment name='A'>1,2</p:Environment><p:WallTimeLimit>90</p:WallTimeLimit><p:Output>o</p:Output></p:POSIXApplication>
         <s:SPMDApplication><s:NumberOfProcesses>10</s:NumberOfProcesses><s:ProcessesPerHost>5</s:ProcessesPerHost></s:SPMDApplication></Application>",
    );
    let keys = "command = ['./x', ' a {{{{b}} ', '']\nwalltime = '1m30s'\nstdout = 'o'\nprocesses = 10\n\
                processes_per_node = { exactly = 5 }\nenvironment = { A = '1,2' }";
    assert_means(&document, keys);
}

#[test]
fn a_count_takes_the_whole_numbers_of_a_range() {
    for (range, total) in [
        ("<Exact>4.0</Exact>", "4"),
        ("<Exact epsilon='1.5'>4</Exact>", "{ min = 3, max = 5 }"),
        ("<LowerBoundedRange>3.14</LowerBoundedRange>", "{ min = 4 }"),
        (
            "<UpperBoundedRange exclusiveBound='true'>4</UpperBoundedRange>",
            "{ min = 1, max = 3 }",
        ),
        (
            "<Exact>2</Exact><Range><LowerBound>3</LowerBound><UpperBound>6.5</UpperBound></Range>",
            "{ min = 2, max = 6 }",
        ),
    ] {
        assert_means(
            &jsdl(&format!(
                "<Resources><TotalCPUCount>{range}</TotalCPUCount></Resources>"
            )),
            &format!("total_cores = {total}"),
        );
    }
    assert_eq!(
        job(&jsdl(
            "<Resources><TotalCPUCount><Exact>3.14</Exact></TotalCPUCount></Resources>"
        ))
        .draft
        .impossible[0]
            .key,
        "TotalCPUCount"
    );
}

#[test]
fn elements_without_a_key_are_listed_and_not_dropped() {
    let draft = job(&jsdl(
        "<Resources><CPUArchitecture>fast</CPUArchitecture><Turbo xmlns='urn:other'/></Resources>",
    ))
    .draft
    .clone();
    let remarks: Vec<_> = draft
        .remarks
        .iter()
        .map(|remark| (remark.key.as_str(), remark.status))
        .collect();
    assert_eq!(
        remarks,
        [
            ("Turbo", Support::Unknown),
            ("CPUArchitecture", Support::Refused)
        ]
    );
}

#[test]
fn saga_reads_alike_as_lines_and_as_json() {
    let keys = "command = ['/bin/get', 'http://x/y', 'a b']\nprocesses = '32 + TotalNodeCount'\nwalltime = '30m'\nlauncher = 'mpi'";
    let lines = "// a job\nExecutable = /bin/get\nArguments = http://x/y 'a b' # two\nNumberOfProcesses = 32 + TotalNodeCount\nWallTimeLimit = 30\nSPMDVariation = MPI";
    let json = r#"{"executable": "/bin/get", "arguments": ["http://x/y", "a b"], "number_of_processes": "32 + TotalNodeCount", "wall_time_limit": 30, "SPMDVariation": "MPI"}"#;
    assert_means(lines, keys);
    assert_means(json, keys);
    assert_means(
        "CPUCount = 4\nResourceCount = 3",
        "tile_size = 4\ntotal_nodes = 3",
    );
}

#[test]
fn json_has_the_keys_of_toml() {
    assert_eq!(
        job(r#"{"processes": 5.0}"#).geometry,
        job("processes = 5").geometry
    );
    assert_means(
        r#"{"format": 1, "queue": null, "component": [{"name": "a", "processes": 2}]}"#,
        "format = 1\n[[component]]\nname = 'a'\nprocesses = 2",
    );
}
