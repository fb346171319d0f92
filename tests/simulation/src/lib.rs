//! A whole cluster in memory, replayable from a seed.
