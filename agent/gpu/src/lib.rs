//! GPU readings through NVML, and the simulated GPU.
