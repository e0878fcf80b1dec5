//! Reads JSDL's parameter sweeps. A sweep that changes only texts that can hold placeholders
//! becomes a `[sweep]`, and so a job array. Any other stands for separate jobs, each of which is
//! made when it is asked for.

use jobtile_core::diagnostic::Diagnostics;
use jobtile_core::fields::{self, Fields};
use jobtile_core::job::{Requirement, Support, Sweep};
use jobtile_core::value::{Item, Table};
use roxmltree::Node;

use super::schema::Liberties;
use super::tree::Element;
use super::xpath::{self, Place};

/// These elements become keys that may hold placeholders.
#[rustfmt::skip]
const TEMPLATED: [&str; 12] = [
    "JobName", "Description", "JobAnnotation", "Executable", "Argument", "Input", "Output", "Error", "WorkingDirectory",
    "Environment", "FileName", "URI",
];
/// A placeholder cannot have one of these names, which have a meaning already.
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
/// No XML text can hold this character. As a value it means "leave the text as it is". Before a
/// number it stands for that entry of `Sweeps::fragments`.
pub const MARK: &str = "\u{1}";

/// A target is something that an assignment replaces.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// A text in the document is replaced.
    Text(Place),
    /// A token is replaced in the template files of `Sweeps::file_sweeps[file_sweep]`.
    Token {
        /// The text to look for.
        token: String,
        /// What takes its place in the members that assign it no value.
        default: Option<String>,
        /// The position of the `FileSweep` element that names the token.
        file_sweep: usize,
    },
}

/// A level is one `Sweep` element.
struct Level {
    /// Each assignment is given by its number in the document, and its values.
    assignments: Vec<(usize, Item)>,
    nested: Vec<Level>,
}

/// A class holds targets that always get the same value, and so share the placeholder `name`.
pub struct Class {
    /// The name of the placeholder.
    pub name: String,
    assignments: Vec<usize>,
    /// The targets that the placeholder stands in for.
    pub targets: Vec<Target>,
    original: String,
}

/// This holds all the sweeps of one job definition.
#[derive(Default)]
pub struct Sweeps {
    /// Each target comes with the numbers of the assignments that name it.
    targets: Vec<(Target, Vec<usize>)>,
    /// How many `Assignment` elements have been read.
    pub assignment_count: usize,
    /// The `FileSweep` elements, in the document's order.
    pub file_sweeps: Vec<Element>,
    /// The `Value` elements that hold elements in place of text.
    pub fragments: Vec<Element>,
    /// The parameters that cannot be expanded.
    pub impossible: Vec<Requirement>,
    /// The targets, grouped by placeholder.
    pub classes: Vec<Class>,
    /// The job's `[sweep]`, if the members form a job array.
    pub table: Option<Item>,
    /// This gives each member's values, if the members are separate jobs.
    pub separate_jobs: Option<Sweep>,
}

/// Tells whether no sweep has a sibling, so that every assignment applies to every member.
fn is_chain(levels: &[Level]) -> bool {
    levels.len() < 2 && levels.iter().all(|level| is_chain(&level.nested))
}

/// Resolves a prefix by the parameter's `NamespaceBinding`, or else by the declarations in scope.
fn namespace_uri(parameter: &Element, node: Node<'_, '_>, prefix: &str) -> Option<String> {
    let binding = parameter
        .named("NamespaceBinding")
        .find(|binding| binding.attribute("prefix") == Some(prefix));
    if let Some(binding) = binding
        && let Some(uri) = binding.attribute("ns")
    {
        return Some(uri.into());
    }
    let written = node.document().get_node(parameter.id)?;
    written.lookup_namespace_uri(Some(prefix)).map(String::from)
}

fn is_loop_number(text: &str, is_double: bool) -> bool {
    match text.trim().parse::<f64>() {
        Ok(number) => number.is_finite() && (is_double || number.fract() == 0.0),
        Err(_) => false,
    }
}

/// Reads a `LoopInteger` or a `LoopDouble` as a range of a `[sweep]`.
fn read_loop(function: &Element, liberties: &mut Liberties<'_>) -> Option<Item> {
    let is_double = function.name == "LoopDouble";
    let mut table = Table::default();
    for (attribute, key) in [("start", "from"), ("end", "to"), ("step", "step")] {
        match function.attribute(attribute) {
            Some(text) if is_loop_number(text, is_double) => {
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
    let mut exceptions = Vec::new();
    for exception in function.named("Exception") {
        let text = exception.attribute("value").unwrap_or(&exception.text);
        exceptions.push(number(text, is_double));
    }
    if !exceptions.is_empty() {
        table.set("except", exceptions);
    }
    Some(function.item(table))
}

fn overlap(a: &Place, b: &Place) -> bool {
    if a.element != b.element || a.attribute != b.attribute {
        return false;
    }
    match (&a.part, &b.part) {
        (Some(a), Some(b)) => a.start < b.end && b.start < a.end,
        _ => true,
    }
}

/// Writes a number for a job file. It stays a text unless it is whole, so that it keeps its digits.
fn number(text: &str, is_double: bool) -> Item {
    let text = text.trim();
    match text.parse::<i64>() {
        Ok(_) if is_double => format!("{text}.0").into(),
        Ok(whole) => whole.into(),
        Err(_) => text.into(),
    }
}

impl Sweeps {
    /// Reads the sweeps of a definition. `node` is the definition as it was written, before it was
    /// mended, because that is what an XPath refers to.
    pub fn read(
        definition: &mut Element,
        node: Node<'_, '_>,
        liberties: &mut Liberties<'_>,
    ) -> Self {
        let mut sweeps = Self::default();
        let mut outermost: Vec<&Element> = definition.named("Sweep").collect();
        for description in definition.named("JobDescription") {
            outermost.extend(description.named("Sweep"));
        }
        let Some(first) = outermost.first() else {
            return sweeps;
        };
        let span = first.span.clone();
        let mut levels = Vec::new();
        for sweep in outermost {
            levels.push(sweeps.level(sweep, &[], node, liberties));
        }
        let is_separate = !sweeps.fits_placeholders(definition);
        sweeps.classify(is_chain(&levels));
        let mut table = match sweeps.as_product(&levels) {
            Some(product) => product,
            None => Table::default().with("series", sweeps.as_series(&levels)),
        };
        if !is_chain(&levels) {
            table.set("otherwise", sweeps.defaults(is_separate));
        }
        for (_, item) in table.parts_mut() {
            if item.span.is_none() {
                item.span = Some(span.clone());
            }
        }
        if is_separate {
            let mut diagnostics = Diagnostics::default();
            sweeps.separate_jobs = Some(Sweep::read(&mut Fields::new(&table, &mut diagnostics)));
            liberties.diagnostics.0.extend(diagnostics.0);
        } else {
            sweeps.table = Some(Item::at(table, span));
        }
        sweeps
    }

    /// Returns the value of each placeholder in the members that do not assign it.
    fn defaults(&self, is_separate: bool) -> Table {
        let mut defaults = Table::default();
        for class in &self.classes {
            if is_separate && matches!(class.targets.first(), Some(Target::Text(_))) {
                defaults.set(&class.name, MARK);
            } else {
                defaults.set(&class.name, class.original.as_str());
            }
        }
        defaults
    }

    /// Reads one `Sweep` element. `outer` holds the numbers of the assignments of the sweeps around
    /// it.
    fn level(
        &mut self,
        sweep: &Element,
        outer: &[usize],
        node: Node<'_, '_>,
        liberties: &mut Liberties<'_>,
    ) -> Level {
        let mut assignments = Vec::new();
        let mut in_force = outer.to_vec();
        for assignment in sweep.named("Assignment") {
            self.assignment_count += 1;
            in_force.push(self.assignment_count);
            for parameter in &assignment.children {
                if !parameter.is_standard() {
                    continue;
                }
                if let Err(reason) = self.add_parameter(parameter, &in_force, node) {
                    let element = parameter.child("Match").unwrap_or(parameter);
                    let note = format!("the sweep cannot be expanded, since {reason}");
                    self.impossible
                        .push(element.requirement(Support::Refused, note));
                }
            }
            if let Some(values) = self.function(assignment, liberties) {
                assignments.push((self.assignment_count, values));
            }
        }
        if sweep.named("Assignment").next().is_none() {
            liberties.error(
                sweep,
                "this <Sweep> assigns nothing",
                "give it an <Assignment>",
            );
        }
        let mut nested = Vec::new();
        for inner in sweep.named("Sweep") {
            nested.push(self.level(inner, &in_force, node, liberties));
        }
        Level {
            assignments,
            nested,
        }
    }

    fn add_parameter(
        &mut self,
        parameter: &Element,
        in_force: &[usize],
        node: Node<'_, '_>,
    ) -> Result<(), String> {
        for target in self.targets_of(parameter, node)? {
            self.add_target(target, in_force)?;
        }
        Ok(())
    }

    fn targets_of(
        &mut self,
        parameter: &Element,
        node: Node<'_, '_>,
    ) -> Result<Vec<Target>, String> {
        let path = match parameter.name.as_str() {
            "DocumentNode" => parameter.child("Match").ok_or("it has no <Match>")?,
            "Parameter" => parameter,
            "FileSweep" => return self.tokens_of(parameter),
            _ => return Ok(Vec::new()),
        };
        let places = xpath::places(node, path.value(), &|prefix| {
            namespace_uri(parameter, node, prefix)
        })?;
        Ok(places.into_iter().map(Target::Text).collect())
    }

    fn tokens_of(&mut self, file_sweep: &Element) -> Result<Vec<Target>, String> {
        self.file_sweeps.push(file_sweep.clone());
        let mut targets = Vec::new();
        for element in file_sweep.named("FileToken") {
            let token = element.attribute("value").unwrap_or_default();
            if token.is_empty() {
                return Err("a <FileToken> has no value".into());
            }
            targets.push(Target::Token {
                token: token.into(),
                default: element.attribute("assignDefault").map(String::from),
                file_sweep: self.file_sweeps.len() - 1,
            });
        }
        Ok(targets)
    }

    /// Lists the names of the template files of a `FileSweep`.
    fn template_files(&self, file_sweep: usize) -> impl Iterator<Item = &str> {
        self.file_sweeps[file_sweep]
            .named("TemplateFile")
            .filter_map(|file| file.child("FileName"))
            .map(Element::value)
    }

    /// Tells whether two targets would replace some of the same text.
    fn collide(&self, a: &Target, b: &Target) -> bool {
        match (a, b) {
            (Target::Text(a), Target::Text(b)) => overlap(a, b),
            (
                Target::Token {
                    token: a,
                    file_sweep: a_sweep,
                    ..
                },
                Target::Token {
                    token: b,
                    file_sweep: b_sweep,
                    ..
                },
            ) => {
                a == b
                    && self
                        .template_files(*a_sweep)
                        .eq(self.template_files(*b_sweep))
            }
            _ => false,
        }
    }

    /// Records that the last assignment of `in_force` names `target`.
    fn add_target(&mut self, target: Target, in_force: &[usize]) -> Result<(), String> {
        for (known, assignments) in &self.targets {
            if self.collide(known, &target)
                && assignments.iter().any(|number| in_force.contains(number))
            {
                return Err("it gives two values to the same text".into());
            }
        }
        let same = self.targets.iter().position(|(known, _)| match known {
            Target::Text(_) => *known == target,
            Target::Token { .. } => self.collide(known, &target),
        });
        let assignment = in_force.last().copied();
        match same {
            Some(same) => self.targets[same].1.extend(assignment),
            None => self.targets.push((target, Vec::from_iter(assignment))),
        }
        Ok(())
    }

    /// Reads the values that an assignment gives its targets.
    fn function(&mut self, assignment: &Element, liberties: &mut Liberties<'_>) -> Option<Item> {
        let mut functions = Vec::new();
        for child in &assignment.children {
            if child.is_standard() && (child.name == "Values" || child.name.starts_with("Loop")) {
                functions.push(child);
            }
        }
        let [function] = functions[..] else {
            liberties.error(
                assignment,
                "an <Assignment> needs one function",
                "give it <Values>, <LoopInteger> or <LoopDouble>",
            );
            return None;
        };
        if function.name != "Values" {
            return read_loop(function, liberties);
        }
        let mut values = Vec::new();
        for value in function.named("Value") {
            if !value.children.is_empty() {
                values.push(format!("{MARK}{}", self.fragments.len()));
                self.fragments.push(value.clone());
            } else if value.text.contains('\n') {
                // A value on a line of its own is indented, not padded.
                values.push(value.text.trim().into());
            } else {
                values.push(value.text.clone());
            }
        }
        Some(function.item(values))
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

    /// Tells whether every target can be a placeholder, so that the members can form a job array.
    fn fits_placeholders(&self, definition: &mut Element) -> bool {
        if !self.fragments.is_empty() {
            return false;
        }
        for place in self.places() {
            let Some(element) = definition.find(place.element) else {
                return false;
            };
            let is_templated = !element.is_standard() || TEMPLATED.contains(&element.name.as_str());
            if place.attribute.is_some() || !is_templated {
                return false;
            }
            if self
                .places()
                .any(|other| other != place && overlap(place, other))
            {
                return false;
            }
        }
        true
    }

    /// Sorts the targets into classes. An assignment with no target gets a class too, because it
    /// still multiplies the members.
    fn classify(&mut self, is_chain: bool) {
        for (target, assignments) in self.targets.clone() {
            self.add_to_class(Some(target), assignments, is_chain);
        }
        for number in 1..=self.assignment_count {
            let is_used = self
                .targets
                .iter()
                .any(|(_, assignments)| assignments.contains(&number));
            if !is_used {
                self.add_to_class(None, vec![number], is_chain);
            }
        }
    }

    fn add_to_class(&mut self, target: Option<Target>, assignments: Vec<usize>, is_chain: bool) {
        let original = match &target {
            Some(Target::Text(place)) => place.original.clone(),
            Some(Target::Token { token, default, .. }) => default.as_ref().unwrap_or(token).clone(),
            None => String::new(),
        };
        let kind = target.as_ref().map(std::mem::discriminant);
        for class in &mut self.classes {
            if class.assignments != assignments {
                continue;
            }
            // Outside a chain some members keep the default, so the defaults must agree too.
            let class_kind = class.targets.first().map(std::mem::discriminant);
            if is_chain || (class.original == original && class_kind == kind) {
                class.targets.extend(target);
                return;
            }
        }
        self.classes.push(Class {
            name: self.placeholder_name(&original),
            assignments,
            targets: Vec::from_iter(target),
            original,
        });
    }

    /// Names a new placeholder `NAME` if the text that it replaces is `{{NAME}}`, and otherwise
    /// `p1`, `p2` and so on.
    fn placeholder_name(&self, original: &str) -> String {
        if let Some(rest) = original.strip_prefix("{{")
            && let Some(name) = rest.strip_suffix("}}")
            && fields::is_variable(name)
            && self.is_free(name)
        {
            return name.into();
        }
        (1..)
            .map(|number| format!("p{number}"))
            .find(|name| self.is_free(name))
            .unwrap_or_default()
    }

    fn is_free(&self, name: &str) -> bool {
        !RESERVED.contains(&name) && self.classes.iter().all(|class| class.name != name)
    }

    /// Returns the values of each placeholder that a level assigns.
    fn columns(&self, level: &Level) -> Table {
        let mut table = Table::default();
        for (number, values) in &level.assignments {
            for class in &self.classes {
                if class.assignments.contains(number) {
                    table.set(&class.name, values.clone());
                }
            }
        }
        table
    }

    /// Writes the sweeps as a plain product, which needs each of them to set one placeholder and to
    /// hold at most one sweep.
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
        let mut series = Vec::new();
        for level in levels {
            let mut table = self.columns(level);
            if !level.nested.is_empty() {
                table.set("series", self.as_series(&level.nested));
            }
            series.push(table);
        }
        series
    }

    /// Counts the separate jobs that the definition stands for.
    pub fn jobs(&self) -> u32 {
        self.separate_jobs.as_ref().map_or(1, Sweep::members)
    }
}
