//! How many requests may wait, and how much memory they may hold.

use std::sync::Arc;

use berth_proxy::hop;
use http::request::Parts;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::refusal::Reason;

pub const REQUESTS_PER_DEPLOYMENT: usize = 2048;
/// Half of the gateway's, so that one deployment cannot shut the others out.
pub const BYTES_PER_DEPLOYMENT: usize = BYTES_PER_GATEWAY / 2;
pub const BYTES_PER_GATEWAY: usize = 512 << 20;
/// Its task, and its connection's buffers and TLS state.
const BYTES_PER_REQUEST: usize = 64 << 10;
/// Its entry in a map.
const BYTES_PER_HEADER: usize = 128;

// Waiting requests can use up neither the streams nor the window of an HTTP/2 connection.
const _: () = assert!(BYTES_PER_GATEWAY / BYTES_PER_REQUEST < hop::MAX_STREAMS as usize);
const _: () = assert!(BYTES_PER_GATEWAY < hop::CONNECTION_WINDOW as usize);

#[derive(Clone)]
pub struct GatewayBytes(Arc<Semaphore>);

impl Default for GatewayBytes {
    fn default() -> Self {
        Self(Semaphore::new(BYTES_PER_GATEWAY).into())
    }
}

/// One deployment's.
pub struct Room {
    requests: Semaphore,
    bytes: Semaphore,
    gateway: GatewayBytes,
}

/// Taken until dropped.
pub struct Place<'a> {
    _request: SemaphorePermit<'a>,
    bytes: [SemaphorePermit<'a>; 2],
}

impl Room {
    pub fn within(gateway: GatewayBytes) -> Self {
        let requests = Semaphore::new(REQUESTS_PER_DEPLOYMENT);
        Self { requests, bytes: Semaphore::new(BYTES_PER_DEPLOYMENT), gateway }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.available_permits() == REQUESTS_PER_DEPLOYMENT
    }

    pub fn enter(&self, head: &Parts, body_bytes: usize) -> Result<Place<'_>, Reason> {
        let headers = head.headers.iter();
        let headers =
            headers.map(|(name, value)| name.as_str().len() + value.len() + BYTES_PER_HEADER);
        let target = head.uri.path_and_query().map_or(0, |it| it.as_str().len());
        let bytes = BYTES_PER_REQUEST + target + headers.sum::<usize>() + body_bytes;
        let bytes = bytes.try_into().unwrap_or(u32::MAX);
        Ok(Place {
            _request: self.requests.try_acquire().or(Err(Reason::TooManyRequests))?,
            bytes: [
                self.bytes.try_acquire_many(bytes).or(Err(Reason::TooManyBytes))?,
                self.gateway.0.try_acquire_many(bytes).or(Err(Reason::GatewayFull))?,
            ],
        })
    }
}

impl Place<'_> {
    pub fn give_back(&mut self, bytes: usize) {
        self.bytes.iter_mut().for_each(|permit| drop(permit.split(bytes)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(room: &Room, body_bytes: usize) -> (Vec<Place<'_>>, Reason) {
        let (head, mut places) = (http::Request::new(()).into_parts().0, Vec::new());
        loop {
            match room.enter(&head, body_bytes) {
                Ok(place) => places.push(place),
                Err(reason) => return (places, reason),
            }
        }
    }

    #[test]
    fn each_bound_is_named_and_leaving_frees_it() {
        let gateway = GatewayBytes::default();
        let [a, b, c] = [(); 3].map(|()| Room::within(gateway.clone()));
        let (small, reason) = fill(&a, 100);
        assert_eq!((small.len(), reason), (REQUESTS_PER_DEPLOYMENT, Reason::TooManyRequests));
        let (mut large, reason) = fill(&b, 1 << 20);
        assert_eq!(reason, Reason::TooManyBytes);
        let (_rest, reason) = fill(&c, 1 << 20);
        assert_eq!(reason, Reason::GatewayFull);

        large[..2].iter_mut().for_each(|place| place.give_back(1 << 20));
        assert!(!fill(&c, 1 << 20).0.is_empty());
        drop(small);
        assert!(a.is_empty());
        assert_eq!(fill(&c, 1 << 20).1, Reason::TooManyBytes);
    }
}
