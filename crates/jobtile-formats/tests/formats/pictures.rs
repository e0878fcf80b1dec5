//! Pictures and listings of plans.

use jobtile_core::place::{Plan, Site};
use jobtile_formats::render::{listing, page, picture, terminal};

fn plan(job: &str, nodes: &str) -> Plan {
    crate::plan(
        &crate::job(job),
        Site::idle(&crate::cluster(&format!("[[nodes]]\nsockets = 2\n{nodes}"))),
    )
    .unwrap()
}

fn written(
    write: fn(&Plan, &mut dyn std::io::Write) -> std::io::Result<()>,
    plan: &Plan,
) -> String {
    let mut bytes = Vec::new();
    write(plan, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn a_picture_does_not_grow_with_equal_nodes() {
    let nodes = "names = 'c[0001-8000]'\ncores_per_socket = 64";
    let few = plan("processes = 256", nodes);
    let many = plan("processes = 1024000", nodes);
    assert!(picture::plan("", &many).len() < picture::plan("", &few).len() * 5 / 4);
    assert_eq!(
        terminal::plan("", &many, false).lines().count(),
        terminal::plan("", &few, false).lines().count()
    );
}

#[test]
fn a_name_stays_text_and_a_tile_tells_of_its_rank() {
    let plan = plan(
        "gpus_per_process = 1\nmemory_per_process = '2G'",
        "names = 'n1'\ncores_per_socket = 2\ngpus = 1",
    );
    let name = "\"><script>&\x1b";
    let svg = picture::plan(name, &plan);
    let document = roxmltree::Document::parse(&svg).unwrap();
    let texts: Vec<&str> = document
        .descendants()
        .filter(|node| node.is_text())
        .filter_map(|node| node.text())
        .map(str::trim)
        .collect();
    assert!(
        texts
            .iter()
            .any(|text| text.starts_with("\"><script>&\\u{1b}: 1 rank")),
        "{texts:?}"
    );
    assert!(
        texts.contains(&"rank 0\nCPUs 0\nNUMA 0\nGPUs 0\nmemory 2GiB"),
        "{texts:?}"
    );
    assert_eq!(page::plan(name, &plan).matches("<script").count(), 1);
    assert!(!terminal::plan(name, &plan, false).contains('\x1b'));
}

#[test]
fn colour_adds_nothing_that_the_plain_map_lacks() {
    let plan = plan(
        "processes = 3\nexclusive = true",
        "names = 'n1'\ncores_per_socket = 3\nreserved_cpus = '0'",
    );
    let plain = terminal::plan("job", &plan, false);
    let coloured = terminal::plan("job", &plan, true);
    assert!(
        plain.contains("[#AB]") && plain.contains("[C__]") && plain.contains("# reserved"),
        "{plain}"
    );
    assert_eq!(
        coloured
            .split('\x1b')
            .map(|part| part.split_once('m').map_or(part, |(_, text)| text))
            .collect::<String>(),
        plain
    );
}

#[test]
fn a_rankfile_counts_logical_cores_and_reserved_ones_too() {
    let nodes =
        "names = 'n[1-2]'\ncores_per_socket = 3\nthreads_per_core = 2\nreserved_cpus = '0,6'";
    let plan = plan(
        "processes = 3\nthreads_per_process = 2\ndistribution = 'cyclic'",
        nodes,
    );
    assert_eq!(
        written(listing::rankfile, &plan),
        "rank 0=n1 slot=1-2\nrank 1=n2 slot=1-2\nrank 2=n1 slot=3-4\n"
    );
    assert_eq!(written(listing::hostfile, &plan), "n1\nn2\nn1\n");
}
