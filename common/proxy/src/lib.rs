//! HTTP serving and forwarding, shared by gateway and supervisor.
