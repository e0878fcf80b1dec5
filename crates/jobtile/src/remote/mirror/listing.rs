//! Chooses which of the client's files go into the remote copy of its directory.

use std::ffi::OsStr;
use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::transfer::listing::{below, content_of_link, walk};

use super::{ListedFile, MAX_FILES, MirrorOptions, digest_of, list_paths};
use crate::remote::archive::{Entry, error_at};

/// Tools keep these hidden files for themselves, and a job hardly ever reads them.
const TOOL_FILES: [&str; 8] = [
    ".git",
    ".gitignore",
    ".gitattributes",
    ".hg",
    ".svn",
    ".DS_Store",
    ".vscode",
    ".idea",
];

/// The files of a directory that are to be copied, and those that are not. All paths are relative.
pub struct Listing<'a> {
    root: &'a Path,
    options: &'a MirrorOptions,
    files: Vec<(PathBuf, Metadata)>,
    hidden: Vec<PathBuf>,
    /// The links that lead out of the copy, and to nothing that can be sent in their place.
    empty_links: Vec<PathBuf>,
    /// Whether there are more files than may be sent.
    pub is_cut_short: bool,
}

impl<'a> Listing<'a> {
    /// Lists the directory `root`. With `only_included`, lists nothing that the job does not name.
    pub fn of(root: &'a Path, options: &'a MirrorOptions, only_included: bool) -> io::Result<Self> {
        let mut listing = Self {
            root,
            options,
            files: Vec::new(),
            hidden: Vec::new(),
            empty_links: Vec::new(),
            is_cut_short: false,
        };
        if !only_included {
            listing.add_directory(Path::new(""))?;
        }
        for included in &options.included {
            let Ok(relative) = included.strip_prefix(root) else {
                continue;
            };
            for (path, metadata) in walk(included)? {
                listing.files.push((below(relative, &path), metadata));
            }
        }
        Ok(listing)
    }

    /// Adds all that is below a directory. Hidden files are left out, since keys and histories are
    /// among them. A link that leads out of the copy is replaced by what it leads to.
    fn add_directory(&mut self, directory: &Path) -> io::Result<()> {
        let mut entries =
            fs::read_dir(self.root.join(directory))?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(DirEntry::file_name);
        for entry in entries {
            let absolute = entry.path();
            if self.options.excluded.contains(&absolute)
                || self.options.included.contains(&absolute)
            {
                continue;
            }
            let path = directory.join(entry.file_name());
            if is_hidden(&entry.file_name()) {
                self.hidden.push(path);
                continue;
            }
            if self.files.len() == MAX_FILES {
                self.is_cut_short = true;
                break;
            }
            let mut metadata = entry.metadata()?;
            if metadata.is_symlink() && !self.stays_inside(&path) {
                match content_of_link(&absolute) {
                    Some(content) => metadata = content,
                    None => self.empty_links.push(path.clone()),
                }
            }
            let is_directory = metadata.is_dir();
            self.files.push((path.clone(), metadata));
            if is_directory {
                self.add_directory(&path)?;
            }
        }
        Ok(())
    }

    /// Whether the link leads to the same file in the copy.
    fn stays_inside(&self, link: &Path) -> bool {
        let Ok(target) = self.root.join(link).read_link() else {
            return false;
        };
        let mut path = link.parent().unwrap_or(link).to_owned();
        for component in target.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => {
                    if self.root.join(&path).is_symlink() {
                        return false;
                    }
                    let has_parent = path.pop();
                    if !has_parent {
                        return false;
                    }
                }
                Component::Normal(name) if !is_hidden(name) => path.push(name),
                _ => return false,
            }
        }
        let absolute = self.root.join(path);
        !absolute
            .ancestors()
            .any(|ancestor| self.options.excluded.contains(ancestor))
    }

    /// Reads all the files, and returns each with its digest.
    pub fn with_digests(&self) -> io::Result<Vec<ListedFile>> {
        let mut files = Vec::new();
        for (path, metadata) in &self.files {
            let absolute = self.root.join(path);
            if let Some(entry) = Entry::new(&absolute, path.clone(), metadata)? {
                let digest =
                    digest_of(&absolute, metadata).map_err(|error| error_at(path, &error))?;
                files.push(ListedFile { entry, digest });
            }
        }
        Ok(files)
    }

    /// The messages that name what the job will not find.
    pub fn omissions(&self) -> Vec<Diagnostic> {
        let mut messages = Vec::new();
        if !self.hidden.is_empty() {
            messages.push(self.hidden_files_message());
        }
        if !self.empty_links.is_empty() {
            messages.push(Diagnostic::warning(format!(
                "these links lead to nothing that can be copied, and stay links: {}",
                list_paths(&self.empty_links)
            )));
        }
        messages
    }

    /// Names the tools' files last, and warns only if there are others.
    fn hidden_files_message(&self) -> Diagnostic {
        let (tool_files, mut paths): (Vec<PathBuf>, Vec<PathBuf>) = self
            .hidden
            .iter()
            .cloned()
            .partition(|path| is_tool_file(path));
        let has_only_tool_files = paths.is_empty();
        paths.extend(tool_files);
        let text = format!("hidden files are not copied: {}", list_paths(&paths));
        let message = if has_only_tool_files {
            Diagnostic::advice(text)
        } else {
            Diagnostic::warning(text)
        };
        message.hint("name those that the job needs in [[stage_in]]")
    }
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".")
}

fn is_tool_file(path: &Path) -> bool {
    TOOL_FILES.iter().any(|name| path.ends_with(name))
}
