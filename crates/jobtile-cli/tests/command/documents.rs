//! JSDL and SAGA: what is satisfied on a cluster, and that it is carried out.

use serde_json::{Value, json};

use crate::support::{Done, Sandbox, jsdl};

const SITE: &str = "scheduler = 'torque'
[[nodes]]\nnames = 'old[1-3]'\nsockets = 1\ncores_per_socket = 4\nmemory = '8G'\narchitecture = 'x86_64'\nkernel = '4.18.0-1'
cpu_speed = '2GHz'\nvirtual_memory = '12G'\ndisk = '100G'\nnetwork_bandwidth = '1Gbit/s'
[[nodes]]\nnames = 'new'\nsockets = 1\ncores_per_socket = 8\nmemory = '64G'\narchitecture = 'aarch64'\nkernel = '6.1.0'
cpu_speed = '3GHz'\nvirtual_memory = '64G'\ndisk = '1T'\nnetwork_bandwidth = '100Gbit/s'
[filesystems.WORK]\npath = '/work'\nspace = '1T'";

fn posix(inner: &str) -> String {
    format!("<Application><p:POSIXApplication>{inner}</p:POSIXApplication></Application>")
}

fn bash(script: &str, more: &str) -> String {
    posix(&format!(
        "<p:Executable>bash</p:Executable><p:Argument>-c</p:Argument><p:Argument>{script}</p:Argument>{more}"
    ))
}

fn on_site(resources: &str, command: &[&str]) -> Done {
    let sandbox = Sandbox::new();
    sandbox.write("site", SITE);
    sandbox.write(
        "job",
        &jsdl(
            &format!("{}<Resources>{resources}</Resources>", bash("true", "")),
            "",
        ),
    );
    sandbox.jobtile(&[command, &["job", "--cluster", "site"]].concat())
}

fn row(check: &Value, key: &str) -> (String, String) {
    let row = check["requirements"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["key"] == key);
    let row = row.unwrap_or_else(|| panic!("no {key} in {check:#}"));
    ["status", "note"]
        .map(|part| row[part].as_str().unwrap().into())
        .into()
}

fn least(name: &str, amount: &str) -> String {
    format!("<{name}><LowerBoundedRange>{amount}</LowerBoundedRange></{name}>")
}

fn exactly(name: &str, amount: &str) -> String {
    format!("<{name}><Exact>{amount}</Exact></{name}>")
}

#[test]
fn each_resource_chooses_hosts_or_is_refused_until_it_is_waived() {
    let architecture = |name| {
        format!(
            "<CPUArchitecture><CPUArchitectureName>{name}</CPUArchitectureName></CPUArchitecture>"
        )
    };
    let kernel = |version| {
        format!(
            "<OperatingSystem><OperatingSystemVersion>{version}</OperatingSystemVersion></OperatingSystem>"
        )
    };
    let amounts = [
        ("IndividualCPUSpeed", "2.5e9"),
        ("IndividualNetworkBandwidth", "1e10"),
        ("IndividualDiskSpace", "2e11"),
        ("IndividualVirtualMemory", "2e10"),
        ("IndividualPhysicalMemory", "2e10"),
    ];
    let amounts = amounts.map(|(name, amount)| (name, least(name, amount), least(name, "1e13")));
    let others = [
        (
            "CPUArchitecture",
            architecture("arm"),
            architecture("sparc"),
        ),
        ("OperatingSystemVersion", kernel("6.1"), kernel("6.2")),
    ];
    for (name, met, unmet) in amounts.into_iter().chain(others) {
        assert_eq!(
            on_site(&met, &["plan", "--format", "json"]).exits(0).json()["nodes"][0]["host"],
            "new",
            "{name}"
        );
        assert_eq!(
            row(
                &on_site(&met, &["check", "--format", "json"])
                    .exits(0)
                    .json(),
                name
            )
            .0,
            "enforced"
        );
        assert_eq!(
            row(
                &on_site(&unmet, &["check", "--format", "json"])
                    .exits(1)
                    .json(),
                name
            )
            .0,
            "refused"
        );
        on_site(&unmet, &["submit", "--dry-run"]).exits(1);
        on_site(&unmet, &["submit", "--dry-run", "--waive", name]).exits(0);
    }
    for scheduler in ["slurm", "pbs", "torque", "lsf", "flux", "htcondor"] {
        let request = on_site(&architecture("arm"), &["script", "--for", scheduler])
            .exits(0)
            .stdout;
        let mut directives = request
            .lines()
            .filter(|line| !line.starts_with("# ") || line.starts_with("# flux"));
        assert!(
            directives.any(|line| line.contains("new") || line.contains("--exclude=old")),
            "{request}"
        );
    }
}

#[test]
fn check_states_its_reading_of_what_the_standard_leaves_open() {
    for (resources, name, status, words) in [
        (
            least("IndividualNetworkBandwidth", "1"),
            "IndividualNetworkBandwidth",
            "enforced",
            "fastest link",
        ),
        (
            least("IndividualDiskSpace", "1"),
            "IndividualDiskSpace",
            "enforced",
            "temporary files",
        ),
        (
            least("TotalDiskSpace", "1e13"),
            "TotalDiskSpace",
            "refused",
            "sum of",
        ),
        (
            least("TotalCPUTime", "7200") + &exactly("TotalCPUCount", "2"),
            "TotalCPUTime",
            "approximated",
            "limit is 1h",
        ),
        (
            exactly("TotalCPUCount", "3.14"),
            "TotalCPUCount",
            "refused",
            "no whole number above 0 is exactly 3.14",
        ),
        (
            "<FileSystem name='WORK'/>".into(),
            "FileSystem",
            "enforced",
            "/work",
        ),
        (
            format!(
                "<FileSystem name='WORK'>{}</FileSystem>",
                least("DiskSpace", "1e13")
            ),
            "FileSystem",
            "refused",
            "holds",
        ),
        (
            "<FileSystem name='TAPE'/>".into(),
            "FileSystem",
            "refused",
            "and WORK",
        ),
        (
            "<Turbo xmlns='urn:other'><On/></Turbo>".into(),
            "Turbo",
            "unknown",
            "urn:other",
        ),
    ] {
        let (own, note) = row(
            &on_site(&resources, &["check", "--format", "json"]).json(),
            name,
        );
        assert!(
            own == status && note.contains(words),
            "{resources}: {own}, {note}"
        );
    }
}

#[test]
fn counts_describe_a_tiling() {
    let [each, all, hosts] = [
        ("IndividualCPUCount", "4"),
        ("TotalCPUCount", "12"),
        ("TotalResourceCount", "3"),
    ]
    .map(|(name, count)| exactly(name, count));
    let union =
        "<TotalCPUCount><Exact>5</Exact><Exact>12</Exact><Exact>400</Exact></TotalCPUCount>";
    let drafts = [
        exactly("TileSize", "4") + &exactly("CPUCount", "12"),
        exactly("CPUCount", "4") + &exactly("ResourceCount", "3"),
    ];
    for resources in [each.clone() + &all, each.clone() + &hosts, each + union]
        .into_iter()
        .chain(drafts)
    {
        let request = on_site(&resources, &["submit", "--dry-run"])
            .exits(0)
            .stdout;
        assert!(request.contains("nodes=3:ppn=4"), "{resources}\n{request}");
    }
}

#[test]
fn one_document_runs_on_two_sites_from_their_catalogues() {
    let sandbox = Sandbox::new();
    let named = |version: &str, program: &str| {
        let name = format!(
            "<Application><ApplicationName>tool</ApplicationName><ApplicationVersion>{version}</ApplicationVersion>"
        );
        sandbox.write(
            "job",
            &jsdl(
                &posix(&format!("{program}<p:Argument>mine</p:Argument>"))
                    .replace("<Application>", &name),
                "",
            ),
        );
    };
    let run = |site: &str| {
        let entry = format!(
            "command = ['sh', '-c', 'echo {site} $A $B $0']\nsetup = 'export A=set'\nenvironment.B = 'up'"
        );
        let older = "[[application]]\nname = 'tool'\nversion = '1'\ncommand = 'false'";
        sandbox.write(
            "site",
            &format!("scheduler = 'local'\n[[application]]\nname = 'tool'\nversion = '2'\n{entry}\n{older}"),
        );
        sandbox.jobtile(&["run", "job", "--cluster", "site"])
    };
    named("2", "");
    assert_eq!(
        [run("north").exits(0).stdout, run("south").exits(0).stdout],
        ["north set up mine\n", "south set up mine\n"]
    );
    named("3", "");
    run("north").exits(125).says("tool@2").says("tool@1");
    named("2", "<p:Executable>echo</p:Executable>");
    assert_eq!(run("north").exits(0).stdout, "mine\n");
}

#[test]
fn posix_limits_are_real() {
    let sandbox = Sandbox::new();
    let run = |script: &str, limits: &[(&str, u64)]| {
        let limits: String = limits
            .iter()
            .map(|(name, amount)| format!("<p:{name}Limit>{amount}</p:{name}Limit>"))
            .collect();
        sandbox.write("job", &jsdl(&bash(script, &limits), ""));
        sandbox.jobtile(&["run", "job"])
    };
    let limits = [
        ("FileSize", 4096),
        ("CoreDump", 0),
        ("DataSegment", 1 << 30),
        ("LockedMemory", 8192),
        ("OpenDescriptors", 50),
        ("StackSize", 1 << 20),
        ("CPUTime", 70),
        ("VirtualMemory", 1 << 31),
    ];
    let shown = run(
        "for kind in f c d l n s t v; do ulimit -$kind; done",
        &limits,
    )
    .exits(0)
    .stdout;
    assert_eq!(shown, "4\n0\n1048576\n8\n50\n1024\n70\n2097152\n");
    run(
        "sleep 100 &amp; sleep 100 &amp; wait",
        &[("ThreadCount", 2)],
    )
    .exits(137)
    .says("above `limits.threads`");
    run("true", &[("PipeSize", 1)])
        .exits(125)
        .says("--waive PipeSizeLimit");
}

#[test]
fn a_file_system_and_an_identity_are_checked_where_the_job_runs() {
    let sandbox = Sandbox::new();
    let home = "<p:Argument filesystemName='HOME'>in</p:Argument>";
    let job = |more: &str, system: &str| {
        sandbox.write(
            "job",
            &jsdl(
                &format!(
                    "{}<Resources>{system}</Resources>",
                    bash("echo $0", &format!("{home}{more}"))
                ),
                "",
            ),
        );
        sandbox.jobtile(&["run", "job"])
    };
    assert_eq!(
        job("", "<FileSystem name='HOME'/>").exits(0).stdout.trim(),
        sandbox.path("in").to_str().unwrap()
    );
    job(
        "",
        &format!(
            "<FileSystem name='HOME'>{}</FileSystem>",
            least("DiskSpace", "1e15")
        ),
    )
    .exits(125)
    .says("free");
    job("", "<FileSystem name='HOME'/><FileSystem name='SCRATCH'/>")
        .exits(125)
        .says("$SCRATCH");
    job(
        "<p:UserName>someone-else</p:UserName>",
        "<FileSystem name='HOME'/>",
    )
    .exits(125)
    .says("changes no identity");
}

#[test]
fn each_liberty_is_a_warning_and_with_strict_an_error() {
    let sandbox = Sandbox::new();
    let count = exactly("TotalCPUCount", "1");
    for (description, words) in [
        (
            posix("<p:Argument>a</p:Argument><p:Executable>true</p:Executable>"),
            "out of order",
        ),
        (
            format!("<Resources>{}</Resources>", count.replace("Exact", "exact")),
            "is read as <Exact>",
        ),
        (
            "<Resources><TotalCPUCount>1</TotalCPUCount></Resources>".into(),
            "Exact",
        ),
        (format!("<Application>{count}</Application>"), "<Resources>"),
        (
            format!("<Resources colour='red'>{count}</Resources>"),
            "colour",
        ),
    ] {
        sandbox.write("job", &jsdl(&description, ""));
        sandbox
            .jobtile(&["plan", "job"])
            .exits(0)
            .says("warning")
            .says("job:3:")
            .says(words);
        sandbox
            .jobtile(&["plan", "job", "--strict"])
            .exits(2)
            .says("job:3:")
            .says(words);
    }
}

#[test]
fn encodings_read_alike_and_nothing_is_fetched_or_blown_up() {
    let sandbox = Sandbox::new();
    let read = |bytes: &[u8]| {
        std::fs::write(sandbox.path("job"), bytes).unwrap();
        sandbox.jobtile(&["convert", "job", "--to", "json"])
    };
    let text = jsdl(
        &posix("<p:Executable>echo</p:Executable><p:Argument>caf\u{e9}</p:Argument>"),
        "",
    );
    let declared = |encoding: &str| format!("<?xml version='1.0' encoding='{encoding}'?>\n{text}");
    let wide = format!("\u{feff}{}", declared("UTF-16"));
    for bytes in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
        wide.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        wide.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        declared("ISO-8859-1")
            .chars()
            .map(|letter| letter as u8)
            .collect(),
        format!(
            "<!DOCTYPE a [<!ENTITY e 'caf\u{e9}'>]>{}",
            text.replace("caf\u{e9}", "&e;")
        )
        .into_bytes(),
    ] {
        assert_eq!(
            read(&bytes).exits(0).json()["command"],
            json!(["echo", "caf\u{e9}"])
        );
    }
    let laughs: String = (1..12)
        .map(|n| format!("<!ENTITY e{n} '{}'>", format!("&e{};", n - 1).repeat(10)))
        .collect();
    for (declarations, words) in [
        (
            "<!ENTITY e11 SYSTEM 'file:///etc/hostname'>".into(),
            "none is ever fetched",
        ),
        (format!("<!ENTITY e0 'ha'>{laughs}"), "limit of 1024 KiB"),
    ] {
        read(
            format!(
                "<!DOCTYPE a [{declarations}]>{}",
                text.replace("echo", "&e11;")
            )
            .as_bytes(),
        )
        .exits(2)
        .says("job:1:")
        .says(words);
    }
    read(text.replace("</p:Argument>", "").as_bytes())
        .exits(2)
        .says("job:3:")
        .says("not well-formed");
}

#[test]
fn saga_transfers_files_and_refuses_what_it_cannot_do() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "one\n");
    sandbox.write("all", "zero\n");
    let job = "Executable = cp\nArguments = a b\nWorkingDirectory = work\nFileTransfer = in > a, all << b\nCleanup = True";
    sandbox.write("job", job);
    sandbox.jobtile(&["run", "job"]).exits(0);
    assert_eq!(
        (
            sandbox.read("all").as_str(),
            sandbox.path("work").read_dir().unwrap().count()
        ),
        ("zero\none\n", 0)
    );
    sandbox.write("job", "Executable = cp\nArguments = a, b");
    sandbox
        .jobtile(&["plan", "job"])
        .exits(0)
        .says("commas stay");
    sandbox.write("job", "Executable = true\nInteractive = True");
    sandbox
        .jobtile(&["run", "job"])
        .exits(125)
        .says("--waive Interactive");
    sandbox.write("job", "Executable = true\nFileTransfer = a b");
    sandbox.jobtile(&["plan", "job"]).exits(2).says("job:2:");
}
