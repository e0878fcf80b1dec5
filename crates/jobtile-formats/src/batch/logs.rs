//! Where the scheduler writes the output of a script that is sent as it stands.

use super::Batch;
use super::phrase::{Fact, Phrase};

impl Batch {
    /// The paths of the output and the errors where they can be told, with `{{id}}`, `{{number}}`, `{{task}}` and
    /// `{{item}}` in them.
    pub fn logs(
        &self,
        name: &str,
        submit_folder: &str,
        home: &str,
        user: &str,
    ) -> [Option<String>; 2] {
        let header = &self.header;
        let fact = |fact| match fact {
            Fact::JobName => Some(name.to_owned()),
            Fact::Home => Some(home.to_owned()),
            Fact::User => Some(user.to_owned()),
            Fact::JobId if header.array.is_none() => Some("{{id}}".into()),
            Fact::ArrayId => Some("{{number}}".into()),
            Fact::ArrayIndex => Some("{{task}}".into()),
            Fact::Item => Some("{{item}}".into()),
            _ => None,
        };
        let spelt = |path: &Phrase| path.spelt(str::to_owned, fact);
        let joined = |folder: &str, path: String| {
            if path.starts_with('/') {
                path
            } else {
                format!("{folder}/{path}")
            }
        };
        // PBS starts its jobs at home, but brings their output back.
        let is_home = header.starts_at_home && self.dialect.first_lines().is_empty();
        let folder = match &header.directory {
            Some(directory) => spelt(&directory.value).map(|path| joined(submit_folder, path)),
            None => Some(if is_home { home } else { submit_folder }.to_owned()),
        };
        let [stdout, stderr] = self.dialect.usual_logs(header);
        let path = |stated: &Option<super::header::At<Phrase>>, usual: Option<Phrase>| {
            let (stated, usual) = (
                stated.as_ref().map(|stated| spelt(&stated.value)),
                usual.as_ref().and_then(spelt),
            );
            let path = match stated {
                Some(Some(folder)) if folder.ends_with('/') => folder + &usual?,
                Some(path) => path?,
                None => usual?,
            };
            Some(joined(folder.as_ref()?, path))
        };
        [
            path(&header.stdout, stdout),
            path(&header.stderr, stderr).filter(|_| !header.joins_output),
        ]
    }
}
