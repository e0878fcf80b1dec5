//! Takes the passwords of transfers out of a job's text, so that nothing that shows or stores the
//! job has them.

use super::{Draft, Key, Piece, Template};
use crate::location;
use crate::value::{Item, Value};

/// What a sweep's key stands for in the URL of a transfer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// The URL, or a part that holds a password only if it is a URL itself.
    Url,
    /// Everything that follows `://`.
    Authority,
    Password,
}

/// The placeholders in `url`, each with the part of the URL that it stands for.
fn roles_in(url: &str) -> Vec<(String, Role)> {
    let mut roles = Vec::new();
    if let (_, Some(credentials)) = location::without_credentials(url) {
        // A user's name is no secret, unless it stands alone as a token does.
        let secret = match credentials.split_once(':') {
            Some((_, password)) => password,
            None => &credentials,
        };
        let template: Template = secret.parse().unwrap_or_default();
        for name in template.placeholders() {
            roles.push((name.to_owned(), Role::Password));
        }
    }
    let mut next_role = Role::Url;
    for piece in url.parse::<Template>().unwrap_or_default().0 {
        match piece {
            Piece::Text(text) if text.ends_with("://") => next_role = Role::Authority,
            Piece::Text(_) => next_role = Role::Url,
            Piece::Placeholder(name) => roles.push((name, next_role)),
        }
    }
    roles
}

/// The most secret of the roles that the sweep's `key` has.
fn role_of(key: &str, roles: &[(String, Role)]) -> Option<Role> {
    roles
        .iter()
        .filter(|(name, _)| name == key)
        .map(|(_, role)| *role)
        .max()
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

/// Removes the passwords from a part of a sweep. `role` is that of the key that `item` belongs to.
fn strip(item: &mut Item, role: Option<Role>, roles: &[(String, Role)]) {
    match (&mut item.value, role) {
        (Value::List(items), _) => {
            for item in items {
                strip(item, role, roles);
            }
        }
        (Value::Table(table), None) => {
            let keys: Vec<String> = table.iter().map(|entry| entry.key.clone()).collect();
            for (key, (_, item)) in keys.iter().zip(table.parts_mut()) {
                strip(item, role_of(key, roles), roles);
            }
        }
        (Value::Text(text), Some(role)) => *text = without_password(text, role),
        (Value::Integer(_), Some(Role::Password)) => item.value = Value::Text(String::new()),
        _ => {}
    }
}

impl Draft {
    /// Moves the credentials in the transfers' URLs to `credentials`. If the sweep supplies any,
    /// they are removed from it too, and the original is kept in `sweep_with_passwords`.
    pub fn set_credentials_aside(&mut self) {
        let mut roles = Vec::new();
        for (key, remote_end) in [(Key::StageIn, "from"), (Key::StageOut, "to")] {
            let Some(Value::List(items)) = self.table.value_mut(key.name()) else {
                continue;
            };
            for (position, item) in (1..).zip(items) {
                let Value::Table(transfer) = &mut item.value else {
                    continue;
                };
                let Some(Value::Text(url)) = transfer.value_mut(remote_end) else {
                    continue;
                };
                roles.extend(roles_in(url));
                if let (plain, Some(credentials)) = location::without_credentials(url) {
                    *url = plain;
                    let name = format!("{}.{position}", key.name());
                    self.credentials.insert(name, credentials);
                }
            }
        }
        if !roles.is_empty()
            && let Some(sweep) = self.table.get_mut(Key::Sweep.name())
        {
            let original = sweep.clone();
            strip(sweep, None, &roles);
            if *sweep != original {
                self.sweep_with_passwords = Some(original);
            }
        }
    }
}
