//! Host readings, and converging on assignments.
