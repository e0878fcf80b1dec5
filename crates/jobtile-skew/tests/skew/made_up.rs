//! Writes the recordings of made-up programs, whose every time is known.

use fastrand::Rng;
use jobtile_skew::trace::{Loader, STATUS_BYTES, Trace, Window};

pub const MS: f64 = 1e6;
pub const SEND: u8 = 1;
pub const RECEIVE: u8 = 2;
pub const COLLECTIVE: u8 = 3;
pub const COMPLETED: u8 = 4;
pub const FINISHED: u8 = 11;
/// The tags of some collectives in format 1.
pub const BARRIER: i32 = 0;
const BCAST: i32 = 1;
const REDUCE: i32 = 11;
pub const ALLREDUCE: i32 = 13;
const CURRENT: usize = 240;

/// A record, of which most fields are usually 0.
#[derive(Clone, Copy, Default)]
pub struct Record {
    pub event: u8,
    pub is_nonblocking: bool,
    pub detail: u8,
    pub is_joined: bool,
    pub peer: i32,
    pub tag: i32,
    pub start: i64,
    pub end: i64,
    pub request: u64,
    pub bytes: u64,
}

impl Record {
    pub fn new(event: u8, peer: i32, tag: i32, start: i64, end: i64) -> Self {
        Self {
            event,
            detail: (event == FINISHED).into(),
            peer,
            tag,
            start,
            end,
            bytes: 8,
            ..Self::default()
        }
    }

    pub fn encoded(&self) -> Vec<u8> {
        let mut bytes = vec![
            self.event,
            self.is_nonblocking.into(),
            self.detail,
            self.is_joined.into(),
            0,
            0,
            0,
            0,
        ];
        bytes.extend([self.peer, self.tag].map(i32::to_le_bytes).concat());
        bytes.extend(
            [self.start, self.end, self.request as i64, self.bytes as i64]
                .map(i64::to_le_bytes)
                .concat(),
        );
        bytes
    }
}

/// All that one rank did. A last record that never ends is the call that it is in.
#[derive(Clone, Default)]
pub struct Log {
    pub host: String,
    pub component: String,
    pub records: Vec<Record>,
}

impl Log {
    /// The rank's file in format 1, as it was at a time.
    pub fn file(&self, rank: usize, ranks: usize, time: i64) -> Vec<u8> {
        let mut bytes = b"jobtile trace\n\0\0".to_vec();
        bytes.extend(
            [1, rank as u32, ranks as u32, 1]
                .map(u32::to_le_bytes)
                .concat(),
        );
        bytes.extend([0; 16]);
        bytes.extend(format!("{:\0<64}{:\0<176}", self.host, self.component).bytes());
        for record in self
            .records
            .iter()
            .take_while(|record| record.start <= time)
        {
            if record.end > time {
                let current = Record {
                    request: 0,
                    ..*record
                };
                bytes[CURRENT..CURRENT + 48].copy_from_slice(&current.encoded());
                break;
            }
            bytes.extend(record.encoded());
        }
        // The recorder makes room ahead of itself.
        bytes.extend([0; 96]);
        bytes
    }
}

/// A part of the trace of a run, which may have been killed at some time.
pub fn load_part(logs: &[Log], killed: Option<i64>, window: Window) -> Trace {
    let files: Vec<Vec<u8>> = logs
        .iter()
        .enumerate()
        .map(|(rank, log)| log.file(rank, logs.len(), killed.unwrap_or(i64::MAX)))
        .collect();
    load_files(&files, killed, window).unwrap()
}

pub fn load_files(files: &[Vec<u8>], killed: Option<i64>, window: Window) -> Option<Trace> {
    let mut loader = Loader::within(files.len(), window);
    for file in files {
        loader.survey(&file[..STATUS_BYTES.min(file.len())]);
    }
    for file in files {
        loader.add("file", file).ok()?;
    }
    loader.finish(killed).ok()
}

pub fn load(logs: &[Log], killed: Option<i64>) -> Trace {
    load_part(logs, killed, Window::default())
}

/// How the ranks meet after a part of their work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exchange {
    Allreduce,
    Broadcast,
    Reduce,
    /// With both neighbours in a ring.
    Ring,
    /// With the next rank only, in a ring.
    Shift,
    /// With the neighbours in an open grid of this width.
    Grid(usize),
}

/// A program that repeats some stages, each a share of a step's work and an exchange.
#[derive(Clone, Debug)]
pub struct Program {
    pub ranks: usize,
    pub ranks_per_host: usize,
    pub steps: usize,
    pub stages: Vec<(f64, Exchange)>,
    /// Each stretch of work is longer or shorter by up to this share.
    pub jitter: f64,
    pub latency: i64,
    pub seed: u64,
}

impl Program {
    pub fn new(ranks: usize, steps: usize, exchange: Exchange) -> Self {
        Self {
            ranks,
            ranks_per_host: ranks,
            steps,
            stages: vec![(1.0, exchange)],
            jitter: 0.01,
            latency: 3000,
            seed: 0,
        }
    }

    /// The ranks that a rank receives from, and those that it sends to.
    fn peers(&self, exchange: Exchange, rank: usize) -> (Vec<usize>, Vec<usize>) {
        let (before, next) = (
            (rank + self.ranks - 1) % self.ranks,
            (rank + 1) % self.ranks,
        );
        let neighbours = match exchange {
            Exchange::Shift => return (vec![before], vec![next]),
            Exchange::Grid(width) => {
                let sides = [
                    (!rank.is_multiple_of(width)).then(|| rank - 1),
                    (rank % width + 1 < width).then_some(rank + 1),
                ];
                let all = sides
                    .into_iter()
                    .chain([rank.checked_sub(width), Some(rank + width)]);
                all.flatten().filter(|peer| *peer < self.ranks).collect()
            }
            _ => vec![before, next],
        };
        (neighbours.clone(), neighbours)
    }

    /// Adds a rank's part in an exchange, given when each rank came to it, and returns when it leaves.
    fn exchange(
        &self,
        exchange: Exchange,
        rank: usize,
        came: &[i64],
        last: i64,
        records: &mut Vec<Record>,
    ) -> i64 {
        let start = came[rank];
        let collective = match exchange {
            Exchange::Allreduce => Some((ALLREDUCE, 0, -2, last)),
            Exchange::Broadcast => Some((BCAST, 2, 0, came[0].max(start))),
            Exchange::Reduce => Some((REDUCE, 3, 0, if rank == 0 { last } else { start })),
            _ => None,
        };
        if let Some((tag, detail, root, ready)) = collective {
            records.push(Record {
                detail,
                ..Record::new(COLLECTIVE, root, tag, start, ready + self.latency)
            });
            return ready + self.latency;
        }
        let (sources, targets) = self.peers(exchange, rank);
        let end = sources.iter().map(|peer| came[*peer]).fold(start, i64::max) + self.latency;
        let posts = Vec::from_iter(
            sources
                .iter()
                .map(|peer| (RECEIVE, *peer))
                .chain(targets.iter().map(|peer| (SEND, *peer))),
        );
        for (position, (event, peer)) in (0..).zip(&posts) {
            let record = Record::new(
                *event,
                *peer as i32,
                0,
                start + 100 * position,
                start + 100 * position + 90,
            );
            records.push(Record {
                is_nonblocking: true,
                request: position as u64 + 1,
                ..record
            });
        }
        for (position, (_, peer)) in (0..).zip(&posts) {
            let record = Record::new(
                COMPLETED,
                *peer as i32,
                0,
                start + 100 * posts.len() as i64,
                end,
            );
            records.push(Record {
                is_joined: position > 0,
                request: position + 1,
                ..record
            });
        }
        end
    }

    /// Runs the program with the milliseconds of work that each rank has in each step. Returns the logs and the end.
    pub fn run(&self, work: impl Fn(usize, usize) -> f64) -> (Vec<Log>, i64) {
        let mut dice = Rng::with_seed(self.seed);
        let log = |rank: usize| Log {
            host: format!("c{:02}", rank / self.ranks_per_host),
            component: "app".into(),
            records: Vec::new(),
        };
        let mut logs: Vec<Log> = (0..self.ranks).map(log).collect();
        let mut times = vec![0; self.ranks];
        for step in 0..self.steps {
            for (share, exchange) in &self.stages {
                let mut length = |rank| {
                    (MS * share * work(rank, step) * (1.0 + self.jitter * (2.0 * dice.f64() - 1.0)))
                        as i64
                };
                let came: Vec<i64> = (0..self.ranks)
                    .map(|rank| times[rank] + length(rank))
                    .collect();
                let last = *came.iter().max().unwrap();
                for (rank, log) in logs.iter_mut().enumerate() {
                    times[rank] = self.exchange(*exchange, rank, &came, last, &mut log.records);
                }
            }
        }
        let end = times.iter().max().unwrap() + self.latency;
        for (log, time) in logs.iter_mut().zip(times) {
            log.records
                .push(Record::new(FINISHED, -2, 0, time + 100, end));
        }
        (logs, end)
    }
}
