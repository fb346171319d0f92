//! Authentication, routing and queueing of inference requests.
