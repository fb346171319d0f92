//! Reads spec files.
