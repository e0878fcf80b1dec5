//! What was found in a run, before it is put into words.

use std::ops::Range;

/// A cause must be worth this share of the run to be named.
pub const MATERIAL: f64 = 0.05;

/// Ranks do not have their cores to themselves if they are queued for a CPU for this share of their time.
pub const CROWDED: f64 = 0.15;

/// A part of a run, by the columns of a table of work.
pub type Columns = Range<usize>;

/// The shape of a cause. Ratios are to the other ranks' work, and times are nanoseconds.
#[derive(Clone, Debug)]
pub enum Shape {
    /// Some ranks work longer than most.
    Slow {
        ratio: f64,
        /// The number of columns in which they do, unless that is nearly all.
        late_columns: Option<usize>,
        /// The part of the run in which they do, unless that is all of it.
        part: Option<Columns>,
        /// Whether they have so much of the work that the cure is to share it, and not to do it faster.
        is_shared: bool,
        /// The ranks that have much less work than most.
        idle: Vec<u32>,
    },
    /// A few ranks have much less work than most.
    Idle { ratio: f64 },
    /// Some ranks are late in these columns only, by `delay` in all.
    OneOff { columns: Vec<usize>, delay: f64 },
    /// Some ranks are late in these evenly spaced columns, by `delay` each time.
    Periodic {
        columns: Vec<usize>,
        period: usize,
        delay: f64,
    },
    /// Each of these groups of ranks is slow in its own part of the run.
    Phases(Vec<(Vec<u32>, Columns)>),
    /// Another rank is late in each step.
    Turns,
    /// The ranks work one after another, so many at a time.
    Serialised { at_a_time: f64 },
    /// Calls take long after all that they need is there.
    Communication { site: u32 },
    /// The same, but far longer than any network needs, and not always: at this site `usual` on average, and `quick` at
    /// best. The recording does not show why.
    Erratic { site: u32, usual: f64, quick: f64 },
}

/// A cause with the ranks that it is about.
#[derive(Clone, Debug)]
pub struct Finding {
    pub shape: Shape,
    pub ranks: Vec<u32>,
    /// The nanoseconds by which the run would be shorter without it.
    pub gain: f64,
    /// The gain if the ranks' extra work cannot be sped up but only shared, where that is much less.
    pub shared_gain: Option<f64>,
    /// Whether its columns are those of the run's history.
    pub is_coarse: bool,
}

impl Finding {
    /// A finding about some rows of a table, whose gain is not yet known.
    pub fn about(work: &crate::trace::work::Work, rows: &[usize], shape: Shape) -> Self {
        let mut ranks: Vec<u32> = rows.iter().map(|row| work.ranks[*row]).collect();
        ranks.sort_unstable();
        Self {
            shape,
            ranks,
            gain: 0.0,
            shared_gain: None,
            is_coarse: work.is_coarse,
        }
    }
}
