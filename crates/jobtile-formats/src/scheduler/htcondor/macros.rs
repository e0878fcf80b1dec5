//! The values of a submit description: their macros, and their lists of words.

use crate::batch::prelude::*;
use crate::command::quote;
use std::collections::HashMap;

pub const PROCESS: &str = "_CONDOR_PROCESS";
pub const CLUSTER: &str = "_CONDOR_CLUSTER";
pub const ITEM: &str = "_CONDOR_ITEM";
/// The most macros that one value may draw on.
pub const MOST_EXPANSIONS: u32 = 1000;

#[derive(Default)]
pub struct Macros {
    pub texts: HashMap<String, String>,
    pub item: Option<String>,
}

impl Macros {
    pub fn expand(&self, mut text: &str, budget: &mut u32) -> Phrase {
        let mut phrase = Phrase::default();
        while let Some((before, after)) = text.split_once('$') {
            phrase.push(before.into());
            let call = after.split_once('(').filter(|(function, _)| {
                function
                    .chars()
                    .all(|c| c.is_ascii_alphabetic() || "_$".contains(c))
            });
            let Some((function, (name, rest))) =
                call.and_then(|(function, inside)| Some((function, inside.split_once(')')?)))
            else {
                phrase.push("$".into());
                text = after;
                continue;
            };
            let (name, default) = name.split_once(':').unwrap_or((name, ""));
            *budget = budget.saturating_sub(1);
            phrase.push(match name.to_ascii_lowercase().as_str() {
                _ if !function.is_empty() || *budget == 0 => Phrase::unknown(),
                "dollar" => "$".into(),
                "process" | "procid" => Fact::ArrayIndex.into(),
                "cluster" | "clusterid" => Fact::ArrayId.into(),
                name if self.item.as_deref() == Some(name) => Fact::Item.into(),
                name => match self.texts.get(name) {
                    Some(text) => self.expand(text, budget),
                    None if default.is_empty() => Phrase::unknown(),
                    None => default.into(),
                },
            });
            text = rest;
        }
        phrase.push(text.into());
        phrase
    }
}

/// Within `"`, words are grouped by `'`, and either quote stands for itself when it is doubled.
pub fn split(list: &Phrase) -> Vec<Phrase> {
    let is_quoted = list.start().starts_with('"');
    let (mut words, mut word, mut in_quotes) = (Vec::new(), None::<Phrase>, false);
    for piece in list.after(is_quoted.into()).0 {
        let Piece::Text(text) = piece else {
            word.get_or_insert_default().push(Phrase(vec![piece]));
            continue;
        };
        let mut characters = text.chars().peekable();
        while let Some(c) = characters.next() {
            match c {
                '"' if is_quoted && characters.next_if_eq(&c).is_none() => {}
                '\'' if is_quoted && (!in_quotes || characters.next_if_eq(&c).is_none()) => {
                    in_quotes = !in_quotes;
                    word.get_or_insert_default();
                }
                ' ' | '\t' if !in_quotes => words.extend(word.take()),
                _ => word
                    .get_or_insert_default()
                    .push(c.to_string().as_str().into()),
            }
        }
    }
    words.into_iter().chain(word).collect()
}

pub fn as_shell(word: &Phrase) -> Option<String> {
    let variable = |fact| {
        [
            (Fact::ArrayIndex, PROCESS),
            (Fact::ArrayId, CLUSTER),
            (Fact::Item, ITEM),
        ]
        .iter()
        .find(|(own, _)| *own == fact)
        .map(|(_, name)| format!("\"${{{name}}}\""))
    };
    if word.0.is_empty() {
        Some("''".into())
    } else {
        word.spelt(|text| quote(text).into(), variable)
    }
}
