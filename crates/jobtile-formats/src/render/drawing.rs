//! Provides the SVG shapes, the colours and the layout that the pictures are made of. All lengths
//! are in pixels.

use jobtile_core::words::one_line;
use svg::Node;
use svg::node::element::{Group, Rectangle, Text};

use super::run_view::Use;

/// The margin inside a card, and around the picture.
pub const PAD: u32 = 12;
/// The height of a line of text.
pub const LINE: u32 = 18;
/// Cards are wrapped into rows at this width.
pub const WIDTH: u32 = 980;
const COLOURS: [&str; 8] = [
    "#8ecdf5", "#ffb866", "#8fd9a0", "#f7a8cf", "#f2e27c", "#b9aef5", "#6fd6d0", "#f59a8e",
];

/// A part of a picture, with its size. Its top left corner is at the origin.
pub struct Drawn {
    /// The SVG elements.
    pub group: Group,
    /// The width, in pixels.
    pub width: u32,
    /// The height, in pixels.
    pub height: u32,
}

/// Returns the colour of a CPU or a GPU that is used in this way.
pub fn fill(usage: Use) -> &'static str {
    match usage {
        Use::Rank(local) => COLOURS[local % COLOURS.len()],
        Use::Shared => "#d9b38c",
        Use::Floating => "#d5e8d0",
        Use::Idle => "#c5cad3",
        Use::Free => "#ffffff",
        Use::Reserved => "#6b7380",
    }
}

/// The colours for each fifth of the time in use, from the least. They go from orange to blue, which the common kinds of
/// colour blindness leave apart.
pub const SHADES: [&str; 5] = ["#f0955a", "#fbcf9a", "#eef0d8", "#b5d9ee", "#74b3df"];

/// Returns the colour of a CPU or a GPU that was used for this share of its time, or was not measured.
pub fn shade(share: Option<f64>) -> &'static str {
    match share {
        Some(share) => SHADES[((share * 5.0) as usize).min(4)],
        None => fill(Use::Idle),
    }
}

/// Draws a rectangle with rounded corners and a thin border.
pub fn rectangle(x: u32, y: u32, width: u32, height: u32, fill: &str) -> Rectangle {
    Rectangle::new()
        .set("x", x)
        .set("y", y)
        .set("width", width)
        .set("height", height)
        .set("rx", 3)
        .set("fill", fill)
        .set("stroke", "#c0c6d0")
}

/// Draws one line of text in the style of the CSS class `class`.
pub fn text(x: u32, y: u32, class: &str, words: &str) -> Text {
    Text::new(one_line(words))
        .set("x", x)
        .set("y", y)
        .set("class", class)
}

/// Estimates the width of a text, because an SVG cannot measure it.
pub fn width_of(words: &str) -> u32 {
    words.chars().count() as u32 * 7
}

/// Cuts a text down to 90 characters.
pub fn shortened(words: &str) -> String {
    if words.chars().count() > 90 {
        words.chars().take(87).chain("...".chars()).collect()
    } else {
        words.into()
    }
}

/// Moves a group from the origin to the given point.
pub fn moved(group: Group, x: u32, y: u32) -> Group {
    group.set("transform", format!("translate({x} {y})"))
}

/// Puts parts side by side, and starts a new row where one would pass `max_width`.
pub fn flow(parts: impl IntoIterator<Item = Drawn>, gap: u32, max_width: u32) -> Drawn {
    let mut whole = Drawn {
        group: Group::new(),
        width: 0,
        height: 0,
    };
    let mut x = 0;
    let mut y = 0;
    for part in parts {
        if x > 0 && x + part.width > max_width {
            x = 0;
            y = whole.height + gap;
        }
        whole.group.append(moved(part.group, x, y));
        whole.width = whole.width.max(x + part.width);
        whole.height = whole.height.max(y + part.height);
        x += part.width + gap;
    }
    whole
}
