//! Users' `sbatch` scripts.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields;
use jobtile_core::hostlist::{HostList, MAX_HOSTS};
use jobtile_core::job::{MAX_PROCESSES, MAX_PROCESSES_PER_NODE};
use jobtile_core::topology::MAX_HWTHREADS;
use jobtile_core::units::{MAX_SECONDS, MIB};
use jobtile_core::value::Value;

use super::Slurm;
use super::import_gpus::{read_shares, set_gpus};
use crate::batch::prelude::*;
use crate::command::World;

/// Those after `wrap` are of NVIDIA's Pyxis, which is at many sites.
const OPTIONS: Table = Table {
    style: Style::Getopt,
    options: "A,account= acctg-freq= a,array= batch= bb= bbf= b,begin= D,chdir,workdir= cluster-constraint= M,cluster,clusters= \
        comment= consolidate-segments C,constraint= container= container-id= container-type= contiguous S,core-spec= cores-per-socket= cpu-freq= \
        cpus-per-gpu= c,cpus-per-task= deadline= delay-boot= d,dependency= m,distribution= e,error= x,exclude= exclusive? export= \
        export-file= external extra= B,extra-node-info= get-user-env? gid= gpu-bind= gpu-freq= G,gpus= gpus-per-node= gpus-per-socket= \
        gpus-per-task= gres= gres-flags= hint= H,hold ignore-pbs i,input= J,job-name= kill-on-invalid-dep= L,licenses= mail-type= \
        mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mem-update= mincpus= network= nice? k,no-kill? no-requeue F,nodefile= \
        w,nodelist= N,nodes= n,ntasks= ntasks-per-core= ntasks-per-gpu= tasks-per-node,ntasks-per-node= ntasks-per-socket= \
        ntasks-per-tres= oom-kill-step? open-mode= o,output= O,overcommit s,share,oversubscribe parsable p,partition= power= prefer= \
        priority= profile= propagate? q,qos= Q,quiet reboot requeue? reservation= resources= resv-ports? runtime= segment= signal= sockets-per-node= \
        spread-job spread-segments stepmgr switches= test-only thread-spec= threads-per-core= t,time= time-min= tmp= tres-bind= \
        tres-per-task= uid= use-min-nodes v,verbose W,wait wait-all-nodes= wckey= wrap= \
        container-image= container-mounts= container-workdir= container-name= container-save= container-env= container-writable \
        container-readonly container-mount-home no-container-mount-home container-remap-root no-container-remap-root \
        container-entrypoint no-container-entrypoint container-entrypoint-log",
};

const MAIL_TYPES: &str = "NONE BEGIN END FAIL REQUEUE ALL INVALID_DEPEND STAGE_OUT TIME_LIMIT TIME_LIMIT_90 TIME_LIMIT_80 TIME_LIMIT_50 ARRAY_TASKS";

/// In seconds, and 0 for no limit. Slurm rounds up to whole minutes.
fn time(text: &str) -> Option<u64> {
    let seconds = match (text.split_once('-'), text.matches(':').count()) {
        _ if ["-1", "infinite", "unlimited"].contains(&text.to_ascii_lowercase().as_str()) => 0,
        (Some((days, rest)), colons) => {
            values::clock(days, &[86_400])? + values::clock(rest, [3600, 60, 1].get(..=colons)?)?
        }
        (None, 0) => values::clock(text, &[60])?,
        (None, _) => values::clock(text, &[3600, 60, 1])?,
    };
    Some(seconds.next_multiple_of(60)).filter(|seconds| *seconds <= MAX_SECONDS)
}

pub(super) fn size(reader: &mut Reader<'_>, given: &Given) -> Option<At<u64>> {
    let read = |text: &str| values::binary_size(text, MIB).filter(|_| !text.contains(['.', ' ']));
    let size = reader.value(given, read, "a whole number with K, M, G or T, as in 1500M")?;
    Some(size.map(|bytes| bytes.next_multiple_of(MIB)))
}

fn node_range(text: &str) -> Option<(u64, u64)> {
    let one = |text: &str| match text.strip_suffix(['k', 'K']) {
        Some(thousands) => values::count(thousands, MAX_HOSTS >> 10).map(|count| count << 10),
        None => values::count(text, MAX_HOSTS),
    };
    let ends: Vec<u64> = text
        .split(':')
        .next()?
        .split(['-', ','])
        .map(one)
        .collect::<Option<_>>()?;
    Some((ends[0], ends[ends.len() - 1])).filter(|(least, most)| least <= most)
}

fn log_path(reader: &mut Reader<'_>, given: &Given) -> Option<At<Phrase>> {
    let facts = [
        ("%j", Fact::JobId),
        ("%J", Fact::JobId),
        ("%A", Fact::ArrayId),
        ("%a", Fact::ArrayIndex),
        ("%x", Fact::JobName),
        ("%u", Fact::User),
    ];
    let mut patterns = vec![("%%", Piece::Text("%".into()))];
    patterns.extend(facts.map(|(pattern, fact)| (pattern, Piece::Fact(fact))));
    patterns.push(("%", Piece::Unknown));
    path(reader, given, &patterns)
}

fn path(reader: &mut Reader<'_>, given: &Given, patterns: &[(&str, Piece)]) -> Option<At<Phrase>> {
    if given.text().starts_with('~') {
        let warning =
            Diagnostic::warning("no shell reads a directive, so `~` is a folder of that name");
        reader.findings.add(
            Rule::VariableInDirective,
            &given.span,
            warning.hint("write the whole path"),
        );
    }
    reader.path(given, patterns)
}

fn hosts(reader: &mut Reader<'_>, given: &Given) -> Option<At<HostList>> {
    if given.text().contains('/') {
        reader.keep(given);
        return None;
    }
    reader.value(
        given,
        |text| {
            text.parse()
                .ok()
                .filter(|hosts: &HostList| !hosts.is_empty())
        },
        "hosts as in c[01-04],big1",
    )
}

/// Each of the terms in `a&(b|c)`. Nothing for counts, brackets and the rest that `features` cannot say.
fn features(constraint: &str) -> Option<Vec<String>> {
    let mut terms = Vec::new();
    for term in constraint.split('&') {
        let inner = term
            .strip_prefix('(')
            .and_then(|rest| rest.strip_suffix(')'));
        // Slurm reads `a&b|c` from left to right, which is not as it looks.
        if inner.is_none() && term.contains('|') && constraint.contains('&') {
            return None;
        }
        terms.push(fields::feature(&Value::Text(inner.unwrap_or(term).into())).ok()?);
    }
    Some(terms)
}

/// Returns whether the option bears on the job's size.
fn read_geometry(reader: &mut Reader<'_>, given: &Given) -> bool {
    match given.name.as_str() {
        "ntasks" => reader.header.part().slots = reader.count(given, MAX_PROCESSES),
        "cpus-per-task" => reader.header.part().cpus_a_piece = reader.count(given, MAX_HWTHREADS),
        "nodes" => {
            reader.header.part().nodes =
                reader.value(given, node_range, "a count, or a range such as 2-4")
        }
        "ntasks-per-node" => {
            reader.header.part().slots_a_node = reader.count(given, MAX_PROCESSES_PER_NODE)
        }
        "ntasks-per-socket" => {
            reader.header.part().slots_a_socket = reader.count(given, MAX_PROCESSES_PER_NODE)
        }
        "hint" if given.text() == "nomultithread" => reader.header.one_thread_a_core = true,
        "threads-per-core" | "ntasks-per-core" if given.text() == "1" => {
            reader.header.one_thread_a_core = true
        }
        "hint" | "threads-per-core" | "ntasks-per-core" => reader.keep_as(given, Topic::Refinement),
        "exclusive" if given.values.is_empty() => {
            reader.header.exclusive = Some(given.span.clone())
        }
        "mem" | "mem-per-cpu" => match size(reader, given) {
            Some(At { value: 0, .. }) => reader.keep(given),
            size => {
                let per = if given.name == "mem" {
                    Per::Node
                } else {
                    Per::Cpu
                };
                reader.header.part().memory = size.map(|size| size.map(|bytes| (bytes, per)));
            }
        },
        "gpus" => set_gpus(reader, given, Per::Job),
        "gpus-per-node" => set_gpus(reader, given, Per::Node),
        "gpus-per-task" => set_gpus(reader, given, Per::Piece),
        "tres-per-task" => {
            for item in given.text().split(',') {
                match item.trim_start_matches("gres/").split_at_checked(4) {
                    Some(("cpu=" | "cpu:", count)) => {
                        reader.header.part().cpus_a_piece =
                            reader.count(&given.with_value(count), MAX_HWTHREADS)
                    }
                    Some(("gpu=" | "gpu:", gpus)) => set_gpus(
                        reader,
                        &given.with_value(&gpus.replace('=', ":")),
                        Per::Piece,
                    ),
                    _ => reader.keep(&Given {
                        written: format!("--tres-per-task={item}"),
                        ..given.with_value(item)
                    }),
                }
            }
        }
        // They are read when the GPUs are known.
        "ntasks-per-gpu" | "cpus-per-gpu" | "mem-per-gpu" => {}
        "gres" => {
            for item in given.text().split(',') {
                match item.trim_start_matches("gres/").strip_prefix("gpu") {
                    Some("") => set_gpus(reader, &given.with_value("1"), Per::Node),
                    Some(rest) if rest.starts_with(':') => {
                        set_gpus(reader, &given.with_value(&rest[1..]), Per::Node)
                    }
                    _ => reader.keep(&Given {
                        written: format!("--gres={item}"),
                        ..given.with_value(item)
                    }),
                }
            }
        }
        "constraint" => match features(given.text()) {
            Some(terms) => {
                reader.header.part().features = terms
                    .into_iter()
                    .map(|term| At::new(term, &given.span))
                    .collect()
            }
            None => reader.keep(given),
        },
        "nodelist" => {
            (reader.header.hosts, reader.header.needs_all_hosts) = (hosts(reader, given), true)
        }
        "exclude" => {
            if let Some(excluded) = hosts(reader, given) {
                reader.keep(&Given {
                    written: format!("--exclude={}", excluded.value.without_suffixes()),
                    ..given.clone()
                });
                reader.header.excluded_hosts = excluded.value;
            }
        }
        "distribution" => {
            let mut levels = given.text().split([':', ',']);
            match levels.next() {
                Some("cyclic") => reader.header.cyclic = Some(given.span.clone()),
                Some("block" | "*") => {}
                _ => reader.keep(given),
            }
            reader.header.fills_sockets = levels.next() == Some("block");
        }
        _ => return false,
    }
    true
}

fn read_option(reader: &mut Reader<'_>, given: &Given) {
    match given.name.as_str() {
        "job-name" => reader.header.name = reader.text(given),
        "partition" if given.text().contains(',') => {
            let read = |text: &str| fields::queues(&Value::Text(text.into())).ok();
            reader.header.queue = reader.value(given, read, "partitions with commas between them");
        }
        "partition" => reader.header.queue = reader.word(given),
        "clusters" => {
            reader.header.is_for_another_cluster = given.text() != reader.cluster.name;
            reader.keep(given);
        }
        "requeue" if !given.values.is_empty() => reader.keep(given),
        "account" => reader.header.account = reader.word(given),
        "qos" => reader.header.qos = reader.word(given),
        "time" => match reader.value(given, time, "minutes, MM:SS, HH:MM:SS or D-HH:MM:SS") {
            Some(At { value: 0, .. }) => reader.keep(given),
            limit => reader.header.walltime = limit,
        },
        "workdir" => reader.header.directory = path(reader, given, &[]),
        "input" => reader.header.stdin = log_path(reader, given),
        "output" => reader.header.stdout = log_path(reader, given),
        "error" => {
            (reader.header.stderr, reader.header.joins_output) = (log_path(reader, given), false)
        }
        "array" => {
            reader.header.array = reader.value(
                given,
                |text| values::array(text.trim_matches(['[', ']'])),
                "indices as in 1-100, 1,5,9 or 0-30:3%4",
            )
        }
        "requeue" | "no-requeue" => {
            reader.header.requeue = Some(At::new(given.name == "requeue", &given.span))
        }
        "export"
            if given
                .text()
                .split(',')
                .next()
                .is_some_and(|first| first.eq_ignore_ascii_case("all") || first.contains('=')) =>
        {
            reader.environment(given)
        }
        "ignore-pbs" => {}
        "dependency" => reader.keep_as(given, Topic::Dependency),
        "mail-user" => reader.mail_address(given),
        "mail-type" => {
            let read = |text: &str| {
                Some(text.to_ascii_uppercase()).filter(|text| {
                    text.split(',')
                        .all(|one| MAIL_TYPES.split(' ').any(|known| known == one))
                })
            };
            if let Some(At { value: events, .. }) = reader.value(
                given,
                read,
                "some of BEGIN, END, FAIL, ALL and NONE, with commas",
            ) {
                let (mail, has) = (&mut reader.header.mail, |event| {
                    events.split(',').any(|own| own == event || own == "ALL")
                });
                (mail.at_start, mail.at_end, mail.on_failure) = (
                    mail.at_start || has("BEGIN"),
                    mail.at_end || has("END"),
                    mail.on_failure || has("FAIL"),
                );
                let is_plain = events
                    .split(',')
                    .all(|one| ["BEGIN", "END", "FAIL", "ALL", "NONE"].contains(&one));
                reader.keep_as(given, if is_plain { Topic::Mail } else { Topic::Other });
            }
        }
        "signal" => {
            let (name, before) = given.text().split_once('@').unwrap_or((given.text(), "60"));
            let name = Some(name.trim_start_matches("SIG"))
                .filter(|name| ["USR1", "USR2", "TERM", "INT", "HUP"].contains(name));
            let warn = name
                .zip(values::count(before, 65_535))
                .map(|(name, before)| At::new((name.to_owned(), before), &given.span));
            reader.keep_as(
                given,
                if warn.is_some() {
                    Topic::Warn
                } else {
                    Topic::Other
                },
            );
            reader.header.warn = warn;
        }
        _ => reader.keep(given),
    }
}

/// What only all the options of a part together can show.
fn finish_part(reader: &mut Reader<'_>) {
    for pair in [
        ["mem", "mem-per-cpu"],
        ["mem", "mem-per-gpu"],
        ["mem-per-cpu", "mem-per-gpu"],
    ] {
        reader.conflict(pair, "keep one way of asking for memory");
    }
    reader.conflict(
        ["cpus-per-task", "cpus-per-gpu"],
        "keep one way of asking for CPUs",
    );
    read_shares(reader);
    let named = reader.header.hosts.clone();
    let part = reader.header.part();
    if let (None, Some(named)) = (&part.nodes, named) {
        // Slurm adds other hosts if those that are named cannot hold the tasks.
        let most = if part.slots.is_some() {
            part.slots().max(named.value.len())
        } else {
            named.value.len()
        };
        part.nodes = Some(At::new((named.value.len(), most), &named.span));
    }
    let (Some(tasks), Some(nodes)) = (part.slots.clone(), &mut part.nodes) else {
        return;
    };
    let (least, most) = nodes.value;
    let finding = match &part.slots_a_node {
        _ if tasks.value < least => {
            nodes.value = (tasks.value, tasks.value);
            Diagnostic::warning(format!(
                "{least} nodes are too many for the tasks, so Slurm gives {}",
                tasks.value
            ))
            .hint("ask for fewer nodes, or use --ntasks-per-node in place of --ntasks")
        }
        Some(each) if each.value * most < tasks.value => Diagnostic::error(format!(
            "{most} x {} tasks a node is less than the {} tasks",
            each.value, tasks.value
        ))
        .at([each.span.clone()])
        .hint("give only two of --nodes, --ntasks and --ntasks-per-node"),
        _ => return,
    };
    let finding = finding.at([nodes.span.clone()]);
    reader
        .findings
        .add(Rule::ConflictingOptions, &tasks.span, finding);
}

impl Dialect for Slurm {
    fn syntax(&self) -> Syntax {
        Syntax {
            prefix: |line| line.starts_with("#SBATCH").then_some(7),
            tag: "SBATCH",
            late: Late::Ignored,
            comment: Comment::Unquoted,
            continues: false,
            needs_interpreter: true,
            refuses_crlf: true,
        }
    }

    fn read(&self, directives: &[Directive], reader: &mut Reader<'_>) {
        reader.header.joins_output = true;
        for directive in directives {
            if matches!(&directive.words[..], [only] if ["hetjob", "packjob"].contains(&only.text.as_str()))
            {
                finish_part(reader);
                reader.next_part();
                continue;
            }
            for given in reader.options(directive, OPTIONS) {
                if given.name != "mail-type" {
                    reader.once(&given);
                }
                reader.header.stated.push(given.clone());
                if !read_geometry(reader, &given) {
                    read_option(reader, &given);
                }
            }
        }
        finish_part(reader);
        let Some(source) = directives
            .first()
            .map(|first| &first.span.source)
            .filter(|source| !source.text.contains("--ignore-pbs"))
        else {
            return;
        };
        if let Some(line) = crate::batch::lines(source).find(|line| {
            ["#PBS ", "#BSUB "]
                .iter()
                .any(|prefix| line.text().starts_with(prefix))
        }) {
            let warning = Diagnostic::warning(
                "Slurm obeys #PBS and #BSUB lines too, and they win over #SBATCH lines",
            );
            reader.findings.add(
                Rule::ForeignDirective,
                &line,
                warning
                    .note("jobtile reads only the #SBATCH lines")
                    .hint("add `#SBATCH --ignore-pbs`"),
            );
        }
    }

    fn variables(&self) -> &'static [(&'static str, Fact)] {
        &[
            ("SLURM_JOB_ID", Fact::JobId),
            ("SLURM_JOBID", Fact::JobId),
            ("SLURM_JOB_NAME", Fact::JobName),
            ("SLURM_JOB_PARTITION", Fact::Queue),
            ("SLURM_SUBMIT_DIR", Fact::SubmitFolder),
            ("SLURM_SUBMIT_HOST", Fact::SubmitHost),
            ("SLURM_ARRAY_JOB_ID", Fact::ArrayId),
            ("SLURM_ARRAY_TASK_ID", Fact::ArrayIndex),
            ("SLURM_ARRAY_TASK_MIN", Fact::FirstIndex),
            ("SLURM_ARRAY_TASK_MAX", Fact::LastIndex),
            ("SLURM_ARRAY_TASK_STEP", Fact::IndexStep),
            ("SLURM_ARRAY_TASK_COUNT", Fact::Indices),
            ("SLURM_JOB_NODELIST", Fact::HostNames),
            ("SLURM_NODELIST", Fact::HostNames),
            ("SLURM_NTASKS", Fact::Slots),
            ("SLURM_NPROCS", Fact::Slots),
            ("SLURM_JOB_NUM_NODES", Fact::Nodes),
            ("SLURM_NNODES", Fact::Nodes),
            ("SLURM_NTASKS_PER_NODE", Fact::SlotsANode),
            ("SLURM_CPUS_PER_TASK", Fact::CpusASlot),
            ("SLURM_CPUS_ON_NODE", Fact::CpusANode),
        ]
    }

    fn variable_prefixes(&self) -> &'static [&'static str] {
        &["SLURM_", "SLURMD_"]
    }

    fn unset(&self, fact: Fact, header: &Header) -> Option<&'static str> {
        let part = header.parts.first()?;
        match fact {
            Fact::ArrayId | Fact::ArrayIndex if header.array.is_none() => {
                Some("there is no --array")
            }
            Fact::Slots if !part.states_slots() => Some("there is no --ntasks"),
            Fact::SlotsANode if part.slots_a_node.is_none() => {
                Some("there is no --ntasks-per-node")
            }
            Fact::CpusASlot if part.cpus_a_piece.is_none() || part.cpus_follow_gpus => {
                Some("there is no --cpus-per-task")
            }
            _ => None,
        }
    }

    fn alternates_sockets(&self) -> bool {
        true
    }

    fn commands(&self) -> &'static str {
        "sbatch srun scontrol squeue scancel sacct sinfo sbcast sstat"
    }

    fn hosts_of_slots(&self, slots: u64) -> Option<String> {
        Some(format!(
            "srun --ntasks={slots} --cpus-per-task=\"${{SLURM_CPUS_PER_TASK:-1}}\" hostname | sort"
        ))
    }

    fn in_log_name(&self, fact: Fact) -> Option<&'static str> {
        match fact {
            Fact::JobId => Some("%j"),
            Fact::ArrayId => Some("%A"),
            Fact::ArrayIndex => Some("%a"),
            Fact::User => Some("%u"),
            _ => None,
        }
    }

    fn usual_logs(&self, header: &Header) -> [Option<Phrase>; 2] {
        let name = if header.array.is_some() {
            "slurm-%A_%a.out"
        } else {
            "slurm-%A.out"
        };
        [
            Some(Phrase::of_pattern(
                name,
                &[
                    ("%A", Piece::Fact(Fact::ArrayId)),
                    ("%a", Piece::Fact(Fact::ArrayIndex)),
                ],
            )),
            None,
        ]
    }

    fn array_directives(&self, array: &Array, _: &str) -> Option<Vec<String>> {
        Some(vec![format!(
            "--array={}{}",
            array.list(),
            array.throttle()
        )])
    }

    fn mail_directives(&self, mail: &Mail) -> Vec<String> {
        let events = Some(mail.events(["BEGIN", "END", "FAIL"]).join(","))
            .filter(|events| !events.is_empty());
        let address = mail
            .address
            .iter()
            .map(|address| format!("--mail-user={address}"));
        events
            .map(|events| format!("--mail-type={events}"))
            .into_iter()
            .chain(address)
            .collect()
    }

    fn overridden(&self, header: &Header, world: &dyn World) -> Vec<Diagnostic> {
        super::environment::overridden(&header.stated, world)
    }

    fn send_unchanged(&self, script: &Unchanged<'_>) -> CommandLine {
        let has_comment = script
            .header
            .kept
            .iter()
            .any(|kept| kept.text.starts_with("--com"));
        CommandLine::new(["sbatch", "--parsable"])
            .args((!has_comment).then(|| format!("--comment=jobtile:{}", script.token)))
            .args([script.path])
    }
}
