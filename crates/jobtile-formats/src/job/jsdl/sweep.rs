//! Parameter sweeps. One that changes only texts that can be placeholders becomes a `[sweep]`, and so an array. Any
//! other stands for separate jobs, each of which is made when it is asked for.

use std::ops::Range;

use jobtile_core::diagnostic::Diagnostics;
use jobtile_core::fields::{self, Fields};
use jobtile_core::job::{Requirement, Status, Sweep, Template};
use jobtile_core::value::{Item, Table};

use super::read::Reader;
use super::schema::Liberties;
use super::tree::Element;
use super::xpath::{self, Place};

#[rustfmt::skip]
const TEMPLATED: [&str; 12] = [
    "JobName", "Description", "JobAnnotation", "Executable", "Argument", "Input", "Output", "Error", "WorkingDirectory",
    "Environment", "FileName", "URI",
];
const RESERVED: [&str; 8] = [
    "index",
    "job_id",
    "nodes",
    "head_host",
    "rows",
    "series",
    "otherwise",
    "max_running",
];
/// No XML text holds it. Alone it means "as it is", and before a number, that one of the values that hold elements.
const MARK: &str = "\u{1}";

#[derive(Clone, Debug, PartialEq)]
enum Target {
    Text(Place),
    /// With its default, in the template files of the `FileSweep` at this position.
    Token(String, Option<String>, usize),
}

struct Level {
    /// Each with its number in the document.
    assignments: Vec<(usize, Item)>,
    nested: Vec<Level>,
}

/// Targets that always get the same value, and so share a placeholder.
struct Class {
    name: String,
    assignments: Vec<usize>,
    targets: Vec<Target>,
    original: String,
}

/// What a sweep adds to a job beyond the text of its elements.
#[derive(Default)]
pub struct Filling {
    pub is_sweep: bool,
    table: Option<Item>,
    /// A template file, a token, and what takes its place.
    tokens: Vec<(Element, String, String)>,
    impossible: Vec<Requirement>,
}

#[derive(Default)]
pub struct Sweeps {
    /// Each with the assignments that name it.
    targets: Vec<(Target, Vec<usize>)>,
    assignments: usize,
    file_sweeps: Vec<Element>,
    fragments: Vec<Element>,
    impossible: Vec<Requirement>,
    classes: Vec<Class>,
    table: Option<Item>,
    /// Set if the members are separate jobs.
    apart: Option<Sweep>,
}

fn overlap(a: &Place, b: &Place) -> bool {
    let meets = |(a, b): (&Range<usize>, &Range<usize>)| a.start < b.end && b.start < a.end;
    (a.element, &a.attribute) == (b.element, &b.attribute)
        && a.part.as_ref().zip(b.part.as_ref()).is_none_or(meets)
}

/// A number as a job file has it, where that keeps its digits.
fn number(text: &str, is_double: bool) -> Item {
    match (text.trim(), text.trim().parse::<i64>()) {
        (_, Ok(whole)) if !is_double => whole.into(),
        (text, Ok(_)) => format!("{text}.0").into(),
        (text, Err(_)) => text.into(),
    }
}

impl Sweeps {
    /// `node` is the definition as it was written, which is what an XPath speaks of.
    pub fn read(
        definition: &mut Element,
        node: roxmltree::Node<'_, '_>,
        liberties: &mut Liberties<'_>,
    ) -> Self {
        let mut sweeps = Self::default();
        let parents = std::iter::once(&*definition).chain(definition.named("JobDescription"));
        let tops: Vec<&Element> = parents.flat_map(|parent| parent.named("Sweep")).collect();
        let Some(span) = tops.first().map(|top| top.span.clone()) else {
            return sweeps;
        };
        let levels: Vec<Level> = tops
            .iter()
            .map(|top| sweeps.level(top, &[], node, liberties))
            .collect();
        fn is_chain(levels: &[Level]) -> bool {
            levels.len() < 2 && levels.iter().all(|level| is_chain(&level.nested))
        }
        let is_apart = !sweeps.fits_placeholders(definition);
        sweeps.classify(is_chain(&levels));
        let mut table = sweeps
            .as_product(&levels)
            .unwrap_or_else(|| Table::default().with("series", sweeps.as_series(&levels)));
        if !is_chain(&levels) {
            let usual = |class: &Class| {
                if is_apart && matches!(class.targets[..], [Target::Text(_), ..]) {
                    MARK.into()
                } else {
                    class.original.clone()
                }
            };
            table.set(
                "otherwise",
                sweeps.classes.iter().fold(Table::default(), |all, class| {
                    all.with(&class.name, usual(class))
                }),
            );
        }
        table
            .parts_mut()
            .for_each(|(_, item)| _ = item.span.get_or_insert(span.clone()));
        if is_apart {
            let mut diagnostics = Diagnostics::default();
            sweeps.apart = Some(Sweep::read(&mut Fields::new(&table, &mut diagnostics)));
            liberties.diagnostics.0.extend(diagnostics.0);
        } else {
            sweeps.table = Some(Item::at(table, span));
        }
        sweeps
    }

    fn level(
        &mut self,
        sweep: &Element,
        outer: &[usize],
        node: roxmltree::Node<'_, '_>,
        liberties: &mut Liberties<'_>,
    ) -> Level {
        let (mut assignments, mut in_force) = (Vec::new(), outer.to_vec());
        for assignment in sweep.named("Assignment") {
            self.assignments += 1;
            in_force.push(self.assignments);
            for parameter in assignment
                .children
                .iter()
                .filter(|child| child.is_standard())
            {
                let found = self.targets_of(parameter, node).and_then(|targets| {
                    targets
                        .into_iter()
                        .try_for_each(|target| self.add(target, &in_force))
                });
                let at = parameter.child("Match").unwrap_or(parameter);
                let refusal = |why| {
                    Reader::requirement(
                        at,
                        Status::Refused,
                        format!("the sweep cannot be expanded, since {why}"),
                    )
                };
                self.impossible.extend(found.err().map(refusal));
            }
            assignments.extend(
                self.function(assignment, liberties)
                    .map(|values| (self.assignments, values)),
            );
        }
        if sweep.named("Assignment").next().is_none() {
            liberties.error(
                sweep,
                "this <Sweep> assigns nothing",
                "give it an <Assignment>",
            );
        }
        Level {
            assignments,
            nested: sweep
                .named("Sweep")
                .map(|nested| self.level(nested, &in_force, node, liberties))
                .collect(),
        }
    }

    fn targets_of(
        &mut self,
        parameter: &Element,
        node: roxmltree::Node<'_, '_>,
    ) -> Result<Vec<Target>, String> {
        let uri_of = |prefix: &str| {
            let bound = parameter
                .named("NamespaceBinding")
                .find(|binding| binding.attribute("prefix") == Some(prefix));
            let in_scope = || {
                node.document()
                    .get_node(parameter.id)?
                    .lookup_namespace_uri(Some(prefix))
            };
            bound
                .and_then(|binding| binding.attribute("ns"))
                .or_else(in_scope)
                .map(String::from)
        };
        let path = match parameter.name.as_str() {
            "DocumentNode" => parameter.child("Match").ok_or("it has no <Match>")?,
            "Parameter" => parameter,
            "FileSweep" => {
                self.file_sweeps.push(parameter.clone());
                let token = |token: &Element| {
                    let text = token
                        .attribute("value")
                        .filter(|text| !text.is_empty())
                        .ok_or("a <FileToken> has no value")?;
                    Ok(Target::Token(
                        text.into(),
                        token.attribute("assignDefault").map(String::from),
                        self.file_sweeps.len() - 1,
                    ))
                };
                return parameter.named("FileToken").map(token).collect();
            }
            _ => return Ok(Vec::new()),
        };
        Ok(xpath::places(node, path.value(), &uri_of)?
            .into_iter()
            .map(Target::Text)
            .collect())
    }

    /// The last of `in_force` is the assignment that names it.
    fn add(&mut self, target: Target, in_force: &[usize]) -> Result<(), String> {
        let files = |sweep: &usize| {
            self.file_sweeps[*sweep]
                .named("TemplateFile")
                .filter_map(|file| file.child("FileName"))
                .map(Element::value)
        };
        let meets = |known: &Target| match (known, &target) {
            (Target::Text(a), Target::Text(b)) => overlap(a, b),
            (Target::Token(a, _, at), Target::Token(b, _, other)) => {
                a == b && files(at).eq(files(other))
            }
            _ => false,
        };
        if self
            .targets
            .iter()
            .any(|(known, by)| meets(known) && by.iter().any(|one| in_force.contains(one)))
        {
            return Err("it gives two values to the same text".into());
        }
        let same = self.targets.iter().position(|(known, _)| {
            *known == target || matches!(known, Target::Token(..)) && meets(known)
        });
        match same {
            Some(same) => self.targets[same].1.extend(in_force.last()),
            None => self
                .targets
                .push((target, Vec::from_iter(in_force.last().copied()))),
        }
        Ok(())
    }

    fn function(&mut self, assignment: &Element, liberties: &mut Liberties<'_>) -> Option<Item> {
        let is_function = |child: &&Element| {
            child.is_standard() && (child.name == "Values" || child.name.starts_with("Loop"))
        };
        let [function] = assignment
            .children
            .iter()
            .filter(is_function)
            .collect::<Vec<_>>()[..]
        else {
            liberties.error(
                assignment,
                "an <Assignment> needs one function",
                "give it <Values>, <LoopInteger> or <LoopDouble>",
            );
            return None;
        };
        if function.name == "Values" {
            let each = function.named("Value").map(|value| match &value.text {
                _ if !value.children.is_empty() => {
                    self.fragments.push(value.clone());
                    format!("{MARK}{}", self.fragments.len() - 1)
                }
                // A value on a line of its own is indented, not padded.
                text if text.contains('\n') => text.trim().into(),
                text => text.clone(),
            });
            return Some(Reader::item(function, each.collect::<Vec<_>>()));
        }
        let is_double = function.name == "LoopDouble";
        let mut table = Table::default();
        for (attribute, key) in [("start", "from"), ("end", "to"), ("step", "step")] {
            match function.attribute(attribute) {
                Some(text)
                    if text
                        .trim()
                        .parse::<f64>()
                        .is_ok_and(|own| own.is_finite() && (is_double || own.fract() == 0.0)) =>
                {
                    table.set(key, number(text, is_double))
                }
                None if key == "step" && !is_double => {}
                _ => {
                    let wanted = if is_double { "number" } else { "whole number" };
                    liberties.error(
                        function,
                        format!("<{}> has no {wanted} for `{attribute}`", function.name),
                        "give it start, end and step",
                    );
                    return None;
                }
            }
        }
        let except = function
            .named("Exception")
            .map(|one| number(one.attribute("value").unwrap_or(&one.text), is_double));
        Some(Reader::item(
            function,
            table.with_some(
                "except",
                Some(except.collect::<Vec<_>>()).filter(|all| !all.is_empty()),
            ),
        ))
    }

    fn places(&self) -> impl Iterator<Item = &Place> + Clone {
        self.targets.iter().filter_map(|(target, _)| {
            if let Target::Text(place) = target {
                Some(place)
            } else {
                None
            }
        })
    }

    fn fits_placeholders(&self, definition: &mut Element) -> bool {
        let mut is_text = |place: &Place| {
            let element = definition.find(place.element);
            place.attribute.is_none()
                && element
                    .is_some_and(|own| !own.is_standard() || TEMPLATED.contains(&own.name.as_str()))
        };
        let is_alone = |place: &Place| {
            self.places()
                .all(|other| other == place || !overlap(place, other))
        };
        self.fragments.is_empty() && self.places().all(|place| is_text(place) && is_alone(place))
    }

    fn classify(&mut self, is_chain: bool) {
        let unused = (1..=self.assignments)
            .filter(|one| self.targets.iter().all(|(_, by)| !by.contains(one)));
        let unused: Vec<_> = unused.map(|one| (None, vec![one])).collect();
        for (target, assignments) in self
            .targets
            .iter()
            .map(|(target, by)| (Some(target.clone()), by.clone()))
            .chain(unused)
        {
            let original = match &target {
                Some(Target::Text(place)) => place.original.clone(),
                Some(Target::Token(token, default, _)) => default.clone().unwrap_or(token.clone()),
                None => String::new(),
            };
            let kind = |target: Option<&Target>| target.map(std::mem::discriminant);
            let is_alike = |class: &&mut Class| {
                class.assignments == assignments
                    && (is_chain
                        || class.original == original
                            && kind(class.targets.first()) == kind(target.as_ref()))
            };
            if let Some(class) = self.classes.iter_mut().find(is_alike) {
                class.targets.extend(target);
                continue;
            }
            let is_free = |name: &String| {
                !RESERVED.contains(&name.as_str())
                    && self.classes.iter().all(|class| class.name != *name)
            };
            let own = original
                .strip_prefix("{{")
                .and_then(|rest| rest.strip_suffix("}}"))
                .filter(|name| fields::is_variable(name));
            let name = own
                .map(String::from)
                .into_iter()
                .chain((1..).map(|number| format!("p{number}")))
                .find(is_free);
            self.classes.push(Class {
                name: name.unwrap_or_default(),
                assignments,
                targets: Vec::from_iter(target),
                original,
            });
        }
    }

    fn columns(&self, level: &Level) -> Table {
        let mut table = Table::default();
        for (number, values) in &level.assignments {
            self.classes
                .iter()
                .filter(|class| class.assignments.contains(number))
                .for_each(|class| table.set(&class.name, values.clone()));
        }
        table
    }

    /// The plain form, where each sweep has one assignment and at most one sweep inside it.
    fn as_product(&self, levels: &[Level]) -> Option<Table> {
        match levels {
            [] => Some(Table::default()),
            [only] if self.columns(only).len() == 1 => Some(
                self.columns(only)
                    .followed_by(self.as_product(&only.nested)?),
            ),
            _ => None,
        }
    }

    fn as_series(&self, levels: &[Level]) -> Vec<Table> {
        let nested =
            |level: &Level| Some(self.as_series(&level.nested)).filter(|all| !all.is_empty());
        levels
            .iter()
            .map(|level| self.columns(level).with_some("series", nested(level)))
            .collect()
    }

    /// How many separate jobs the definition stands for.
    pub fn jobs(&self) -> u32 {
        self.apart.as_ref().map_or(1, Sweep::members)
    }

    /// The definition of one of those jobs, counted from 1.
    pub fn fill(
        &self,
        definition: &Element,
        index: u32,
        liberties: &mut Liberties<'_>,
    ) -> (Element, Filling) {
        let (is_sweep, impossible) = (self.assignments > 0, self.impossible.clone());
        let (mut filled, mut filling) = (
            definition.clone(),
            Filling {
                is_sweep,
                table: self.table.clone(),
                tokens: Vec::new(),
                impossible,
            },
        );
        let mut texts: Vec<(&Place, String)> = Vec::new();
        for class in &self.classes {
            let value = self
                .apart
                .as_ref()
                .map(|sweep| sweep.value(index, &class.name).unwrap_or_default());
            for target in &class.targets {
                match target {
                    Target::Text(place) => {
                        texts.push((place, value.clone().unwrap_or(class.name.clone())))
                    }
                    Target::Token(token, _, sweep) => {
                        let new = value
                            .as_deref()
                            .map_or(format!("{{{{{}}}}}", class.name), Template::escape);
                        let files = self.file_sweeps[*sweep].named("TemplateFile");
                        filling
                            .tokens
                            .extend(files.map(|file| (file.clone(), token.clone(), new.clone())));
                    }
                }
            }
        }
        // From the end, so that every place is still where it was in the original.
        texts.sort_by_key(|(place, _)| {
            std::cmp::Reverse((
                place.element.get(),
                place.part.clone().map(|part| (part.start, part.end)),
            ))
        });
        for (place, value) in texts.into_iter().filter(|(_, value)| value != MARK) {
            let Some(element) = filled.find(place.element) else {
                continue;
            };
            let fragment = value
                .strip_prefix(MARK)
                .and_then(|number| self.fragments.get(number.parse::<usize>().ok()?));
            let attribute = element
                .attributes
                .iter_mut()
                .find(|own| Some(&own.name) == place.attribute.as_ref());
            let text = attribute.map_or(&mut element.text, |attribute| &mut attribute.value);
            let part = place.part.clone().unwrap_or(0..text.len());
            match fragment.map(|fragment| &fragment.children[..]) {
                None if self.apart.is_none() => element.holes.insert(0, (part, value)),
                None => {
                    text.replace_range(part, &value);
                    element
                        .children
                        .retain(|_| place.attribute.is_some() || place.part.is_some());
                }
                Some([only]) if only.name == element.name => {
                    *element = Element {
                        id: element.id,
                        ..only.clone()
                    }
                }
                Some(children) => {
                    (element.text, element.children) = (String::new(), children.into())
                }
            }
            if fragment.is_some() {
                liberties.mend(element);
            }
        }
        if self.apart.is_some() {
            fill_index(&mut filled, index);
        }
        (filled, filling)
    }
}

/// Each separate job would be the first of its own sweep.
fn fill_index(element: &mut Element, index: u32) {
    element.text = element.text.replace("{{index}}", &index.to_string());
    element
        .children
        .iter_mut()
        .for_each(|child| fill_index(child, index));
}

impl Reader<'_> {
    pub fn finish_sweep(&mut self) {
        let Filling {
            table,
            tokens,
            impossible,
            ..
        } = &mut self.filling;
        let (table, tokens) = (table.take(), std::mem::take(tokens));
        self.draft.impossible.append(impossible);
        for sweep in self.all("Sweep") {
            if table.is_some() {
                self.became(sweep, "sweep");
            } else {
                self.remark(
                    sweep,
                    Status::Enforced,
                    "its members differ in more than texts, so each is a job of its own",
                );
                self.details(sweep, "");
            }
        }
        table
            .into_iter()
            .for_each(|table| self.draft.table.set("sweep", table));
        tokens
            .iter()
            .for_each(|(file, token, new)| self.replace_in(file, token, new.clone()));
        if let Some((file, _, _)) = tokens
            .first()
            .filter(|_| !self.draft.table.has("directory"))
        {
            self.put(file, "directory", "sweep-{{job_id}}");
            self.remark(
                file,
                Status::Enforced,
                "each job needs its own copy, so it runs in a folder sweep-JOB_ID",
            );
        }
    }
}
