//! Applies a definition's sweeps to it. For a job array the targets become placeholders, and for a
//! separate job they get that job's values.

use std::cmp::Reverse;

use jobtile_core::job::{Requirement, Template};
use jobtile_core::value::Item;

use super::schema::Liberties;
use super::sweep::{MARK, Sweeps, Target};
use super::tree::Element;
use super::xpath::Place;

/// A filling is what a sweep adds to a job beyond the text of its elements.
#[derive(Default)]
pub struct Filling {
    /// Whether the definition has any assignment.
    pub is_sweep: bool,
    /// The job's `[sweep]`, if the members form a job array.
    pub table: Option<Item>,
    /// The tokens to replace in template files.
    pub replacements: Vec<Replacement>,
    /// The parameters that cannot be expanded.
    pub impossible: Vec<Requirement>,
}

/// A token that is replaced in a template file.
pub struct Replacement {
    /// The `TemplateFile` element.
    pub file: Element,
    /// The text to look for.
    pub token: String,
    /// The text that takes its place.
    pub new: String,
}

impl Sweeps {
    /// Returns the definition of one of the jobs that [`Sweeps::jobs`] counts. `index` counts from
    /// 1.
    pub fn fill(
        &self,
        definition: &Element,
        index: u32,
        liberties: &mut Liberties<'_>,
    ) -> (Element, Filling) {
        let mut filling = Filling {
            is_sweep: self.assignment_count > 0,
            table: self.table.clone(),
            replacements: Vec::new(),
            impossible: self.impossible.clone(),
        };
        let mut texts: Vec<(&Place, String)> = Vec::new();
        for class in &self.classes {
            let value = self
                .separate_jobs
                .as_ref()
                .map(|sweep| sweep.value(index, &class.name).unwrap_or_default());
            for target in &class.targets {
                match target {
                    Target::Text(place) => {
                        texts.push((place, value.clone().unwrap_or(class.name.clone())))
                    }
                    Target::Token {
                        token, file_sweep, ..
                    } => {
                        let new = match &value {
                            Some(value) => Template::escape(value),
                            None => format!("{{{{{}}}}}", class.name),
                        };
                        for file in self.file_sweeps[*file_sweep].named("TemplateFile") {
                            filling.replacements.push(Replacement {
                                file: file.clone(),
                                token: token.clone(),
                                new: new.clone(),
                            });
                        }
                    }
                }
            }
        }

        // The texts are filled from the end, so that each place is still where it was at first.
        texts.sort_by_key(|(place, _)| {
            let part = place.part.as_ref().map(|part| (part.start, part.end));
            Reverse((place.element.get(), part))
        });
        let mut filled = definition.clone();
        for (place, value) in texts {
            if value == MARK {
                continue;
            }
            let Some(element) = filled.find(place.element) else {
                continue;
            };
            if let Some(fragment) = self.fragment(&value) {
                insert_fragment(element, fragment);
                liberties.mend(element);
            } else {
                self.fill_text(element, place, value);
            }
        }
        if self.separate_jobs.is_some() {
            fill_index(&mut filled, index);
        }
        (filled, filling)
    }

    /// Returns the `Value` element that a marked number stands for.
    fn fragment(&self, value: &str) -> Option<&Element> {
        let number: usize = value.strip_prefix(MARK)?.parse().ok()?;
        self.fragments.get(number)
    }

    /// `value` is the new text for a separate job, and the placeholder's name for a job array.
    fn fill_text(&self, element: &mut Element, place: &Place, value: String) {
        let attribute = element
            .attributes
            .iter_mut()
            .find(|attribute| Some(&attribute.name) == place.attribute.as_ref());
        let text = match attribute {
            Some(attribute) => &mut attribute.value,
            None => &mut element.text,
        };
        let part = place.part.clone().unwrap_or(0..text.len());
        if self.separate_jobs.is_none() {
            element.holes.insert(0, (part, value));
            return;
        }
        text.replace_range(part, &value);
        if place.attribute.is_none() && place.part.is_none() {
            element.children.clear();
        }
    }
}

/// A fragment that holds one element of the target's name replaces the target. Any other replaces
/// the target's content.
fn insert_fragment(element: &mut Element, fragment: &Element) {
    if let [only] = &fragment.children[..]
        && only.name == element.name
    {
        *element = Element {
            id: element.id,
            ..only.clone()
        };
    } else {
        element.text.clear();
        element.children = fragment.children.clone();
    }
}

/// Replaces `{{index}}` in a separate job, which would otherwise see itself as member 1.
fn fill_index(element: &mut Element, index: u32) {
    element.text = element.text.replace("{{index}}", &index.to_string());
    for child in &mut element.children {
        fill_index(child, index);
    }
}
