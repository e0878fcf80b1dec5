//! Sends jobs through a back end, as the store does.

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::Diagnostics;
use jobtile_core::place;
use jobtile_core::request::needs;
use jobtile_schedulers::backends;
use jobtile_schedulers::command::{CommandLine, World};
use jobtile_schedulers::request::RequestContext;
use jobtile_schedulers::script::submission_script;
use jobtile_schedulers::submission::{
    Array, Control, Observation, Phase, Submission, SubmitFailure,
};
use jobtile_schedulers::traits::Scheduler;

use super::tape::{Place, Tape};

/// Runs in a job, and carries out the commands that [`CLIENT`] leaves for it.
const AGENT: &str = r#"cd "$0"; while :; do
    if [ -e request ]; then mv request taken; sh taken >out 2>err; echo $? >code.new; mv code.new code; fi; sleep 0.1
done"#;
const CLIENT: &str = r#"#!/bin/bash
cd "$(dirname "$0")"; rm -f code; echo "PATH=${PATH@Q} ${*@Q}" >request.new; mv request.new request
until [ -e code ]; do sleep 0.1; done; cat out; cat err >&2; exit "$(cat code)""#;

pub struct Site<'a> {
    pub tape: &'a Tape,
    pub world: Place<'a>,
    pub scheduler: &'static dyn Scheduler,
    pub cluster: Cluster,
    pub directory: String,
}

/// How a job is sent, apart from its keys.
#[derive(Default)]
pub struct Sending<'a> {
    pub after: &'a [String],
    pub array: Option<Array>,
}

impl<'a> Site<'a> {
    pub fn discover(tape: &'a Tape, name: SchedulerName) -> Self {
        let directory = format!("/tmp/replays-{}", name.key());
        tape.prepare(
            true,
            &format!("rm -rf {directory}; mkdir -m 777 {directory}"),
        );
        let world = Place {
            tape,
            prefix: Vec::new(),
        };
        let scheduler = backends::named(name).unwrap();
        let mut cluster = scheduler
            .discover(&world, &mut Diagnostics::default())
            .unwrap();
        cluster.is_discovered = true;
        Self {
            tape,
            world,
            scheduler,
            cluster,
            directory,
        }
    }

    pub fn write(&self, name: &str, text: &str) -> String {
        let path = format!("{}/{name}", self.directory);
        let command = CommandLine {
            input: text.into(),
            ..CommandLine::new(["sh", "-c", "cat >\"$0\" && chmod +x \"$0\"", &path])
        };
        self.world.run(&command).unwrap().success().unwrap();
        path
    }

    /// Sends a job that is named `name`, has that as its token too, and runs the shell's `code`.
    pub fn try_send(
        &self,
        name: &str,
        keys: &str,
        code: &str,
        sending: Sending<'_>,
    ) -> Result<String, SubmitFailure> {
        let job = crate::job(&format!("name = '{name}'\nwalltime = '5m'\n{keys}"));
        let Some(preview) = crate::plan(&job, place::Site::idle(&self.cluster)) else {
            panic!("{name} does not fit {:?}", self.cluster);
        };
        let context = RequestContext {
            job: &job,
            cluster: &self.cluster,
            preview: &preview,
        };
        let needs = needs(&job.geometry, &self.cluster, &preview);
        let mut request = self.scheduler.request(context, &needs).unwrap();
        self.scheduler.leave_time_to_end(context, &mut request);
        let program = CommandLine::new(["sh", "-c", code, &self.directory]);
        let script = submission_script(context, self.scheduler, &request, &program);
        let submission = Submission {
            view: None,
            script: &self.write(&format!("{name}.sh"), &script),
            directory: &self.directory,
            token: name,
            after: &self
                .scheduler
                .awaitable(sending.after, &self.world)
                .unwrap(),
            array: sending.array,
            start: None,
            request: &request,
            context,
        };
        let command = self
            .scheduler
            .submit_command(&submission, &self.world)
            .unwrap();
        self.scheduler
            .submitted_id(&self.world.run(&command).unwrap())
    }

    #[track_caller]
    pub fn send(&self, name: &str, keys: &str, code: &str, sending: Sending<'_>) -> String {
        match self.try_send(name, keys, code, sending) {
            Ok(id) => id,
            Err(
                SubmitFailure::Rejected(error)
                | SubmitFailure::Unreachable(error)
                | SubmitFailure::Uncertain(error),
            ) => {
                panic!("{error:?}")
            }
        }
    }

    /// Starts a job, and returns its id with the world inside it.
    pub fn enter(&self, name: &str, keys: &str) -> (String, Place<'a>) {
        let client = self.write("in-job", CLIENT);
        let id = self.send(name, keys, AGENT, Sending::default());
        self.wait_for(&id, Phase::Running);
        let inside = Place {
            tape: self.tape,
            prefix: vec![client],
        };
        (id, inside)
    }

    pub fn observe(&self, id: &str) -> Option<Observation> {
        self.scheduler
            .listed(&[id.into()], &self.world)
            .unwrap()
            .pop()
    }

    #[track_caller]
    pub fn wait_for(&self, id: &str, phase: Phase) -> Observation {
        let what = format!("{id} is {phase:?}");
        self.tape.until(&what, || {
            self.observe(id).filter(|seen| seen.phase == phase)
        })
    }

    /// Waits until the scheduler lists a job as ended, or no more.
    #[track_caller]
    pub fn wait_for_end(&self, id: &str) {
        let has_ended = || self.observe(id).is_none_or(|seen| seen.phase.has_ended());
        self.tape
            .until(&format!("{id} has ended"), || has_ended().then_some(()));
    }

    #[track_caller]
    pub fn control(&self, control: Control, id: &str) {
        self.scheduler.control(control, id, &self.world).unwrap();
    }
}
