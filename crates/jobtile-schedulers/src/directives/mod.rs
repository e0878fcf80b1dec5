//! What the back ends share for reading the directives of a user's script.

pub mod header;
pub mod lines;
pub mod options;
pub mod parsed_option;
mod placeholder;
pub mod reader;
pub mod rule;
pub mod scanner;
pub mod symbolic;
pub(crate) mod values;
