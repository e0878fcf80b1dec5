//! Finds a number of threads in a job's command, which would otherwise be the same in every layout.

use jobtile_batch::counts_threads;
use jobtile_core::job::Template;

/// An option with a number, as in `-ntomp 4` or `--threads=4`.
struct NumberOption<'a> {
    name: &'a str,
    number: u64,
    /// The position of the word that holds the number.
    position: usize,
    /// Whether the option is known to count threads.
    counts_threads: bool,
}

/// A command, as its words stand in a job file.
pub struct Arguments(Vec<String>);

impl Arguments {
    pub fn of(command: &[Template]) -> Self {
        Self(command.iter().map(Template::written).collect())
    }

    fn number_options(&self) -> Vec<NumberOption<'_>> {
        let mut options = Vec::new();
        let program = self.0.first().and_then(|path| path.rsplit('/').next());
        for (position, word) in self.0.iter().enumerate() {
            let (name, value, position) = match (word.split_once('='), self.0.get(position + 1)) {
                (Some((name, value)), _) => (name, value, position),
                (None, Some(next)) => (word.as_str(), next.as_str(), position + 1),
                (None, None) => continue,
            };
            if name.starts_with('-')
                && let Ok(number) = value.parse()
            {
                options.push(NumberOption {
                    name,
                    number,
                    position,
                    counts_threads: counts_threads(program.unwrap_or_default(), name),
                });
            }
        }
        options
    }

    /// The command with `new` threads, if it has an option that asks for `old`.
    pub fn with_threads(&self, old: u64, new: u64) -> Option<Vec<String>> {
        let mut words = self.0.clone();
        for option in self.number_options() {
            if option.counts_threads && option.number == old {
                let word = &mut words[option.position];
                word.truncate(word.find('=').map_or(0, |sign| sign + 1));
                *word += &new.to_string();
            }
        }
        (words != self.0).then_some(words)
    }

    /// An option that may count the threads of a job which has so many, but that is not safe to change.
    pub fn doubtful_option(&self, threads: u64) -> Option<String> {
        for option in self.number_options() {
            let is_doubtful = if option.counts_threads {
                option.number != threads
            } else {
                option.number == threads && threads > 1
            };
            if is_doubtful {
                return Some(format!("{} {}", option.name, option.number));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_option_that_counts_the_jobs_threads_changes() {
        for (command, changed, doubtful) in [
            (
                "gmx -ntomp 4 -nsteps 40",
                Some("gmx -ntomp 2 -nsteps 40"),
                None,
            ),
            ("./a --threads=4 4", Some("./a --threads=2 4"), None),
            ("/bin/pigz -p 4", Some("/bin/pigz -p 2"), None),
            ("./a -p 4", None, Some("-p 4")),
            ("./a --threads 16", None, Some("--threads 16")),
        ] {
            let arguments = Arguments(command.split(' ').map(String::from).collect());
            let words = arguments.with_threads(4, 2);
            assert_eq!(words.map(|words| words.join(" ")).as_deref(), changed);
            assert_eq!(arguments.doubtful_option(4).as_deref(), doubtful);
        }
    }
}
