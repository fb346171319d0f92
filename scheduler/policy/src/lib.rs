//! Scaling, placement and rollout decisions.
