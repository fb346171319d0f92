//! QUIC, TLS, identity, framing and stored records.
