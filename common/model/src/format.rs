//! Which fields a bincode value has. bincode is positional, so a field that a format added is
//! left out for a peer of an earlier one, and takes its default in data of an earlier one.

use std::cell::Cell;

/// The format that this release writes, unless the reader may be older.
pub const LATEST: u8 = 3;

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

/// Declares the serde adapter for a field that a format added.
macro_rules! since {
    ($module:ident, $format:literal) => {
        pub mod $module {
            use serde::{Deserialize, Deserializer, Serialize, Serializer};

            use super::CURRENT;

            pub fn serialize<T: Serialize, S: Serializer>(
                it: &T,
                to: S,
            ) -> Result<S::Ok, S::Error> {
                if CURRENT.get() >= $format { it.serialize(to) } else { to.serialize_unit() }
            }

            pub fn deserialize<'de, T, D>(from: D) -> Result<T, D::Error>
            where
                T: Deserialize<'de> + Default,
                D: Deserializer<'de>,
            {
                if CURRENT.get() >= $format { T::deserialize(from) } else { Ok(T::default()) }
            }
        }
    };
}

since!(since_2, 2);
since!(since_3, 3);
