//! Translates a script for another scheduler.
//!
//! Only the directives, the launch lines and the scheduler's variables change. `request` works out
//! what to ask of the new scheduler, and `directives` adds the remaining options. `launches` and
//! `variables` edit the body, and `language` and `output` put the new file together, which
//! `compare` reads back.

mod compare;
mod directives;
mod language;
mod launches;
mod output;
mod request;
mod unportable;
mod variables;

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_schedulers::directives::header::Spanned;
use jobtile_schedulers::directives::symbolic::SymbolicText;
use jobtile_schedulers::request::Directive;
use jobtile_schedulers::traits::ScriptReader;

use self::request::TargetRequest;
use crate::launch::Launch;
use crate::rewrite::Rewrite;
use crate::{BatchScript, LaunchKind};

/// A script that has been translated for another scheduler.
pub struct Translation {
    /// The new script.
    pub text: String,
    /// The warnings about what a person should check. The text lists them too, but for mere advice.
    pub notes: Vec<Diagnostic>,
}

/// A log whose name the new scheduler cannot be given, so that the script must open it by itself.
struct Log {
    path: Spanned<SymbolicText>,
    /// The shell's operator for the streams that go into it.
    redirection: &'static str,
}

/// The state of one translation.
struct Translator<'a> {
    batch: &'a BatchScript,
    target: &'static dyn ScriptReader,
    asked: TargetRequest,
    /// The MPI that is installed here.
    mpi: Option<LaunchKind>,
    rewrite: Rewrite<'a>,
    /// The directives of the new script.
    directives: Vec<Directive>,
    /// Lines of bash that come before the body.
    prelude: Vec<String>,
}

impl BatchScript {
    /// Translates the script for `target`. `site` is where the new script is to run, and `mpi` is
    /// the MPI installed there, as far as those are known.
    pub fn translate(
        &self,
        target: &'static dyn ScriptReader,
        site: &Cluster,
        mpi: Option<LaunchKind>,
    ) -> Result<Translation, Vec<Diagnostic>> {
        let mut rewrite = Rewrite::new(self);
        rewrite.notes.extend(self.ignored_lines());
        if self.is_generator() {
            let message =
                "the directives are those of a script that this one writes, and stay as they are";
            rewrite.note(
                &self.size_span(),
                message.into(),
                "translate the script that it writes",
            );
        }
        let asked = TargetRequest::new(self, target, site, &mut rewrite.notes)?;
        let directives = asked.request.directives.clone();
        let mut translator = Translator {
            batch: self,
            target,
            asked,
            mpi,
            rewrite,
            directives,
            prelude: Vec::new(),
        };
        translator.add_options();
        translator.keep_name();
        let unnamed_logs = translator.add_logs();
        let array = translator.add_array();
        translator.restore_environment();
        translator.redirect_logs(&unnamed_logs, array.as_ref());

        // The new launch lines quote the programs, so they go in after the variables are renamed.
        let new_launches = translator.new_launches();
        let replaced: Vec<&Launch> = new_launches.iter().map(|(launch, _)| *launch).collect();
        translator.replace_host_listings();
        translator.replace_variables(&replaced, array.as_ref());
        for (launch, lines) in new_launches {
            translator.relaunch(launch, lines);
        }
        Ok(translator.finish(&replaced))
    }
}

impl Translator<'_> {
    fn changes_scheduler(&self) -> bool {
        self.batch.script_reader.name() != self.target.name()
    }

    fn target_title(&self) -> &'static str {
        self.target.name().title()
    }

    fn add_directives(&mut self, directives: impl IntoIterator<Item = impl Into<String>>) {
        for directive in directives {
            self.directives.push(Directive::verbatim(directive));
        }
    }
}
