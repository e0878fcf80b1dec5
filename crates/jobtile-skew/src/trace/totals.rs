//! The places from which a program calls MPI, and the totals that a rank keeps of its calls.

use std::path::Path;

/// Where a call site is in the source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    /// The program's function that makes the call.
    pub caller: Option<String>,
    /// The source file and the line in it.
    pub line: Option<(String, u32)>,
}

/// One MPI function as it is called from one place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    /// The MPI function.
    pub function: String,
    /// The path of the program or library that calls it, or nothing if that is unknown.
    pub module: String,
    /// The size of that file when it ran.
    pub module_bytes: u64,
    /// The time of that file's last change, in seconds since 1970.
    pub module_modified: i64,
    /// The call's return address within the module.
    pub address: u64,
    /// What the module's debugging information says. Whoever reads the files fills this in.
    pub place: Place,
}

fn file_name(path: &str) -> &str {
    let name = Path::new(path).file_name().and_then(|name| name.to_str());
    name.unwrap_or(path)
}

impl Site {
    pub(super) fn of_function(function: &str) -> Self {
        let function = if function.is_empty() {
            "another call"
        } else {
            function
        };
        Self {
            function: function.into(),
            ..Self::default()
        }
    }

    /// The place as exactly as it is known: `solver.f90:212`, or `ocean+0x1a2b`.
    pub fn location(&self) -> Option<String> {
        match &self.place.line {
            Some((file, line)) => Some(format!("{}:{line}", file_name(file))),
            None if self.module.is_empty() => None,
            None => Some(format!("{}+{:#x}", file_name(&self.module), self.address)),
        }
    }

    /// The site within a sentence: `MPI_Allreduce at solver.f90:212`.
    pub fn describe(&self) -> String {
        let function = &self.function;
        match (self.location(), &self.place.caller) {
            (Some(_), Some(caller)) if self.place.line.is_none() => {
                format!("{function} from {caller}")
            }
            (Some(location), _) => format!("{function} at {location}"),
            (None, _) => function.clone(),
        }
    }

    /// Whether the function makes or frees a communicator, a window or a file.
    pub fn is_set_up(&self) -> bool {
        let parts = [
            "Comm_",
            "Intercomm_",
            "Cart_",
            "_create",
            "Win_allocate",
            "Win_free",
            "File_open",
            "File_close",
            "communicator",
        ];
        parts.iter().any(|part| self.function.contains(part))
    }

    /// Whether the function is one of MPI-IO.
    pub fn is_file_access(&self) -> bool {
        self.function.starts_with("MPI_File_")
    }
}

/// The sums over some calls.
#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    /// The number of calls. Polls that find nothing do not count.
    pub calls: u64,
    /// The bytes that they send.
    pub bytes: f64,
    /// The nanoseconds inside them.
    pub inside: f64,
    /// The nanoseconds inside the longest.
    pub longest: i64,
}

impl Total {
    /// Adds other calls.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.bytes += other.bytes;
        self.inside += other.inside;
        self.longest = self.longest.max(other.longest);
    }
}

/// A rank's totals over some time.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// The totals at each site, by its number in the trace.
    pub sites: Vec<(u32, Total)>,
    /// Entry `n` is for the calls that send at least 2^n bytes, and less than twice that.
    pub sizes: Vec<Total>,
}

/// How far a rank had come at some moment.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The calls that it had completed.
    pub calls: u64,
    /// The moment, in nanoseconds.
    pub end: i64,
    /// The nanoseconds that it had spent inside MPI.
    pub inside: i64,
}

/// What is known of a rank's whole run, even where its calls are no longer kept.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The totals of all its calls.
    pub totals: Totals,
    /// Its progress, from its start to its last call.
    pub spans: Vec<Span>,
}

impl History {
    /// The number of all its calls.
    pub fn calls(&self) -> u64 {
        self.spans.last().map_or(0, |span| span.calls)
    }

    /// Interpolates the progress at the point where `key`, which rises with the spans, has a value.
    pub fn where_is(&self, key: impl Fn(&Span) -> f64, value: f64) -> Span {
        let next = self.spans.partition_point(|span| key(span) < value);
        let before = self.spans[next.saturating_sub(1)];
        let Some(after) = self.spans.get(next).filter(|_| next > 0) else {
            return before;
        };
        let share = (value - key(&before)) / (key(after) - key(&before));
        let part = |length: i64| (length as f64 * share) as i64;
        Span {
            calls: before.calls + part((after.calls - before.calls) as i64) as u64,
            end: before.end + part(after.end - before.end),
            inside: before.inside + part(after.inside - before.inside),
        }
    }
}
