//! LSF's replies: as its manual describes them, and as others have recorded them.
//!
//! The recordings have licences of their own, so they are not here. `CAPTURES` names their folder.

use std::cell::RefCell;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::place::{Site, gpus_to_assume};
use jobtile_core::units::Seconds;
use jobtile_schedulers::backends::named;
use jobtile_schedulers::choice::{Chooser, Ways};
use jobtile_schedulers::command::{CommandLine, NoReply, Reply, World};
use jobtile_schedulers::request::{Request, RequestContext};
use jobtile_schedulers::submission::{Array, Control, Observation, Submission, SubmitFailure};
use jobtile_schedulers::traits::Scheduler;

use crate::replies::reply;

const BHOSTS: &str = "\
HOST_NAME STATUS      JL/U MAX NJOBS RUN SSUSP USUSP RSV
master    closed_Full    -   0     0   0     0     0   0
c1        ok             -  32     0   0     0     0   0
c2        ok             -   -     0   0     0     0   0
c3        closed_Excl    -  32     1   1     0     0   0
g1.site   ok             -  48     0   0     0     0   0
g2.site   ok             -  48     0   0     0     0   0
";

const LSHOSTS: &str = "\
HOST_NAME type   model cpuf ncpus maxmem maxswp server RESOURCES
master    X86_64 m     60.0     8  31.2G   3.9G    Yes (mg)
c1        X86_64 m     60.0    32   256G   3.9G    Yes ()
c2        X86_64 m     60.0    32   256G   3.9G    Yes ()
c3        X86_64 m     60.0    32   256G   3.9G    Yes ()
g1        X86_64 m     60.0    48   1.4T   3.9G    Yes ()
g2        X86_64 m     60.0    48   1.4T   3.9G    Yes ()
";

const GPUS: &str = "\
HOST_NAME gpu_id gpu_model gpu_driver gpu_factor numa_id
g1             0 A100      550.1      8.0        0
               1 A100      550.1      8.0        1
g2             0 A100      550.1      8.0        0
               1 A100      550.1      8.0        1
c1             - -         -          -          -
";

const QUEUES: &str = "
QUEUE: normal
  -- Mind the RUNLIMIT.  This is the default queue.

DEFAULT LIMITS:
 RUNLIMIT
 15.0 min

MAXIMUM LIMITS:
 CPULIMIT                 RUNLIMIT
 9000.0 min of c1         120.0 min of c1

USERS: all
HOSTS:  all ~big/
-------------------------------------------------------------------------------

QUEUE: gpu
  -- No description provided.

DEFAULT LIMITS:
 RUNLIMIT
 15.0 min

MAXIMUM LIMITS:
 MEMLIMIT
     4 G

HOSTS:  big/+2 master

QUEUE: urgent!
HOSTS:  all
";

const GROUPS: &str = "GROUP_NAME HOSTS GROUP_ADMIN\nbig g1 g2 gone ( - )\n";

const GPU_JOB: &str = "processes = 2\ngpus_per_process = 1\nqueue = 'gpu'";
const QUEUE_JOB: &str = "processes = 8\nthreads_per_process = 4\nqueue = 'gpu'";

/// Answers each command by how it begins, and notes it. Of several replies to one command, each is given once and the
/// last stays. Other commands are not installed.
#[derive(Default)]
struct Commands {
    replies: RefCell<Vec<(&'static str, String)>>,
    variables: Vec<(&'static str, &'static str)>,
    calls: RefCell<Vec<String>>,
}

impl Commands {
    fn on(self, start: &'static str, text: impl Into<String>) -> Self {
        self.replies.borrow_mut().push((start, text.into()));
        self
    }

    /// The commands that changed a job.
    fn signals(&self) -> Vec<String> {
        let mut calls = self.calls.borrow().clone();
        calls.retain(|call| !call.starts_with("bjobs"));
        calls
    }
}

impl World for Commands {
    fn run(&self, command: &CommandLine) -> Result<Reply, NoReply> {
        let line = command.words.join(" ");
        self.calls.borrow_mut().push(line.clone());
        let mut replies = self.replies.borrow_mut();
        let Some(position) = replies
            .iter()
            .position(|(start, _)| line.starts_with(start))
        else {
            return Err(NoReply::NotStarted(Diagnostic::error(line)));
        };
        let (start, text) = replies[position].clone();
        if replies[position + 1..]
            .iter()
            .any(|(later, _)| *later == start)
        {
            replies.remove(position);
        }
        Ok(reply(&text))
    }

    fn variable(&self, name: &str) -> Option<String> {
        let (_, value) = self.variables.iter().find(|(known, _)| *known == name)?;
        Some((*value).into())
    }

    fn variable_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn read(&self, _: &str) -> Result<String, Diagnostic> {
        Ok(String::new())
    }
}

fn lsf() -> &'static dyn Scheduler {
    named(SchedulerName::Lsf).unwrap()
}

fn on(start: &'static str, text: impl Into<String>) -> Commands {
    Commands::default().on(start, text)
}

fn captured(name: &str) -> String {
    let folder = std::env::var("CAPTURES").unwrap();
    std::fs::read_to_string(format!("{folder}/lsf/{name}")).unwrap()
}

fn ids(list: &str) -> Vec<String> {
    list.split_whitespace().map(String::from).collect()
}

/// The reply of `bjobs` for jobs that are given as `NUMBER/INDEX/STATE`.
fn jobs(list: &str) -> String {
    let mut records = Vec::new();
    for job in list.split_whitespace() {
        let fields: Vec<&str> = job.split('/').collect();
        records.push(
            serde_json::json!({"JOBID": fields[0], "JOBINDEX": fields[1], "STAT": fields[2]}),
        );
    }
    serde_json::json!({"COMMAND": "bjobs", "RECORDS": records}).to_string()
}

fn shown(observations: Vec<Observation>) -> Vec<String> {
    let mut lines = Vec::new();
    for seen in observations {
        let mut line = format!("{} {:?}", seen.id, seen.phase);
        line.extend(seen.exit_code.map(|code| format!(" code {code}")));
        line.extend(seen.signal.map(|signal| format!(" signal {signal}")));
        line.extend(seen.reason.map(|reason| format!(": {reason}")));
        lines.push(line);
    }
    lines
}

fn listed(list: &str, text: impl Into<String>) -> Result<Vec<String>, String> {
    let observations = lsf().listed(&ids(list), &on("bjobs", text));
    observations.map(shown).map_err(|error| error.message)
}

/// Adds `bhosts` and `lshosts`, which give their usual tables whatever else they are asked for.
fn discovered(world: Commands) -> Cluster {
    let world = world.on("bhosts", BHOSTS).on("lshosts", LSHOSTS);
    let mut cluster = lsf().discover(&world, &mut Diagnostics::default()).unwrap();
    assert_eq!(world.calls.borrow()[0], "bhosts -w -X");
    cluster.is_discovered = true;
    cluster
}

fn full_site() -> Cluster {
    discovered(
        on("lshosts -gpu", GPUS)
            .on("bqueues", QUEUES)
            .on("bmgroup", GROUPS),
    )
}

fn nodes(cluster: &Cluster) -> Vec<String> {
    let mut lines = Vec::new();
    for nodes in cluster.nodes() {
        let topology = &nodes.node_type.topology;
        let (cores, gpus) = (topology.core_count(), topology.gpu_count());
        lines.push(format!(
            "{} {cores} {gpus} {:?}",
            nodes.hosts.len(),
            nodes.queues
        ));
    }
    lines
}

/// Chooses a job's request as `submit` does, and passes it on.
fn with_request<T>(
    cluster: &Cluster,
    job: &str,
    then: impl Fn(RequestContext<'_>, &Request) -> T,
) -> T {
    let job = crate::job(job);
    let cluster = &cluster.assuming_gpus(gpus_to_assume(&job.geometry, cluster).unwrap_or(0));
    let preview = &crate::plan(&job, Site::idle(cluster)).unwrap();
    let context = RequestContext {
        job: &job,
        cluster,
        preview,
    };
    let chooser = Chooser {
        context,
        scheduler: lsf(),
        live: None,
    };
    let write = |needs: &[_]| lsf().request(context, needs);
    let mut request = chooser.choose(&Ways::of(context), &write).unwrap();
    lsf().leave_time_to_end(context, &mut request);
    then(context, &request)
}

/// The value of one option in a job's request.
fn option(cluster: &Cluster, job: &str, name: &str) -> Option<String> {
    with_request(cluster, job, |_, request| {
        let directive = request
            .directives
            .iter()
            .find(|directive| directive.option == name)?;
        Some(directive.value.as_ref()?.replace('"', ""))
    })
}

#[test]
fn gpus_queues_and_limits_are_discovered() {
    let cluster = full_site();
    assert_eq!(
        nodes(&cluster),
        [r#"3 32 0 ["normal"]"#, r#"2 48 2 ["gpu"]"#]
    );
    assert!(!cluster.has_unknown_gpus());
    assert_eq!(cluster.default_queue.as_deref(), Some("normal"));
    assert_eq!(
        Vec::from_iter(cluster.walltime_limits.clone()),
        [("normal".into(), Seconds(7200))]
    );
    assert_eq!(cluster.free_cores["c3"], 0);
    assert_eq!(
        option(&cluster, GPU_JOB, "-gpu").unwrap(),
        "num=2/host:j_exclusive=yes"
    );
    assert_eq!(option(&cluster, QUEUE_JOB, "-m"), None);
    assert_eq!(option(&cluster, "processes = 2", "-q"), None);

    let by_bhosts = discovered(on("bhosts -gpu", GPUS.replace("gpu_id", "GPU_ID")));
    assert_eq!(nodes(&by_bhosts), ["3 32 0 []", "2 48 2 []"]);
    let mut world = on("bqueues", QUEUES);
    world.variables.push(("LSB_DEFAULTQUEUE", "gpu normal"));
    assert_eq!(discovered(world).default_queue.unwrap(), "gpu,normal");
}

#[test]
fn a_table_of_other_things_is_not_taken_for_data() {
    let cluster = discovered(on("bqueues", BHOSTS).on("bmgroup", BHOSTS));
    assert_eq!(nodes(&cluster), ["3 32 0 []", "2 48 0 []"]);
    assert!(cluster.has_unknown_gpus() && cluster.default_queue.is_none());
    let condensed = BHOSTS.replace("c1        ok", "group     ok 4/0/0/0");
    for bhosts in [condensed.as_str(), LSHOSTS, ""] {
        let world = on("bhosts", bhosts).on("lshosts", LSHOSTS);
        let error = lsf()
            .discover(&world, &mut Diagnostics::default())
            .unwrap_err();
        assert!(error.message.contains("cannot be read"), "{error:?}");
    }
}

#[test]
fn no_host_is_ruled_out_while_the_hosts_of_a_queue_are_unknown() {
    let forwarding = format!("{QUEUES}\nQUEUE: far\nHOSTS:  none\nSEND_JOBS_TO:  in@other\n");
    for world in [
        on("bqueues", QUEUES),
        on("bqueues", QUEUES).on("bmgroup", "GROUP_NAME HOSTS\nbig big/"),
        on("bqueues", forwarding).on("bmgroup", GROUPS),
    ] {
        let cluster = discovered(world);
        assert!(cluster.queues().is_empty());
        assert_eq!(cluster.walltime_limits.len(), 1);
    }
}

#[test]
fn only_the_jobs_own_keys_name_hosts_where_it_is_unknown_which_suit_it() {
    let cluster = discovered(Commands::default());
    for job in [
        QUEUE_JOB,
        GPU_JOB,
        "processes = 2\ngpus_per_process = 1",
        "processes = 60\nfeatures = ['avx512']",
    ] {
        assert_eq!(option(&cluster, job, "-m"), None, "{job}");
    }
    let named = format!("{QUEUE_JOB}\nhosts = 'c1,g1.site'");
    assert_eq!(option(&cluster, &named, "-m").unwrap(), "c1 g1.site");
    let unmixed = "processes = 60\nqueue = 'gpu'\nmixed_nodes = 'forbid'";
    assert!(option(&cluster, unmixed, "-m").is_some());
}

#[test]
fn unknown_gpus_stay_so_in_a_file_and_the_fewest_are_asked_for() {
    let table = discovered(Commands::default()).to_table();
    let load = &mut |path: &str| Err(Diagnostic::error(path));
    let cluster = Cluster::read(&table, load, &mut Diagnostics::default()).unwrap();
    for (keys, gpus) in [
        ("", 1),
        ("processes_per_node = 2", 2),
        ("gpus_per_node = 3", 3),
    ] {
        let request = option(&cluster, &format!("{GPU_JOB}\n{keys}"), "-gpu").unwrap();
        assert_eq!(
            request,
            format!("num={gpus}/host:j_exclusive=yes"),
            "{keys}"
        );
    }
}

#[test]
fn the_time_to_end_passes_no_limit() {
    let cluster = full_site();
    for (job, limit) in [
        ("walltime = '1h'", "1:01"),
        ("walltime = '2h'", "2:00"),
        ("walltime = '1h'\nqueue = 'gpu'", "1:00"),
        ("walltime = '90s'\nqueue = 'gpu'", "0:03"),
    ] {
        assert_eq!(option(&cluster, job, "-W").unwrap(), limit, "{job}");
    }
}

#[test]
fn an_array_gets_its_offset_whatever_else_is_passed() {
    let array = Some(Array {
        offset: 0,
        tasks: 2,
        max_running: None,
    });
    for (native, array, passed) in [
        ("-N", None, Some("none")),
        ("-N", array, Some("JOBTILE_OFFSET")),
        ("-N -env A", None, None),
        ("-env none", array, Some("JOBTILE_OFFSET")),
        ("-env \"all, ~A\"", array, None),
        ("-env \"A, B=1\"", array, Some("A, B=1, JOBTILE_OFFSET")),
    ] {
        let job = format!("native.lsf.options = ['{native}']");
        let command = with_request(&full_site(), &job, |context, request| {
            let submission = Submission {
                view: None,
                script: "s",
                directory: "/",
                token: "t",
                after: &[],
                array,
                start: None,
                request,
                context,
            };
            lsf()
                .submit_command(&submission, &Commands::default())
                .unwrap()
        });
        let value = command
            .words
            .iter()
            .skip_while(|word| *word != "-env")
            .nth(1);
        assert_eq!(value.map(String::as_str), passed, "{native}");
    }
}

#[test]
fn an_id_is_found_among_notices_and_a_failure_is_sorted() {
    for (text, wanted) in [
        (
            "Memory is 4096\nJob <12> is submitted to default queue <normal>.",
            "12",
        ),
        ("Job <0> is submitted to queue <normal>.", "uncertain"),
        (
            "!Bad resource requirement syntax. Job not submitted.",
            "rejected",
        ),
        (
            "!LSF daemon (LIM) not responding ... still trying",
            "uncertain",
        ),
    ] {
        let got = match lsf().submitted_id(&reply(text)) {
            Ok(id) => id,
            Err(SubmitFailure::Rejected(_)) => "rejected".into(),
            Err(SubmitFailure::Unreachable(_)) => "unreachable".into(),
            Err(SubmitFailure::Uncertain(_)) => "uncertain".into(),
        };
        assert_eq!(got, wanted, "{text}");
    }
}

#[test]
fn fields_are_read_by_name() {
    let text = r#"A notice
        {"COMMAND":"bjobs","JOBS":4,"RECORDS":[
        {"STAT":"PEND","JOBID":"1","JOBINDEX":"0","PEND_REASON":"No slots: 2 hosts;
          No load: 1 host;"},
        {"JOBID":"2","JOBINDEX":"3","STAT":"EXIT","EXIT_CODE":"140","EXIT_REASON":"TERM_RUNLIMIT: x"},
        {"JOBID":"2","JOBINDEX":"4","STAT":"UNKWN","JOB_DESCRIPTION":"jobtile:t"},
        {"JOBID":"5","ERROR":"Job <5> is not found"}]}"#;
    let wanted = [
        "1 Queued: No slots: 2 hosts; No load: 1 host",
        "2[3] TimedOut code 140: TERM_RUNLIMIT: x",
        "2[4] Unknown: state UNKWN",
    ];
    assert_eq!(listed("1 2[3] 2[4] 5", text).unwrap(), wanted);
    assert_eq!(
        lsf().find("", "t", &on("bjobs", text)).unwrap().unwrap(),
        "2"
    );
    assert_eq!(
        lsf().find("", "t", &on("bjobs", "!No job found")).unwrap(),
        None
    );
}

#[test]
fn a_bad_reply_is_not_an_empty_queue() {
    for text in [
        "",
        "{}",
        "1|0|RUN",
        &jobs("1/0/RUN")[..30],
        &jobs("1/0/"),
        &jobs("/0/RUN"),
    ] {
        assert!(
            listed("1 2", text).unwrap_err().contains("cannot be read"),
            "{text}"
        );
    }
    let outage = r#"{"COMMAND":"bjobs","RECORDS":[{"JOBID":"1","ERROR":"LSF is down"}]}"#;
    for text in ["!", "!LSF is down. Please wait ...", outage] {
        assert!(listed("1", text).unwrap_err().contains("failed"), "{text}");
    }
    assert!(lsf().accounted(&ids("1"), &on("bhist", BHOSTS)).is_err());
}

#[test]
fn a_run_limit_is_read_in_both_forms() {
    for (limit, seconds) in [
        ("90.0", Some(5400)),
        ("90.0/c1", Some(5400)),
        ("25:00:00", Some(90_000)),
        ("", None),
        ("inf", None),
    ] {
        let text = format!(r#"{{"COMMAND":"bjobs","RECORDS":[{{"RUNTIMELIMIT":"{limit}"}}]}}"#);
        let mut world = on("bjobs -a -json -o jobid runtimelimit 7[2]", text);
        world.variables = vec![("LSB_JOBID", "7"), ("LSB_JOBINDEX", "2")];
        assert_eq!(
            lsf().time_limit("7", &world),
            seconds.map(Seconds),
            "{limit}"
        );
    }
}

#[test]
fn only_the_last_end_in_a_history_counts() {
    let text = format!(
        "Job <5>, User <old>\nMon 10:00:00: Exited with exit code 9.\n\
         Job <5>, User <u>\nMon 10:00:00: Done successfully. The CPU time used is 1 seconds;\n---\n\n\
         Job <6[2]>, Command <echo : Done successfully>\nMon 10:00:00: Exited with exit co\n{:21}de 3. The CPU time;\n\
         Mon 10:00:00: Completed <exit>;\n\n\
         Job <7>, User <u>\nMon 10:00:00: Exited with exit code 1.\nMon 10:00:01: Pending: Job has been requeued;\n\n\
         Job <8>, User <u>\nMon 10:00:00: Exited by signal 2. The CPU time;\nMon 10:00:00: Completed <exit>; TERM_OWNER: killed;",
        ""
    );
    let accounted = |text: &str| {
        shown(
            lsf()
                .accounted(&ids("5 6[2] 7 8"), &on("bhist", text))
                .unwrap(),
        )
    };
    assert_eq!(
        accounted(&text),
        [
            "5 Succeeded code 0",
            "6[2] Failed code 3",
            "8 Cancelled signal 2: TERM_OWNER: killed"
        ]
    );
    assert!(accounted("No matching job found\n").is_empty());
}

#[test]
fn only_what_has_not_ended_is_awaited() {
    let world = on(
        "bjobs",
        jobs("1/0/DONE 2/0/PEND 3/1/EXIT 3/2/RUN 4/1/DONE 4/2/DONE"),
    );
    let awaited = lsf().awaitable(&ids("1 2 3 3[1] 3[2] 4 5"), &world);
    assert_eq!(awaited.unwrap(), ["2", "3", "3[2]"]);
    assert!(
        lsf()
            .awaitable(&ids("1"), &on("bjobs", "!LSF is down"))
            .is_err()
    );
}

#[test]
fn one_command_cancels_and_only_ended_jobs_are_excused() {
    let gone = "!Job <1>: Job has already finished\nJob <2[1]>: No matching job found\n";
    let world = on("bkill", gone);
    lsf().cancel_each(&[], &world).unwrap();
    lsf().cancel_each(&ids("1 2[1] 3"), &world).unwrap();
    assert_eq!(world.signals(), ["bkill 1 2[1] 3"]);
    let denied = on("bkill", format!("{gone}Job <3>: User permission denied"));
    assert!(lsf().cancel_each(&ids("1 2[1] 3"), &denied).is_err());
}

#[test]
fn a_hold_leaves_no_running_job_suspended() {
    let signals = |control, id, before, after| {
        let world = on("bjobs", jobs(before))
            .on("bjobs", jobs(after))
            .on("bstop", "")
            .on("bresume", "");
        lsf().control(control, id, &world).unwrap();
        world.signals()
    };
    assert!(signals(Control::Hold, "1", "1/0/RUN", "").is_empty());
    assert!(signals(Control::Release, "1", "1/0/DONE", "").is_empty());
    let array = "1/1/RUN 1/2/PEND 1/3/PEND 1/4/USUSP";
    let held = "1/1/RUN 1/2/USUSP 1/3/PSUSP 1/4/USUSP";
    assert_eq!(
        signals(Control::Hold, "1", array, held),
        ["bstop 1[2] 1[3]", "bresume 1[2]"]
    );
    assert_eq!(signals(Control::Hold, "1[3]", array, held), ["bstop 1[3]"]);
    assert_eq!(
        signals(Control::Release, "1", held, ""),
        ["bresume 1[2] 1[3] 1[4]"]
    );
}

#[test]
#[ignore = "needs the public recordings"]
fn recorded_replies_are_read_as_they_were_recorded() {
    let world = on("bhosts", captured("bhosts-w.txt"))
        .on("lshosts", captured("lshosts-w.txt"))
        .on("bqueues", captured("bqueues.json"));
    let cluster = lsf().discover(&world, &mut Diagnostics::default()).unwrap();
    assert_eq!(nodes(&cluster), ["1 8 0 []"]);
    let id = lsf().submitted_id(&reply(&captured("bsub.txt")));
    assert_eq!(id.ok().unwrap(), "764254593");
    lsf()
        .cancel_each(&ids("764254593"), &on("bkill", captured("bkill.txt")))
        .unwrap();

    assert_eq!(
        listed("7", captured("bjobs-held.json")).unwrap(),
        ["7 Held: PSUSP"]
    );
    let done = captured("bjobs-done-wide.json");
    assert_eq!(listed("22005", &done).unwrap(), ["22005 Succeeded code 0"]);
    assert_eq!(
        lsf().time_limit("22005", &on("bjobs", done)),
        Some(Seconds(600))
    );
    assert_eq!(
        listed(
            "487641 487642 488155 491861 491864 491867",
            captured("bjobs-finished-list.json")
        )
        .unwrap(),
        [
            "487641 Failed",
            "487642 Failed",
            "488155 Failed",
            "491861 Succeeded code 0",
            "491864 Succeeded code 0",
            "491867 Succeeded code 0"
        ]
    );
    let unknown = format!("!{}", captured("bjobs-unknown-id.stderr.txt"));
    assert!(listed("864220165", unknown).unwrap().is_empty());

    // These are the replies to other options, as a site's wrapper that ignores `-json` would give them.
    for name in [
        "delimited",
        "table-multi-host",
        "wide",
        "wide-slots",
        "wide-script-as-name",
    ] {
        let error = listed("1", captured(&format!("bjobs-{name}.txt"))).unwrap_err();
        assert!(error.contains("cannot be read"), "{name}");
    }
}
