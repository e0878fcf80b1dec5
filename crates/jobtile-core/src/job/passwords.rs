//! Takes the passwords of transfers out of a job's text, so that nothing that shows or stores the job has them.

use super::{Draft, Key, Piece, Template};
use crate::location;
use crate::value::{Item, Value};

/// What a sweep's key stands for in the URL of a transfer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// The URL, or a part that holds a password only if it is a URL itself.
    Url,
    /// All that follows `://`.
    Authority,
    Password,
}

fn roles_in(url: &str) -> Vec<(String, Role)> {
    let mut roles = Vec::new();
    if let (_, Some(credentials)) = location::without_credentials(url) {
        // A user's name is no secret, unless it stands alone as a token does.
        let secret = credentials
            .split_once(':')
            .map_or(credentials.as_str(), |(_, password)| password);
        let template: Template = secret.parse().unwrap_or_default();
        roles.extend(
            template
                .placeholders()
                .map(|name| (name.to_owned(), Role::Password)),
        );
    }
    let mut follows_scheme = false;
    for piece in url.parse::<Template>().unwrap_or_default().0 {
        match piece {
            Piece::Text(text) => follows_scheme = text.ends_with("://"),
            Piece::Placeholder(name) => roles.push((
                name,
                if follows_scheme {
                    Role::Authority
                } else {
                    Role::Url
                },
            )),
        }
    }
    roles
}

fn without_password(value: &str, role: Role) -> String {
    match role {
        Role::Url => location::without_credentials(value).0,
        Role::Authority => match value.split_once('@') {
            Some((login, rest)) if login.contains(':') && !login.contains('/') => rest.into(),
            _ => value.into(),
        },
        Role::Password => String::new(),
    }
}

/// `role` is that of the key that the item belongs to.
fn strip(item: &mut Item, role: Option<Role>, roles: &[(String, Role)]) {
    match (&mut item.value, role) {
        (Value::List(items), _) => items.iter_mut().for_each(|item| strip(item, role, roles)),
        (Value::Table(table), None) => {
            let keys: Vec<String> = table.iter().map(|entry| entry.key.clone()).collect();
            for (key, (_, item)) in keys.iter().zip(table.parts_mut()) {
                let own = roles
                    .iter()
                    .filter(|(name, _)| name == key)
                    .map(|(_, role)| *role)
                    .max();
                strip(item, own, roles);
            }
        }
        (Value::Text(text), Some(role)) => *text = without_password(text, role),
        (Value::Integer(_), Some(Role::Password)) => item.value = Value::Text(String::new()),
        _ => {}
    }
}

impl Draft {
    pub fn set_credentials_aside(&mut self) {
        let mut roles = Vec::new();
        for (key, end) in [(Key::StageIn, "from"), (Key::StageOut, "to")] {
            let Some(Value::List(items)) =
                self.table.get_mut(key.name()).map(|item| &mut item.value)
            else {
                continue;
            };
            for (position, item) in (1..).zip(items) {
                let Value::Table(transfer) = &mut item.value else {
                    continue;
                };
                let Some(Value::Text(url)) = transfer.get_mut(end).map(|item| &mut item.value)
                else {
                    continue;
                };
                roles.extend(roles_in(url));
                if let (plain, Some(credentials)) = location::without_credentials(url) {
                    *url = plain;
                    self.credentials
                        .insert(format!("{}.{position}", key.name()), credentials);
                }
            }
        }
        if let Some(sweep) = self
            .table
            .get_mut(Key::Sweep.name())
            .filter(|_| !roles.is_empty())
        {
            let whole = sweep.clone();
            strip(sweep, None, &roles);
            if *sweep != whole {
                self.sweep_with_passwords = Some(whole);
            }
        }
    }
}
