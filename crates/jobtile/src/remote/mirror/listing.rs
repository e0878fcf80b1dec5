//! Which of the laptop's files go into the copy of its folder.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::transfer::listing::{below, content_of_link, walk};

use super::{MAX_FILES, Wishes, digest_of, named};
use crate::remote::archive::Entry;

/// Tools keep these for themselves, and a job hardly ever reads them.
const OF_TOOLS: [&str; 8] = [
    ".git",
    ".gitignore",
    ".gitattributes",
    ".hg",
    ".svn",
    ".DS_Store",
    ".vscode",
    ".idea",
];

pub struct Listing<'a> {
    root: &'a Path,
    wishes: &'a Wishes,
    files: Vec<(PathBuf, Metadata)>,
    hidden: Vec<PathBuf>,
    empty_links: Vec<PathBuf>,
    /// There are more files than may be sent.
    pub is_cut_short: bool,
}

fn is_hidden(name: &std::ffi::OsStr) -> bool {
    name.as_bytes().starts_with(b".")
}

impl<'a> Listing<'a> {
    /// `only_included` lists nothing that the job does not name.
    pub fn of(root: &'a Path, wishes: &'a Wishes, only_included: bool) -> io::Result<Self> {
        let mut listing = Self {
            root,
            wishes,
            files: Vec::new(),
            hidden: Vec::new(),
            empty_links: Vec::new(),
            is_cut_short: false,
        };
        if !only_included {
            listing.add_folder(Path::new(""))?;
        }
        for path in &wishes.included {
            let Ok(within) = path.strip_prefix(root) else {
                continue;
            };
            listing.files.extend(
                walk(path)?
                    .into_iter()
                    .map(|(part, about)| (below(within, &part), about)),
            );
        }
        Ok(listing)
    }

    /// Whether the link leads to the same file in the copy.
    fn stays_inside(&self, link: &Path) -> bool {
        let Ok(target) = self.root.join(link).read_link() else {
            return false;
        };
        let mut path = link.parent().unwrap_or(link).to_owned();
        for part in target.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir if !self.root.join(&path).is_symlink() && path.pop() => {}
                Component::Normal(name) if !is_hidden(name) => path.push(name),
                _ => return false,
            }
        }
        !self
            .root
            .join(path)
            .ancestors()
            .any(|path| self.wishes.left_out.contains(path))
    }

    /// Hidden files are left out, since keys and histories are among them.
    fn add_folder(&mut self, within: &Path) -> io::Result<()> {
        let mut entries = fs::read_dir(self.root.join(within))?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let (whole, path) = (entry.path(), within.join(entry.file_name()));
            if self.wishes.left_out.contains(&whole) || self.wishes.included.contains(&whole) {
                continue;
            }
            if is_hidden(&entry.file_name()) {
                self.hidden.push(path);
                continue;
            }
            if self.files.len() == MAX_FILES {
                self.is_cut_short = true;
                break;
            }
            let mut about = entry.metadata()?;
            if about.is_symlink() && !self.stays_inside(&path) {
                match content_of_link(&whole) {
                    Some(content) => about = content,
                    None => self.empty_links.push(path.clone()),
                }
            }
            let is_directory = about.is_dir();
            self.files.push((path.clone(), about));
            if is_directory {
                self.add_folder(&path)?;
            }
        }
        Ok(())
    }

    pub fn with_digests(&self) -> io::Result<Vec<(Entry, String)>> {
        let mut all = Vec::new();
        for (path, about) in &self.files {
            let whole = self.root.join(path);
            if let Some(entry) = Entry::new(&whole, path.clone(), about)? {
                let unreadable = |error: io::Error| {
                    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
                };
                all.push((entry, digest_of(&whole, about).map_err(unreadable)?));
            }
        }
        Ok(all)
    }

    /// Names what the job will not find.
    pub fn omissions(&self) -> Vec<Diagnostic> {
        let mut messages = Vec::new();
        let (of_tools, others): (Vec<PathBuf>, Vec<PathBuf>) = self
            .hidden
            .iter()
            .cloned()
            .partition(|path| OF_TOOLS.iter().any(|name| path.ends_with(name)));
        if !self.hidden.is_empty() {
            let severity = if others.is_empty() {
                Diagnostic::advice
            } else {
                Diagnostic::warning
            };
            let message = severity(format!(
                "hidden files are not copied: {}",
                named(&[others, of_tools].concat())
            ));
            messages.push(message.hint("name those that the job needs in [[stage_in]]"));
        }
        if !self.empty_links.is_empty() {
            let cause = format!(
                "these links lead to nothing that can be copied, and stay links: {}",
                named(&self.empty_links)
            );
            messages.push(Diagnostic::warning(cause));
        }
        messages
    }
}
