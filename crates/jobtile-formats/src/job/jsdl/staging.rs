//! Reads `DataStaging` elements, and stages the template files of a sweep.

use jobtile_core::job::{Support, Template};
use jobtile_core::location::{self, Location};
use jobtile_core::value::{Item, Table, Value};

use super::application::is_fixed;
use super::read::Reader;
use super::tree::Element;

/// Returns `USER:PASSWORD` from a `Credential` of the HPC File Staging profile.
fn credentials(staging: &Element) -> Option<String> {
    let credential = staging
        .children
        .iter()
        .find(|child| child.name == "Credential")?;
    let token = credential.children.first()?;
    let user = encoded_child(token, "Username")?;
    let password = encoded_child(token, "Password").unwrap_or_default();
    Some(format!("{user}:{password}"))
}

fn encoded_child(token: &Element, name: &str) -> Option<String> {
    let child = token.children.iter().find(|child| child.name == name)?;
    Some(location::encoded(child.value()).replace('/', "%2F"))
}

/// Puts the element's credentials, if it has any, in place of those in the URL.
fn with_credentials(url: &str, staging: &Element) -> Option<String> {
    let credentials = credentials(staging)?;
    let (bare_url, _) = location::without_credentials(url);
    let (scheme, rest) = bare_url.split_once("://")?;
    let host_and_path = match rest.split_once('@') {
        Some((user, after)) if !user.contains('/') => after,
        _ => rest,
    };
    Some(format!("{scheme}://{credentials}@{host_and_path}"))
}

/// Tells whether an entry of `stage_in` copies to `file`.
fn stages_to(transfer: &Item, file: &str) -> bool {
    matches!(&transfer.value, Value::Table(table) if table.get("to") == Some(&file.into()))
}

impl Reader<'_> {
    /// Returns the remote end of a transfer as a job file writes it, or the reason why the URI
    /// cannot be one.
    fn remote_end(&self, uri: &Element, staging: &Element) -> Result<String, String> {
        let written = self.text(uri);
        let sample = match written.parse::<Template>() {
            Ok(template) => template.fill(|_| "1".into()),
            Err(_) => String::new(),
        };
        let location: Location = sample.parse().map_err(|error| format!("its URI {error}"))?;
        let Location::Path(path) = location else {
            return Ok(with_credentials(&written, staging).unwrap_or(written));
        };
        let reads_as_path = path.parse() == Ok(Location::Path(path.clone()));
        if is_fixed(&written) && reads_as_path && !path.trim().is_empty() {
            Ok(Template::escape(&path))
        } else {
            Ok(written)
        }
    }

    /// Returns the path that an element's `FileName` and `FilesystemName` give.
    pub fn file_name(&mut self, parent: &Element) -> Option<String> {
        Some(self.below(
            parent.child("FilesystemName").map(Element::value),
            parent.child("FileName")?,
        ))
    }

    /// Turns a `DataStaging` element into entries of `stage_in` and `stage_out`.
    pub fn data_staging(&mut self, element: &Element) {
        let source = element.named("Source").next();
        let target = element.named("Target").next();
        let source_has_uri = source.is_some_and(|source| source.child("URI").is_some());
        let target_has_uri = target.is_some_and(|target| target.child("URI").is_some());
        let Some(file) = self.file_name(element) else {
            if source_has_uri || target_has_uri {
                self.remark(element, Support::Refused, "it names no file");
            } else {
                self.asks_nothing(element);
            }
            return;
        };
        let if_exists = self.if_exists(element);
        let deletes = match element.child("DeleteOnTermination") {
            Some(flag) => self.liberties.flag(flag).unwrap_or(false),
            None => false,
        };
        let has_no_name = file
            .split('/')
            .all(|part| ["", ".", "..", "~"].contains(&part));
        if file.contains("://") || (deletes && has_no_name) {
            self.remark(
                element,
                Support::Refused,
                "its <FileName> is no file or folder of the job's own",
            );
            return;
        }

        let mut transfers = Vec::new();
        for (key, end) in [("stage_in", source), ("stage_out", target)] {
            let Some(end) = end else {
                continue;
            };
            let Some(uri) = end.child("URI") else {
                self.remark(
                    end,
                    Support::Approximated,
                    "it has no URI, so the file is left for you to move",
                );
                continue;
            };
            let remote = match self.remote_end(uri, element) {
                Ok(remote) => uri.item(remote),
                Err(reason) => {
                    self.remark(element, Support::Refused, reason);
                    return;
                }
            };
            let local = element.item(file.as_str());
            let table = if key == "stage_in" {
                Table::default().with("from", remote).with("to", local)
            } else {
                Table::default().with("from", local).with("to", remote)
            };
            transfers.push((key, table.with_some("if_exists", if_exists)));
        }
        // A file that is left for the user to fetch must still be there.
        if deletes && (target.is_none() || target_has_uri) {
            if transfers.is_empty() {
                let table = Table::default().with("from", element.item(file));
                transfers.push(("stage_out", table));
            }
            if let Some((_, last)) = transfers.last_mut() {
                last.set("delete_after", true);
            }
        }
        self.add_transfers(element, transfers);
    }

    /// Reads `CreationFlag` as the value of `if_exists`. `dontOverwrite` is the default of a job
    /// file, and needs no value.
    fn if_exists(&mut self, staging: &Element) -> Option<&'static str> {
        let choices = ["overwrite", "append", "dontOverwrite"];
        let flag = staging
            .child("CreationFlag")
            .and_then(|flag| self.liberties.choice(flag, &choices));
        match flag {
            Some("dontOverwrite") => None,
            Some(flag) => Some(flag),
            None => Some("overwrite"),
        }
    }

    fn add_transfers(&mut self, element: &Element, transfers: Vec<(&str, Table)>) {
        if transfers.is_empty() {
            self.asks_nothing(element);
        }
        for (position, (key, table)) in transfers.into_iter().enumerate() {
            let number = self.push(element, key, table);
            let key = format!("{key}.{number}");
            if position == 0 {
                self.became(element, &key);
            } else {
                self.trace(element, &key, false);
            }
        }
    }

    /// Has `token` replaced with `new` in the job's copy of a template file. If the file is not
    /// staged in, a transfer is added that makes the copy.
    pub fn replace_in(&mut self, template: &Element, token: &str, new: String) {
        let Some(file) = self.file_name(template) else {
            return;
        };
        let is_staged = match self.draft.table.get("stage_in").map(|item| &item.value) {
            Some(Value::List(transfers)) => transfers.iter().any(|item| stages_to(item, &file)),
            _ => false,
        };
        if !is_staged {
            let end = template.item(file.as_str());
            self.push(
                template,
                "stage_in",
                Table::default()
                    .with("from", end.clone())
                    .with("to", end)
                    .with("if_exists", "overwrite"),
            );
        }
        let Some(Value::List(transfers)) = self
            .draft
            .table
            .get_mut("stage_in")
            .map(|item| &mut item.value)
        else {
            return;
        };
        for item in transfers {
            if stages_to(item, &file)
                && let Value::Table(transfer) = &mut item.value
            {
                let mut replacements = match transfer.get("replace").map(|item| &item.value) {
                    Some(Value::Table(earlier)) => earlier.clone(),
                    _ => Table::default(),
                };
                replacements.set(token, template.item(new.as_str()));
                transfer.set("replace", replacements);
            }
        }
    }
}
