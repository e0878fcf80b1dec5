//! The back ends of OpenPBS, Torque and Flux against the replies of their real daemons.
//!
//! Each test runs unchanged against the daemon, to record a bundle, and against that bundle. So a change to a command or
//! a directive fails here until the daemon has taken it.

mod site;
mod tape;

use jobtile_core::cluster::SchedulerName::{self, Flux, Pbs, Torque};
use jobtile_core::cluster::Version;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::Launcher;
use jobtile_core::place;
use jobtile_core::units::Seconds;
use jobtile_schedulers::command::World;
use jobtile_schedulers::directives::header::Header;
use jobtile_schedulers::launchers::{LaunchCommand, LauncherVersion, driver};
use jobtile_schedulers::submission::{Array, Control, Phase, SubmitFailure};
use jobtile_schedulers::traits::Unchanged;

use self::site::{Sending, Site};
use self::tape::Tape;

const SLEEP: &str = "exec sleep 200";

fn on(name: SchedulerName, bundle: &str, test: fn(&Site<'_>)) {
    let tape = Tape::new(name.key(), bundle);
    test(&Site::discover(&tape, name));
    tape.finish();
}

fn on_each(bundle: &str, test: fn(&Site<'_>)) {
    std::thread::scope(|scope| {
        for name in [Pbs, Torque, Flux] {
            scope.spawn(move || on(name, bundle, test));
        }
    });
}

fn after(ids: &[String]) -> Sending<'_> {
    Sending {
        after: ids,
        array: None,
    }
}

fn array(tasks: u32, max_running: Option<u32>) -> Sending<'static> {
    let array = Array {
        offset: 4,
        tasks,
        max_running,
    };
    Sending {
        after: &[],
        array: Some(array),
    }
}

#[test]
fn the_cluster_is_described_and_each_kind_of_request_starts() {
    on_each("requests", |site| {
        let mut sizes = Vec::new();
        for (node_type, hosts) in site.cluster.node_types() {
            sizes.push((hosts.len(), node_type.topology.core_count()));
        }
        assert_eq!(sizes, [(2, 4), (2, 8), (2, 12), (2, 16)]);
        let reply = site.world.ask(site.scheduler.version_command()).unwrap();
        let version = Version::find(&(reply.stdout + &reply.stderr))
            .unwrap()
            .to_string();
        assert!(
            ["23.06.06", "6.1.3", "0.88.0"].contains(&version.as_str()),
            "{version}"
        );
        assert_eq!(
            site.scheduler
                .identity(&site.world)
                .unwrap()
                .unwrap()
                .server,
            "head"
        );

        let mut jobs = vec![
            ("five-by-eight", "processes = 5\nthreads_per_process = 8"),
            (
                "more-ranks-than-hosts",
                "processes = 19\nthreads_per_process = 4",
            ),
            (
                "shares",
                "processes = 10\nprocesses_per_node = 5\nrequeue = false",
            ),
            (
                "whole-nodes",
                "processes = 2\nprocesses_per_socket = 1\nhosts = 'n8a,n8b'\nexclusive = true",
            ),
        ];
        if site.scheduler.name() != Flux {
            jobs.push((
                "memory-of-cores",
                "processes = 2\nmemory_per_process = '1G'\naccount = 'ocean'",
            ));
            jobs.push((
                "memory-of-threads",
                "threads_per_process = 4\nmemory_per_process = '1G'",
            ));
        }
        for (name, keys) in jobs {
            let id = site.send(name, keys, SLEEP, Sending::default());
            site.wait_for(&id, Phase::Running);
            site.control(Control::Cancel, &id);
            site.wait_for_end(&id);
        }
        let refused = site.try_send("refused", "queue = 'none'", SLEEP, Sending::default());
        assert!(matches!(refused, Err(SubmitFailure::Rejected(_))));
    });
}

#[test]
fn a_job_knows_its_hosts_and_reaches_them() {
    on_each("allocation", |site| {
        let keys = "processes = 4\nthreads_per_process = 3\nprocesses_per_node = 2";
        let (id, inside) = site.enter("hybrid", keys);
        let mut allocation = site.scheduler.allocation(&inside).unwrap().unwrap();
        site.scheduler.count_cpus(&mut allocation, &inside).unwrap();
        let slots: Vec<u32> = allocation.hosts.iter().map(|host| host.slots).collect();
        assert_eq!((&allocation.native_id, slots), (&id, vec![6, 6]));
        assert_eq!(site.scheduler.time_limit(&id, &inside), Some(Seconds(360)));
        let account = site.scheduler.account(&id, &inside).unwrap().unwrap();
        assert_eq!(
            (account.user.as_deref(), account.time_limit),
            (Some("tester"), Some(Seconds(360)))
        );
        assert!(
            account.submitted.is_some() && account.started.is_some() && account.hosts.is_some()
        );

        let second = &allocation.hosts[1].host;
        let output = format!("{}/host", site.directory);
        if let Some(shell) = site.scheduler.remote_shell(second, &inside) {
            let command = shell.args(["/bin/sh", "-c", "hostname >\"$0\"", &output]);
            inside.run(&command).unwrap().success().unwrap();
            assert_eq!(inside.read(&output).unwrap().trim(), second);
        } else {
            let hosts = [&allocation.hosts[0].host, second];
            let job = crate::job(&format!(
                "{keys}\nhosts = '{},{}'\nmixed_nodes = 'allow'",
                hosts[0], hosts[1]
            ));
            let plan = crate::plan(&job, place::Site::idle(&site.cluster)).unwrap();
            let launch = LaunchCommand {
                version: LauncherVersion::of(Launcher::Flux),
                program: "flux",
                plan: &plan,
                host_file: &output,
                is_local: false,
                this_host: hosts[0],
                remote_shell: None,
                is_one_block: false,
                extra: &[],
                shim: &["sh", "-c", "echo $FLUX_TASK_RANK $(hostname)"].map(String::from),
            };
            let host_lines = driver(Launcher::Flux).host_lines(&launch);
            site.write("host", &host_lines);
            let reply = inside
                .run(&driver(Launcher::Flux).command(&launch).unwrap())
                .unwrap();
            for (rank, host) in host_lines.lines().enumerate() {
                assert!(
                    reply.stdout.contains(&format!("{rank} {host}\n")),
                    "{reply:?}"
                );
            }
        }
        site.control(Control::Cancel, &id);
        site.wait_for_end(&id);
    });
}

#[test]
fn a_job_is_found_held_and_cancelled_and_its_dependant_goes_on() {
    on_each("life", |site| {
        let first = [site.send("first", "", SLEEP, Sending::default())];
        let find = |token| site.scheduler.find("first", token, &site.world).unwrap();
        assert_eq!(
            (find("first").as_ref(), find("other")),
            (Some(&first[0]), None)
        );

        let second = [site.send("second", "", SLEEP, after(&first))];
        assert!(!site.scheduler.was_dropped(&second[0], &site.world));
        let waiting = site.wait_for(&second[0], Phase::Queued);
        assert_eq!(waiting.reason.unwrap(), "waits for other jobs");
        site.control(Control::Hold, &second[0]);
        site.wait_for(&second[0], Phase::Held);
        site.control(Control::Release, &second[0]);
        site.wait_for(&second[0], Phase::Queued);

        let third = site.send("third", "", SLEEP, after(&second));
        site.control(Control::Cancel, &second[0]);
        site.wait_for(&third, Phase::Running);
        site.control(Control::Hold, &third);
        site.scheduler
            .cancel_each(&[third.clone(), first[0].clone()], &site.world)
            .unwrap();
        site.wait_for_end(&third);
        site.wait_for_end(&first[0]);

        assert_eq!(
            site.scheduler.awaitable(&first, &site.world).unwrap(),
            [""; 0]
        );
        for control in [Control::Hold, Control::Release, Control::Cancel] {
            site.control(control, &first[0]);
            site.control(control, "999999");
        }
    });
}

#[test]
fn the_tasks_of_an_array_have_states_of_their_own() {
    on_each("arrays", |site| {
        // Only two hosts hold such a task, so under Flux too some wait.
        let keys = "threads_per_process = 16\nsweep.n = [1, 2, 3]";
        let id = site.send("three", keys, SLEEP, array(3, Some(2)));
        assert_eq!(
            site.scheduler
                .find("three", "three", &site.world)
                .unwrap()
                .as_ref(),
            Some(&id)
        );
        let [first, second, third] = [1, 2, 3].map(|task| site.scheduler.task_id(&id, task));
        site.wait_for(&first, Phase::Running);
        site.wait_for(&second, Phase::Running);
        site.wait_for(&third, Phase::Queued);
        site.control(Control::Hold, &id);
        site.wait_for(&third, Phase::Held);
        site.control(Control::Release, &id);
        site.wait_for(&third, Phase::Queued);

        let last = site.send(
            "last",
            "sweep.n = [1]",
            SLEEP,
            Sending {
                after: &[id.clone(), first.clone()],
                ..array(1, None)
            },
        );
        let last_task = site.scheduler.task_id(&last, 1);
        site.wait_for(&last_task, Phase::Queued);
        site.scheduler
            .cancel_each(std::slice::from_ref(&third), &site.world)
            .unwrap();
        site.wait_for_end(&third);
        site.control(Control::Cancel, &id);
        site.wait_for(&last_task, Phase::Running);
        site.control(Control::Cancel, &last);
        site.wait_for_end(&last_task);
        site.control(Control::Cancel, &id);
    });
}

#[test]
fn a_script_that_is_sent_unchanged_has_its_end_where_there_is_a_history() {
    on_each("history", |site| {
        let reader = site.scheduler.script_reader();
        let header = Header::default();
        assert_eq!(
            reader.forgets_ends(&header, &site.world),
            reader.name() != Flux
        );
        if reader.name() == Pbs {
            site.tape
                .prepare(true, "qmgr -c 'set server job_history_enable = true'");
            assert!(!reader.forgets_ends(&header, &site.world));
        }
        let directives = match reader.name() {
            Flux => "# flux: -n1 --output=/dev/null",
            _ => "#PBS -j oe -o /dev/null",
        };
        let text = format!("#!/bin/sh\n{directives}\nexit 3\n");
        let command = reader.send_unchanged(&Unchanged {
            path: &site.write("own.sh", &text),
            text: &text,
            token: "own",
            header: &header,
            cluster: &site.cluster,
            shell_wrapper: (reader.name() == Torque).then_some("/bin/sh"),
            world: &site.world,
        });
        let id = reader
            .submitted_id(&site.world.run(&command).unwrap())
            .ok()
            .unwrap();
        site.wait_for_end(&id);
        let mut ends = reader
            .listed(std::slice::from_ref(&id), &site.world)
            .unwrap();
        ends.extend(reader.accounted(&[id], &site.world).unwrap());
        assert!(!ends.is_empty());
        for end in ends {
            assert_eq!((end.phase, end.exit_code), (Phase::Failed, Some(3)));
        }
        if reader.name() == Pbs {
            site.tape
                .prepare(true, "qmgr -c 'unset server job_history_enable'");
        }
    });
}

#[test]
fn a_job_of_pbs_whose_dependency_was_deleted_or_forgotten_is_noticed() {
    on(Pbs, "deleted", |site| {
        let first = [site.send(
            "first",
            "native.pbs.options = ['-h']",
            SLEEP,
            Sending::default(),
        )];
        let second = site.send("second", "", SLEEP, after(&first));
        site.world.ask(&["qdel", &first[0]]).unwrap();
        site.wait_for(&second, Phase::Stuck);
        assert!(site.scheduler.free_from_deleted_jobs(&second, &site.world));
        site.wait_for(&second, Phase::Running);
        site.control(Control::Cancel, &second);
        site.wait_for_end(&second);

        let option = format!("native.pbs.options = ['-W depend=afterany:{}']", first[0]);
        let dropped = site.send("dropped", &option, SLEEP, Sending::default());
        assert!(site.scheduler.was_dropped(&dropped, &site.world));
    });
}

/// Checks a site whose queue `big` has the two largest hosts and a limit of an hour, and whose default has the rest.
fn has_two_queues(site: &Site<'_>) {
    let in_big = site
        .cluster
        .nodes()
        .iter()
        .filter(|nodes| nodes.serves("big"));
    let hosts: HostList = in_big.flat_map(|nodes| nodes.hosts.iter()).collect();
    assert_eq!(hosts.to_string(), "n16a,n16b");
    assert_eq!(site.cluster.walltime_limits["big"], Seconds(3600));
    let default_queue = site.cluster.default_queue.as_deref().unwrap();
    assert!(!site.cluster.nodes_of("n16a").unwrap().serves(default_queue));
    // Such a job names its hosts, which must be those of its queue.
    let keys = "processes = 2\nprocesses_per_node = 1\nmixed_nodes = 'forbid'";
    for (name, queue) in [("default", ""), ("big", "queue = 'big'")] {
        let id = site.send(name, &format!("{keys}\n{queue}"), SLEEP, Sending::default());
        site.wait_for(&id, Phase::Running);
        site.control(Control::Cancel, &id);
        site.wait_for_end(&id);
    }
}

#[test]
fn nodes_that_are_bound_to_a_queue_of_pbs_serve_only_that() {
    let tape = Tape::new("pbs", "queues");
    tape.prepare(
        true,
        "qmgr -c 'create queue big queue_type = e, enabled = true, started = true, resources_max.walltime = 1:00:00'
         qmgr -c 'set node n16a,n16b queue = big'",
    );
    has_two_queues(&Site::discover(&tape, Pbs));
    tape.prepare(
        true,
        "qmgr -c 'unset node n16a,n16b queue'; qmgr -c 'delete queue big'",
    );
    tape.finish();
}

#[test]
fn each_queue_of_flux_has_the_nodes_with_its_properties() {
    let tape = Tape::new("flux", "queues");
    tape.prepare(
        false,
        "{ cat \"$(flux getattr config.path)\"/*.toml; echo '
         [queues.small]
         requires = [\"^wide\"]
         [queues.big]
         requires = [\"wide\"]
         policy.limits.duration = \"1h\"
         [policy.jobspec.defaults.system]
         queue = \"small\"'; } | flux config load
         flux queue start --all",
    );
    has_two_queues(&Site::discover(&tape, Flux));
    tape.prepare(false, "flux config reload; flux queue start --all");
    tape.finish();
}
