//! bincode, and length-prefixed frames of it.

use std::io;

use berth_model::format;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// For what arrives before the sender is known.
pub const SMALL_FRAME: usize = 64 << 10;
/// For what agents and gateways send.
pub const REPORT_FRAME: usize = 4 << 20;
/// For what schedulers send, which includes whole snapshots.
pub const LARGE_FRAME: usize = 256 << 20;

/// bincode counts decoded bytes, where a one-byte integer may weigh sixteen.
const EXPANSION: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a frame of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("undecodable data: {0}")]
    Garbled(#[from] bincode::error::DecodeError),
    #[error("undecodable data: {0} bytes are left over")]
    Trailing(usize),
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    encode_after(Vec::new(), value)
}

pub(crate) fn encode_after(mut bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_into_std_write(value, &mut bytes, bincode::config::standard())
        .expect("berth's types are plain data");
    bytes
}

/// The memory that a length inside `bytes` can claim is bounded by their size class.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    fn within<T: DeserializeOwned, const LIMIT: usize>(bytes: &[u8]) -> Result<T, Error> {
        let config = bincode::config::standard().with_limit::<LIMIT>();
        match bincode::serde::decode_from_slice(bytes, config)? {
            (value, used) if used == bytes.len() => Ok(value),
            (_, used) => Err(Error::Trailing(bytes.len() - used)),
        }
    }
    if bytes.len() <= REPORT_FRAME {
        within::<T, { REPORT_FRAME * EXPANSION }>(bytes)
    } else {
        within::<T, { LARGE_FRAME * EXPANSION }>(bytes)
    }
}

/// A frame that can be encoded once and sent to many.
pub fn frame(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = encode_after(vec![0; 4], value);
    let size = u32::try_from(bytes.len() - 4).unwrap_or(u32::MAX);
    bytes[..4].copy_from_slice(&size.to_be_bytes());
    bytes
}

pub async fn write(to: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    to.write_all(&frame(value)).await
}

/// For a reader that may be of an earlier release.
pub fn frame_in(format: u8, value: &impl Serialize) -> Vec<u8> {
    format::within(format, || frame(value))
}

/// Not cancel-safe: a stream whose read was dropped must not be read again.
pub async fn read<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<T, Error> {
    read_in(format::LATEST, from, limit).await
}

/// From a writer that may be of an earlier release.
pub async fn read_in<T: DeserializeOwned>(
    format: u8,
    from: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<T, Error> {
    let size = from.read_u32().await? as usize;
    if size > limit {
        return Err(Error::TooLarge { size, limit });
    }
    // Grows with what arrives, not with what was announced.
    let mut bytes = Vec::with_capacity(size.min(SMALL_FRAME));
    if from.take(size as u64).read_to_end(&mut bytes).await? < size {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a frame was cut off").into());
    }
    format::within(format, || decode(&bytes))
}

#[cfg(test)]
mod tests {
    use berth_model::command::Command;
    use berth_model::report::HostReport;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[tokio::test]
    async fn frames_read_back_unless_oversized_or_cut_off() {
        let bytes = frame(&"hello");
        assert_eq!(read::<String>(&mut &bytes[..], 6).await.unwrap(), "hello");
        let oversized = read::<String>(&mut &bytes[..], 5).await.unwrap_err();
        assert_eq!(oversized.to_string(), "a frame of 6 bytes is over the limit of 5");
        let cut = read::<String>(&mut &bytes[..7], 6).await.unwrap_err();
        assert_eq!(cut.to_string(), "a frame was cut off");
    }

    #[test]
    fn a_huge_claimed_length_and_leftover_bytes_are_errors() {
        assert!(matches!(decode::<String>(&encode(&(u64::MAX >> 1))), Err(Error::Garbled(_))));
        assert!(matches!(decode::<u8>(&[1, 2]), Err(Error::Trailing(1))));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn whatever_decodes_survives_another_round(
            bytes in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..48),
        ) {
            if let Ok(command) = decode::<Command>(&bytes) {
                prop_assert_eq!(decode::<Command>(&encode(&command)).unwrap(), command);
            }
            if let Ok(report) = decode::<HostReport>(&bytes) {
                prop_assert_eq!(decode::<HostReport>(&encode(&report)).unwrap(), report);
            }
        }
    }
}
