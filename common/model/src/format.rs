//! Which fields a bincode value has. bincode is positional, so a field that a format added is
//! left out for a peer of an earlier one, and takes its default in data of an earlier one.

use std::cell::Cell;

/// The format that this release writes, unless the reader may be older.
pub const LATEST: u8 = 2;

thread_local! {
    // serde passes no context down to a field.
    static CURRENT: Cell<u8> = const { Cell::new(LATEST) };
}

/// Runs `coding`, which encodes or decodes, in `format`.
pub fn within<T>(format: u8, coding: impl FnOnce() -> T) -> T {
    let outer = CURRENT.replace(format);
    let coded = coding();
    CURRENT.set(outer);
    coded
}

/// Serde adapter for a field that format 2 added.
pub mod since_2 {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::CURRENT;

    pub fn serialize<T: Serialize, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
        if CURRENT.get() >= 2 { value.serialize(to) } else { to.serialize_unit() }
    }

    pub fn deserialize<'de, T, D>(from: D) -> Result<T, D::Error>
    where
        T: Deserialize<'de> + Default,
        D: Deserializer<'de>,
    {
        if CURRENT.get() >= 2 { T::deserialize(from) } else { Ok(T::default()) }
    }
}
