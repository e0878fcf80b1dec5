//! Users' PBS and Torque scripts.

use super::import_resources::read_tasks;
use super::{Pbs, TOKEN_VARIABLE};
use crate::batch::dialect::qsub_logs;
use crate::batch::prelude::*;

const PRO: Table = Table {
    style: Style::Getopt,
    options: "a= A= c= C= e= f G h I j= J= k= l= m= M= N= o= p= P= q= r= R= S= u= v= V W= X z",
};
const TORQUE: Table = Table {
    style: Style::Getopt,
    options: "a= A= b= c= C= d= D= e= f F= h i= I j= k= K= l= L= m= M= n N= o= p= P= q= r= S= t= T= u= v= V w= W= x X z",
};

impl Pbs {
    fn log_path(self, reader: &mut Reader<'_>, given: &Given) -> Option<At<Phrase>> {
        let torque = [
            ("$PBS_JOBID", Fact::JobId),
            ("${PBS_JOBID}", Fact::JobId),
            ("$PBS_JOBNAME", Fact::JobName),
            ("${PBS_JOBNAME}", Fact::JobName),
            ("$PBS_ARRAYID", Fact::ArrayIndex),
            ("${PBS_ARRAYID}", Fact::ArrayIndex),
            ("$HOME", Fact::Home),
            ("${HOME}", Fact::Home),
            ("$USER", Fact::User),
            ("${USER}", Fact::User),
        ];
        let facts: &[(&str, Fact)] = self.pick(&[("^array_index^", Fact::ArrayIndex)], &torque);
        let patterns: Vec<_> = facts
            .iter()
            .map(|(pattern, fact)| (*pattern, Piece::Fact(*fact)))
            .collect();
        reader.path(
            &given.with_value(given.text().trim_start_matches("localhost:")),
            &patterns,
        )
    }

    fn read_option(self, reader: &mut Reader<'_>, given: &Given) {
        match given.name.as_str() {
            "N" if self == Self::Pro && !given.text().contains('$') => {
                let legal = |name: &str| {
                    name.chars()
                        .all(|c| c.is_ascii_alphanumeric() || "-_+.".contains(c))
                        .then_some(())
                };
                reader.header.name = reader
                    .value(given, legal, "only letters, digits and - _ + .")
                    .and_then(|_| reader.text(given));
            }
            "N" => reader.header.name = reader.text(given),
            "q" => reader.header.queue = reader.word(given),
            "A" => reader.header.account = reader.word(given),
            "o" => reader.header.stdout = self.log_path(reader, given),
            "e" => reader.header.stderr = self.log_path(reader, given),
            "j" => {
                let read = |text: &str| ["oe", "eo", "n"].contains(&text).then_some(text != "n");
                reader.header.joins_output =
                    value(&reader.value(given, read, "oe, eo or n")) == Some(true);
            }
            "d" | "w" => {
                (reader.header.directory, reader.header.starts_at_home) =
                    (reader.path(given, &[]), false)
            }
            "r" => reader.header.requeue = reader.flag(given),
            "n" => reader.header.exclusive = Some(given.span.clone()),
            "S" => reader.header.shell = Some(given.text().into()),
            "v" => reader.environment(given),
            "V" => reader.header.passes_environment = true,
            "J" => {
                let read = |text: &str| {
                    values::array(text).filter(
                        |array| matches!(array.ranges[..], [(first, last, _)] if first < last),
                    )
                };
                reader.header.array = reader.value(
                    given,
                    read,
                    "one range of several indices, as in 1-100 or 0-30:3",
                );
            }
            "t" => {
                reader.header.array = reader.value(
                    given,
                    |text| values::array(text).filter(|_| !text.contains(':')),
                    "indices as in 1-100 or 1,5,20-40%3",
                )
            }
            "m" => {
                reader.header.mail.set_events(given.text());
                reader.keep_as(given, Topic::Mail);
            }
            "M" => reader.mail_address(given),
            "W" if given.text().starts_with("depend=") => reader.keep_as(given, Topic::Dependency),
            _ => reader.keep(given),
        }
    }
}

impl Dialect for Pbs {
    fn syntax(&self) -> Syntax {
        Syntax {
            prefix: |line| {
                line.trim_start()
                    .starts_with("#PBS")
                    .then(|| line.len() - line.trim_start().len() + 4)
            },
            tag: "PBS",
            late: Late::Ignored,
            comment: self.pick(Comment::Refused, Comment::Word),
            continues: true,
            needs_interpreter: false,
            refuses_crlf: true,
        }
    }

    fn read(&self, directives: &[Directive], reader: &mut Reader<'_>) {
        reader.header.starts_at_home = true;
        let mut resources = Vec::new();
        for directive in directives {
            for given in reader.options(directive, self.pick(PRO, TORQUE)) {
                match given.name.as_str() {
                    "l" => resources.extend(
                        values::split_outside_quotes(given.text(), ',')
                            .into_iter()
                            .filter(|item| !item.is_empty())
                            .map(|item| given.item(item.trim())),
                    ),
                    "L" => read_tasks(reader, &given),
                    "v" | "W" => self.read_option(reader, &given),
                    _ => {
                        reader.once(&given);
                        self.read_option(reader, &given);
                    }
                }
            }
        }
        resources.iter().for_each(|given| reader.once(given));
        self.read_resources(reader, resources);
    }

    fn variables(&self) -> &'static [(&'static str, Fact)] {
        macro_rules! with_shared {
            ($($own:expr),*) => {&[
                ("PBS_JOBID", Fact::JobId), ("PBS_JOBNAME", Fact::JobName), ("PBS_QUEUE", Fact::Queue), ("PBS_O_QUEUE", Fact::Queue),
                ("PBS_O_WORKDIR", Fact::SubmitFolder), ("PBS_O_HOST", Fact::SubmitHost), ("PBS_O_HOME", Fact::Home),
                ("PBS_NODEFILE", Fact::HostLines), $($own),*
            ]};
        }
        match self {
            Self::Pro => with_shared![
                ("PBS_ARRAY_INDEX", Fact::ArrayIndex),
                ("PBS_ARRAY_ID", Fact::ArrayId),
                ("NCPUS", Fact::CpusASlot)
            ],
            Self::Torque => with_shared![
                ("PBS_ARRAYID", Fact::ArrayIndex),
                ("PBS_NP", Fact::Slots),
                ("PBS_NUM_NODES", Fact::Nodes),
                ("PBS_NUM_PPN", Fact::SlotsANode)
            ],
        }
    }

    fn variable_prefixes(&self) -> &'static [&'static str] {
        &["PBS_"]
    }

    fn exported_threads(&self, header: &Header) -> Option<At<u64>> {
        // Left out, `ompthreads` is the chunk's CPUs. Where ranks share those, that is rarely meant, and is linted.
        let of = |part: &Part| {
            part.threads.clone().or(part
                .cpus_a_piece
                .clone()
                .filter(|_| part.slots_a_piece() == 1))
        };
        let first = of(header
            .parts
            .first()
            .filter(|_| *self == Self::Pro && !header.counts_cores)?)?;
        header
            .parts
            .iter()
            .all(|part| value(&of(part)) == Some(first.value))
            .then_some(first)
    }

    fn shell_for(&self, fact: Fact) -> Option<&'static str> {
        (fact == Fact::ArrayId).then_some("${PBS_JOBID%%[[.]*}")
    }

    fn commands(&self) -> &'static str {
        "qsub qstat qdel qalter pbsdsh pbsnodes pbs_tmrsh"
    }

    fn hosts_of_slots(&self, _: u64) -> Option<String> {
        Some("cat \"$PBS_NODEFILE\"".into())
    }

    fn in_log_name(&self, fact: Fact) -> Option<&'static str> {
        match (self, fact) {
            (Self::Pro, Fact::ArrayIndex) => Some("^array_index^"),
            (Self::Torque, Fact::JobId) => Some("${PBS_JOBID}"),
            _ => None,
        }
    }

    fn usual_logs(&self, header: &Header) -> [Option<Phrase>; 2] {
        qsub_logs(header, self.pick(".", "-"))
    }

    fn array_directives(&self, array: &Array, _: &str) -> Option<Vec<String>> {
        let fits = self.pick(
            matches!(array.ranges[..], [(first, last, _)] if first < last),
            array.ranges.iter().all(|(.., step)| *step == 1),
        );
        fits.then(|| {
            vec![format!(
                "{} {}{}",
                self.pick("-J", "-t"),
                array.list(),
                array.throttle()
            )]
        })
    }

    fn mail_directives(&self, mail: &Mail) -> Vec<String> {
        mail.qsub_directives()
    }

    /// The token reaches the job only with `-V`, since a `-v` here would replace the script's own.
    fn send_unchanged(&self, script: &Unchanged<'_>) -> CommandLine {
        CommandLine::new(["qsub", script.path]).env(TOKEN_VARIABLE, script.token)
    }
}
