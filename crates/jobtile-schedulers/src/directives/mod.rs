//! What the back ends share for reading the directives of a user's script.

pub mod header;
pub mod options;
pub mod reader;
pub mod rule;
pub mod scanner;
pub mod symbolic;
pub mod values;
