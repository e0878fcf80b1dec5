//! What a script's body does, as far as that can be told without running any of it.

mod output;
mod sum;
mod walk;
mod word;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use jobtile_core::diagnostic::{Source, Span};
use tree_sitter::{ParseOptions, Parser, Tree};

pub use self::sum::names;
use super::dialect::Dialect;
use super::header::Header;
use super::phrase::Phrase;

pub const THREADS: &str = "OMP_NUM_THREADS";
/// The variables that bear on where ranks and threads land.
const WATCHED: [&str; 10] = [
    THREADS,
    "OMP_PROC_BIND",
    "OMP_PLACES",
    "SRUN_CPUS_PER_TASK",
    "SLURM_CPU_BIND",
    "SLURM_HOSTFILE",
    "I_MPI_PIN",
    "I_MPI_PIN_DOMAIN",
    "OMPI_MCA_hwloc_base_binding_policy",
    "OMPI_MCA_rmaps_base_mapping_policy",
];
/// In hundreds of the parser's steps. Text that is no shell code can cost it the square of its length.
const MOST_EFFORT: u32 = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Bourne,
    Csh,
    Other,
}

impl Language {
    /// From a `#!` line or the path of a shell.
    pub fn of(interpreter: &str) -> Self {
        let mut words = interpreter
            .split_whitespace()
            .map(|word| word.rsplit('/').next().unwrap_or(word));
        match words
            .find(|word| !["#!", "env"].contains(word) && !word.starts_with('-'))
            .map(|word| word.trim_start_matches("#!"))
        {
            None | Some("sh" | "bash" | "dash" | "ksh" | "zsh") => Self::Bourne,
            Some("csh" | "tcsh") => Self::Csh,
            Some(_) => Self::Other,
        }
    }
}

/// Several words have one span where a variable holds them all.
#[derive(Clone, Debug)]
pub struct Word {
    pub value: Phrase,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Variable {
    /// Nothing if it is not set.
    pub value: Option<Phrase>,
    pub is_exported: bool,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Command {
    /// There is at least one.
    pub words: Vec<Word>,
    /// The position of the outermost statement that it is in.
    pub statement: usize,
    /// The last place before it where other statements may be put.
    pub line: usize,
    /// The variables that are set for it alone.
    pub assignments: Vec<(String, Variable)>,
    settings: Vec<(&'static str, Variable)>,
    input: Option<Phrase>,
    /// It is in no branch, loop or function.
    pub is_certain: bool,
    /// How many `$(...)` it is in.
    pub captured: u32,
    pub is_background: bool,
}

impl Command {
    /// Without its folder.
    pub fn name(&self) -> &str {
        self.words[0].name()
    }

    /// One of the [`WATCHED`] variables, if the script has set it.
    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.settings
            .iter()
            .find(|(own, _)| *own == name)
            .map(|(_, variable)| variable)
    }

    /// Its value, if the command gets to see it.
    pub fn setting(&self, name: &str) -> Option<&Phrase> {
        self.variable(name)
            .filter(|variable| variable.is_exported)?
            .value
            .as_ref()
    }
}

impl Word {
    /// What follows the last slash, if that is known.
    pub fn name(&self) -> &str {
        match self.value.0.last() {
            Some(super::phrase::Piece::Text(text))
                if self.value.0.len() == 1 || text.contains('/') =>
            {
                text.rsplit('/').next().unwrap_or(text)
            }
            _ => "",
        }
    }
}

/// A place where a variable is read.
#[derive(Clone, Debug)]
pub struct Reference {
    /// Its name alone.
    pub span: Span,
    pub statement: usize,
    /// The script allows for its being unset.
    pub is_guarded: bool,
    /// The script has set it.
    pub is_own: bool,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Comment,
    Assignments(Vec<(String, Variable)>),
    /// The position of a command that stands alone.
    Command(usize),
    Other,
}

#[derive(Clone, Debug)]
pub struct Statement {
    pub span: Span,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub struct Body {
    pub source: Arc<Source>,
    pub language: Language,
    /// The outermost ones.
    pub statements: Vec<Statement>,
    pub commands: Vec<Command>,
    pub references: Vec<Reference>,
    /// The first place that could not be followed.
    pub unread: Option<Span>,
}

impl Body {
    /// The variables that its outermost statements export, each with the first of those that does.
    pub fn exports(&self) -> BTreeMap<&str, usize> {
        let each = self
            .statements
            .iter()
            .enumerate()
            .rev()
            .flat_map(|(position, statement)| {
                let set = if let Kind::Assignments(set) = &statement.kind {
                    &set[..]
                } else {
                    &[]
                };
                set.iter()
                    .filter(|(_, variable)| variable.is_exported)
                    .map(move |(name, _)| (name.as_str(), position))
            });
        each.collect()
    }

    pub fn read(
        source: &Arc<Source>,
        language: Language,
        dialect: &dyn Dialect,
        header: &Header,
    ) -> Self {
        let (statements, commands, references) = Default::default();
        let body = Self {
            source: Arc::clone(source),
            language,
            statements,
            commands,
            references,
            unread: None,
        };
        match (language != Language::Other)
            .then(|| parse(&source.text))
            .flatten()
        {
            Some(tree) => walk::Walk::new(body, dialect, header).program(tree.root_node()),
            None => Self {
                unread: super::lines(source).next(),
                ..body
            },
        }
    }
}

/// Nothing if the text costs the parser too much.
pub(crate) fn parse(code: &str) -> Option<Tree> {
    let (mut parser, mut effort) = (Parser::new(), 0);
    parser
        .set_language(&tree_sitter_bash::LANGUAGE.into())
        .ok()?;
    let mut count = |_: &tree_sitter::ParseState| {
        effort += 1;
        if effort > MOST_EFFORT {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let options = ParseOptions::new().progress_callback(&mut count);
    parser.parse_with_options(
        &mut |at, _| code.as_bytes().get(at..).unwrap_or_default(),
        None,
        Some(options),
    )
}
