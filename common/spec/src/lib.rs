//! Reads spec files, in YAML or JSON: bytes become text, text a tree, and the tree specs.

mod calendar;
mod keys;
mod lookalikes;
mod problems;
mod reader;
mod source;
mod surrogates;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod values;

use berth_model::machines::MachineTypes;
use berth_model::spec::Spec;

pub use crate::problems::{Problem, Problems};

/// A file's specs, in order, with defaults filled in. A file with any problem is refused whole.
pub fn parse(bytes: &[u8]) -> Result<Vec<Spec>, Problems> {
    parse_with(bytes, &MachineTypes::default())
}

/// Like [`parse`], for a cluster that may have machine types of its own.
pub fn parse_with(bytes: &[u8], machine_types: &MachineTypes) -> Result<Vec<Spec>, Problems> {
    let mut problems = Problems::none();
    let specs = source::decode(bytes)
        .and_then(|text| tree::documents(&text, &mut problems))
        .and_then(|documents| reader::specs(&documents, machine_types, &mut problems));
    problems.or_ok(specs)
}
