//! Works out which hosts each queue reaches, and how long its jobs may run.

use std::collections::{HashMap, HashSet};

use jobtile_core::cluster::Cluster;
use jobtile_core::fields;
use jobtile_core::units::Seconds;
use jobtile_core::value::Value;

use super::status::parse_limit;
use crate::command::World;
use crate::request::slots::Reported;

/// Groups nest no deeper than this, unless they form a circle.
const MAX_DEPTH: u32 = 8;

/// Returns a host's name without its domain, since LSF's commands may differ in whether they print that.
pub fn without_domain(host: &str) -> &str {
    match host.split_once('.') {
        // A host may be known by its address.
        Some((name, _)) if name.parse::<u8>().is_err() => name,
        _ => host,
    }
}

/// Whether job files and cluster files can hold a queue's name. LSF allows more, such as `long!`.
pub fn can_be_named(queue: &str) -> bool {
    fields::word(&Value::Text(queue.into())).is_ok()
}

/// What `bqueues -l` says of one queue.
#[derive(Default)]
struct Queue {
    name: String,
    is_default: bool,
    run_limit: Option<Seconds>,
    /// The hosts and groups as they are listed.
    hosts: Option<String>,
    /// Whether its jobs may be sent to another cluster.
    forwards: bool,
}

impl Queue {
    /// Reads a queue's part of the reply, which begins with its name.
    fn parse(text: &str) -> Self {
        let mut lines = text.lines().map(str::trim);
        let mut queue = Self {
            name: lines.next().unwrap_or_default().into(),
            ..Self::default()
        };
        let mut is_in_defaults = false;
        while let Some(line) = lines.next() {
            if line.ends_with("This is the default queue.")
                || line.ends_with("This is one of the default queues.")
            {
                queue.is_default = true;
            } else if line.ends_with(" LIMITS:") {
                is_in_defaults = line.starts_with("DEFAULT");
            } else if let Some(hosts) = line.strip_prefix("HOSTS:") {
                queue.hosts = Some(hosts.into());
            } else if line.starts_with("SEND_JOBS_TO:") {
                queue.forwards = true;
            } else if !is_in_defaults && is_heading_of_run_limit(line) {
                queue.run_limit = run_limit(line, lines.next().unwrap_or_default());
            }
        }
        queue
    }
}

fn is_heading_of_run_limit(line: &str) -> bool {
    let words: Vec<&str> = line.split_whitespace().collect();
    words.contains(&"RUNLIMIT") && words.iter().all(|word| word.ends_with("LIMIT"))
}

/// Reads the run limit from a line such as `20.0 min of hostA  720.0 min`, where a limit on CPU time may come first.
fn run_limit(headings: &str, values: &str) -> Option<Seconds> {
    let position = headings
        .split_whitespace()
        .position(|word| word == "RUNLIMIT")?;
    let words: Vec<&str> = values.split_whitespace().collect();
    let mut times = Vec::new();
    for (index, word) in words.iter().enumerate() {
        if word.contains(':') || words.get(index + 1) == Some(&"min") {
            times.push(*word);
        }
    }
    parse_limit(times.get(position)?)
}

/// Returns the members of each group of hosts, or nothing if `bmgroup` does not list them.
fn groups(world: &dyn World) -> HashMap<String, String> {
    let mut groups: HashMap<String, String> = HashMap::new();
    let Ok(reply) = world.ask(&["bmgroup", "-r", "-w"]) else {
        return groups;
    };
    let table = reply
        .stdout
        .lines()
        .skip_while(|line| !line.starts_with("GROUP_NAME"));
    let mut name = "";
    for line in table.skip(1) {
        // The group's administrators follow in parentheses.
        let mut members = line.split('(').next().unwrap_or_default();
        if !line.starts_with(char::is_whitespace) {
            (name, members) = members.split_once(' ').unwrap_or((members, ""));
        }
        *groups.entry(name.into()).or_default() += &format!(" {members}");
    }
    groups
}

/// The names that a list of hosts may use.
struct Names<'a> {
    hosts: HashSet<&'a str>,
    groups: HashMap<String, String>,
}

impl<'a> Names<'a> {
    /// Returns the hosts of a list such as `big/+2 hostA ~hostB`, or `None` if they cannot be told.
    fn expand(&self, list: &str, depth: u32) -> Option<HashSet<&'a str>> {
        if depth > MAX_DEPTH {
            return None;
        }
        if list.trim_start().starts_with("all hosts") {
            return Some(self.hosts.clone());
        }
        let mut included = HashSet::new();
        let mut excluded = HashSet::new();
        for word in list.split_whitespace() {
            // A plus sign gives a preference, and `!` marks a host on which a job may begin.
            let word = word.split(['+', '!']).next().unwrap_or_default();
            match word.strip_prefix('~') {
                Some(name) => excluded.extend(self.hosts_of(name, depth)?),
                None => included.extend(self.hosts_of(word, depth)?),
            }
        }
        Some(&included - &excluded)
    }

    fn hosts_of(&self, name: &str, depth: u32) -> Option<HashSet<&'a str>> {
        if name == "all" || name == "others" {
            return Some(self.hosts.clone());
        }
        // A group's name may lack its slash where a preference follows.
        if let Some(members) = self.groups.get(name.trim_end_matches('/')) {
            return self.expand(members, depth + 1);
        }
        if let Some(host) = self.hosts.get(without_domain(name)) {
            return Some(HashSet::from([*host]));
        }
        // Any other name is a host that takes no jobs, unless it might be a group or in another cluster.
        let is_in_doubt = name.ends_with('/')
            || name.contains('@')
            || name == "allremote"
            || self.groups.is_empty();
        if is_in_doubt && name != "none" {
            return None;
        }
        Some(HashSet::new())
    }
}

/// The cluster's queues. There are none if `bqueues` does not describe them.
pub struct Queues(Vec<Queue>);

impl Queues {
    /// Asks LSF.
    pub fn ask(world: &dyn World) -> Self {
        let reply = world.ask(&["bqueues", "-l"]).unwrap_or_default();
        let text = format!("\n{}", reply.stdout);
        let mut queues: Vec<Queue> = text.split("\nQUEUE:").skip(1).map(Queue::parse).collect();
        queues.retain(|queue| queue.name != "lost_and_found" && can_be_named(&queue.name));
        Self(queues)
    }

    /// Gives the cluster its default queues, and the limits on time.
    pub fn describe(&self, cluster: &mut Cluster, world: &dyn World) {
        let chosen = world.variable("LSB_DEFAULTQUEUE").unwrap_or_default();
        let mut defaults: Vec<&str> = chosen.split_whitespace().collect();
        let has_chosen = !defaults.is_empty();
        for queue in &self.0 {
            if queue.is_default && !has_chosen {
                defaults.push(&queue.name);
            }
            if let Some(limit) = queue.run_limit {
                cluster.walltime_limits.insert(queue.name.clone(), limit);
            }
        }
        if !defaults.is_empty() && defaults.iter().all(|name| can_be_named(name)) {
            cluster.default_queue = Some(defaults.join(","));
        }
        cluster.site_chooses_queue = true;
    }

    /// Gives each host its queues, and drops the hosts that are in none.
    ///
    /// Returns false and changes nothing if the hosts of any queue cannot be told, because a host that lists some queues
    /// is taken to be in no others.
    pub fn assign(&self, hosts: &mut Vec<Reported>, world: &dyn World) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let names = Names {
            hosts: hosts
                .iter()
                .map(|host| without_domain(&host.name))
                .collect(),
            groups: groups(world),
        };
        let mut queues_by_host: HashMap<String, Vec<String>> = HashMap::new();
        for queue in &self.0 {
            let members = queue.hosts.as_ref().and_then(|list| names.expand(list, 0));
            let Some(members) = members.filter(|_| !queue.forwards) else {
                return false;
            };
            for host in members {
                queues_by_host
                    .entry(host.into())
                    .or_default()
                    .push(queue.name.clone());
            }
        }
        if queues_by_host.is_empty() {
            return false;
        }
        for host in hosts.iter_mut() {
            let queues = queues_by_host.get(without_domain(&host.name));
            host.queues = queues.cloned().unwrap_or_default();
        }
        hosts.retain(|host| !host.queues.is_empty());
        true
    }
}
