//! `DataStaging`, and the template files of a sweep.

use jobtile_core::job::{Status, Template};
use jobtile_core::location::{self, Location};
use jobtile_core::value::{Item, Table, Value};

use super::application::is_fixed;
use super::read::Reader;
use super::tree::Element;

/// `USER:PASSWORD`, from the HPC File Staging profile.
fn credentials(staging: &Element) -> Option<String> {
    let token = staging
        .children
        .iter()
        .find(|child| child.name == "Credential")?
        .children
        .first()?;
    let part = |name| {
        token
            .children
            .iter()
            .find(|child| child.name == name)
            .map(|child| location::encoded(child.value()).replace('/', "%2F"))
    };
    Some(format!(
        "{}:{}",
        part("Username")?,
        part("Password").unwrap_or_default()
    ))
}

impl Reader<'_> {
    /// The far end as a job file has it, or why it cannot be one.
    fn far_end(&self, uri: &Element, staging: &Element) -> Result<String, String> {
        let mut written = self.text(uri);
        let sample = written
            .parse::<Template>()
            .map(|template| template.fill(|_| "1".into()))
            .unwrap_or_default();
        let place: Location = sample
            .parse()
            .map_err(|mistake| format!("its URI {mistake}"))?;
        if let Some((credentials, (scheme, rest))) =
            credentials(staging).zip(location::without_credentials(&written).0.split_once("://"))
        {
            let has_user = rest
                .split('/')
                .next()
                .is_some_and(|authority| authority.contains('@'));
            let host = if has_user {
                rest.split_once('@').map_or(rest, |(_, host)| host)
            } else {
                rest
            };
            written = if matches!(place, Location::Path(_)) {
                written.clone()
            } else {
                format!("{scheme}://{credentials}@{host}")
            };
        }
        Ok(match place {
            Location::Path(path)
                if is_fixed(&written)
                    && path.parse() == Ok(Location::Path(path.clone()))
                    && !path.trim().is_empty() =>
            {
                Template::escape(&path)
            }
            _ => written,
        })
    }

    pub fn file_name(&mut self, parent: &Element) -> Option<String> {
        Some(self.below(
            parent.child("FilesystemName").map(Element::value),
            parent.child("FileName")?,
        ))
    }

    pub fn data_staging(&mut self, element: &Element) {
        let ends = ["Source", "Target"].map(|name| element.named(name).next());
        let uris = ends.map(|end| end.and_then(|end| end.child("URI")));
        let Some(file) = self.file_name(element) else {
            return match uris {
                [None, None] => self.asks_nothing(element),
                _ => self.remark(element, Status::Refused, "it names no file"),
            };
        };
        let flag = element.child("CreationFlag");
        let flag = flag.and_then(|flag| {
            self.liberties
                .choice(flag, &["overwrite", "append", "dontOverwrite"])
        });
        let if_exists = Some(flag.unwrap_or("overwrite")).filter(|flag| *flag != "dontOverwrite");
        let deletes = element
            .child("DeleteOnTermination")
            .and_then(|flag| self.liberties.flag(flag))
            .unwrap_or(false);
        if file.contains("://")
            || deletes
                && file
                    .split('/')
                    .all(|part| ["", ".", "..", "~"].contains(&part))
        {
            return self.remark(
                element,
                Status::Refused,
                "its <FileName> is no file or folder of the job's own",
            );
        }
        let mut entries = Vec::new();
        for ((key, own, far), (end, uri)) in
            [("stage_in", "to", "from"), ("stage_out", "from", "to")]
                .into_iter()
                .zip(ends.into_iter().zip(uris))
        {
            match (end, uri.map(|uri| (uri, self.far_end(uri, element)))) {
                (None, _) => {}
                (Some(end), None) => self.remark(
                    end,
                    Status::Approximated,
                    "it has no URI, so the file is left for you to move",
                ),
                (_, Some((_, Err(why)))) => return self.remark(element, Status::Refused, why),
                (_, Some((uri, Ok(place)))) => {
                    let mut ends = [
                        (own, Self::item(element, file.as_str())),
                        (far, Self::item(uri, place)),
                    ];
                    ends.sort_by_key(|(key, _)| *key);
                    let table = ends
                        .into_iter()
                        .fold(Table::default(), |table, (key, item)| table.with(key, item));
                    entries.push((key, table.with_some("if_exists", if_exists)));
                }
            }
        }
        // A file that is left for the user to fetch must still be there.
        let deletes = deletes && (ends[1].is_none() || uris[1].is_some());
        if entries.is_empty() && deletes {
            entries.push((
                "stage_out",
                Table::default().with("from", Self::item(element, file)),
            ));
        }
        let count = entries.len();
        for (position, (key, table)) in (1..).zip(entries) {
            let number = self.push(
                element,
                key,
                table.with_some(
                    "delete_after",
                    (deletes && position == count).then_some(true),
                ),
            );
            let key = format!("{key}.{number}");
            if position == 1 {
                self.became(element, &key)
            } else {
                self.trace(element, &key, false)
            }
        }
        if count == 0 {
            self.asks_nothing(element);
        }
    }

    /// The job's copy of a template file is the one that is staged in, or else one that is made for it.
    pub fn replace_in(&mut self, template: &Element, token: &str, new: String) {
        let Some(file) = self.file_name(template) else {
            return;
        };
        let is_it = |item: &Item| matches!(&item.value, Value::Table(one) if one.get("to") == Some(&file.as_str().into()));
        let is_staged = matches!(self.draft.table.get("stage_in"), Some(Item { value: Value::List(all), .. }) if all.iter().any(is_it));
        if !is_staged {
            let end = Self::item(template, file.as_str());
            self.push(
                template,
                "stage_in",
                Table::default()
                    .with("from", end.clone())
                    .with("to", end)
                    .with("if_exists", "overwrite"),
            );
        }
        let Some(Value::List(all)) = self
            .draft
            .table
            .get_mut("stage_in")
            .map(|item| &mut item.value)
        else {
            return;
        };
        for item in all.iter_mut().filter(|item| is_it(item)) {
            if let Value::Table(one) = &mut item.value {
                let earlier = one
                    .get("replace")
                    .and_then(|item| jobtile_core::fields::table(&item.value).ok());
                one.set(
                    "replace",
                    earlier
                        .cloned()
                        .unwrap_or_default()
                        .with(token, Self::item(template, new.as_str())),
                );
            }
        }
    }
}
