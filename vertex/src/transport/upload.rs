//! Reading a request's body, within limits of size, time and memory.

use std::io::Read;
use std::time::Duration;

use berth_proxy::body::Body;
use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::HeaderValue;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::fields::bad;
use crate::error::{Code, Error, Result};

/// For all the requests that one service is reading or holding.
pub const MEMORY_BYTES: usize = 1 << 30;
const ARRIVAL_LIMIT: Duration = Duration::from_secs(120);
const DISCARD_LIMIT: Duration = Duration::from_secs(10);

/// What it has read counts against the service's memory until it is dropped.
pub struct Upload<'a> {
    /// `None` once it has been read to its end.
    body: Option<Body>,
    booked: SemaphorePermit<'a>,
    memory: &'a Semaphore,
}

impl<'a> Upload<'a> {
    pub fn new(body: Body, memory: &'a Semaphore) -> Self {
        let booked = memory.try_acquire_many(0).expect("it is never closed");
        Self { body: Some(body).filter(|body| !body.is_end_stream()), booked, memory }
    }

    /// `overhead` is what framing adds to the `limit` that the caller is told.
    pub async fn read(&mut self, limit: usize, overhead: usize) -> Result<Bytes> {
        let too_slow =
            |_| Error::new(Code::DeadlineExceeded, "the request took too long to arrive");
        let whole = tokio::time::timeout(ARRIVAL_LIMIT, self.gather(limit + overhead)).await;
        whole.map_err(too_slow)??.ok_or_else(|| too_large(limit))
    }

    /// `None` if it is too large.
    async fn gather(&mut self, limit: usize) -> Result<Option<Bytes>> {
        let mut whole = Vec::new();
        while let Some(body) = &mut self.body {
            let least = (whole.len() as u64).saturating_add(body.size_hint().lower());
            if least > limit as u64 {
                return Ok(None);
            }
            let frame = body.frame().await.transpose();
            let frame = frame.map_err(|_| bad("the request's body was cut off or malformed"))?;
            self.body.take_if(|body| frame.is_none() || body.is_end_stream());
            let data = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
            self.book(whole.len() + data.len())?;
            // Most bodies come in one piece.
            if whole.is_empty() && self.body.is_none() {
                return Ok(Some(data).filter(|data| data.len() <= limit));
            }
            whole.reserve(least as usize - whole.len());
            whole.extend_from_slice(&data);
        }
        Ok((whole.len() <= limit).then(|| whole.into()))
    }

    /// Raises what it counts as to `bytes`.
    pub fn book(&mut self, bytes: usize) -> Result<()> {
        let more = bytes.saturating_sub(self.booked.num_permits()).try_into().unwrap_or(u32::MAX);
        let more = self.memory.try_acquire_many(more).map_err(|_| {
            let message = format!(
                "other requests already fill this service's {} MiB of memory",
                MEMORY_BYTES >> 20
            );
            Error {
                retry_after: Some(Duration::ZERO),
                ..Error::new(Code::ResourceExhausted, message)
            }
        })?;
        self.booked.merge(more);
        Ok(())
    }
}

/// A client that is still sending would otherwise get a reset in place of its answer.
impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take() {
            let to_the_end = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(tokio::time::timeout(DISCARD_LIMIT, to_the_end));
        }
    }
}

pub fn decompress(body: Bytes, encoding: Option<&HeaderValue>, limit: usize) -> Result<Bytes> {
    let reader: Box<dyn Read> = match encoding.map(HeaderValue::as_bytes) {
        None | Some(b"identity") => return Ok(body),
        Some(b"gzip") => Box::new(MultiGzDecoder::new(&*body)),
        Some(b"deflate") => Box::new(ZlibDecoder::new(&*body)),
        Some(_) => {
            let message = "a request can be compressed only with gzip or deflate";
            return Err(Error::new(Code::Unimplemented, message));
        }
    };
    let mut plain = Vec::new();
    let read = reader.take(limit as u64 + 1).read_to_end(&mut plain);
    read.map_err(|error| bad(format!("the request cannot be decompressed: {error}")))?;
    if plain.len() > limit { Err(too_large(limit)) } else { Ok(plain.into()) }
}

pub fn too_large(limit: usize) -> Error {
    bad(format!("the request is larger than the limit of {} MiB", limit >> 20))
}
