//! A stand-in for libnvidia-ml over the simulated GPU.
