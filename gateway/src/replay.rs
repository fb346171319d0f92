//! A request body that streams, yet can be sent again for as long as it may be refused.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use berth_proxy::body::BoxError;
use berth_proxy::hop::{HTTP1_BUFFER, MOST_SENT_BEFORE_ADMISSION, STREAM_WINDOW};
use bytes::Bytes;
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming};
use parking_lot::Mutex;

/// An HTTP/1.1 client is seen to leave only once all that it sent has been read.
const READ_AHEAD: usize = 256 << 10;
/// What a connection takes in of a body that nobody reads. HTTP/1.1's buffers are smaller.
const MOST_UNREAD: usize = STREAM_WINDOW as usize;
const DISCARD_LIMIT: Duration = Duration::from_secs(10);

pub struct Replay {
    /// `None` if all of it is at hand.
    recording: Option<Arc<Mutex<Recording>>>,
    whole: Bytes,
}

struct Recording {
    source: Incoming,
    ended: bool,
    /// All that has been read, until it can no longer be needed.
    kept: Option<Kept>,
    attempt: u32,
    client_failed: bool,
}

#[derive(Default)]
struct Kept {
    /// Copied, since many tiny chunks would each pin a whole read buffer.
    data: Vec<u8>,
    trailers: Option<HeaderMap>,
}

impl Replay {
    pub fn new(source: Incoming) -> Self {
        let recording = (!source.is_end_stream()).then(|| {
            let kept = Some(Kept::default());
            Arc::new(Mutex::new(Recording {
                source,
                ended: false,
                kept,
                attempt: 0,
                client_failed: false,
            }))
        });
        Self { recording, whole: Bytes::new() }
    }

    pub fn whole(whole: Bytes) -> Self {
        Self { recording: None, whole }
    }

    /// The body from its start, if that is still possible. Earlier attempts fail from now on.
    pub fn attempt(&self) -> Option<Attempt> {
        let Some(shared) = &self.recording else {
            return Some(Attempt { data: self.whole.clone(), ..Attempt::empty() });
        };
        let mut recording = shared.lock();
        recording.attempt += 1;
        let Kept { data, trailers } = recording.kept.as_ref()?;
        Some(Attempt {
            data: Bytes::copy_from_slice(data),
            trailers: trailers.clone(),
            live: (!recording.ended).then(|| (shared.clone(), recording.attempt)),
        })
    }

    /// For a request that waits. Reads to the end of the body, or to [`READ_AHEAD`].
    pub async fn read_ahead(&self) {
        let Some(shared) = &self.recording else { return };
        shared.lock().attempt += 1;
        poll_fn(|context| {
            let recording = &mut *shared.lock();
            while !recording.ended
                && recording.kept.as_ref().is_some_and(|kept| kept.data.len() < READ_AHEAD)
            {
                ready!(recording.poll_frame(context));
            }
            recording.kept.iter_mut().for_each(|kept| kept.data.shrink_to_fit());
            Poll::Ready(())
        })
        .await;
    }

    /// The memory that it can come to hold while it waits, however long it is.
    pub fn most_held(&self) -> usize {
        let Some(shared) = &self.recording else { return self.whole.len() };
        let Recording { source, ended, kept, .. } = &*shared.lock();
        let read = kept.as_ref().map_or(0, |kept| kept.data.len());
        let left = if *ended { Some(0) } else { source.size_hint().upper() };
        let most = READ_AHEAD.saturating_sub(read) + HTTP1_BUFFER + MOST_UNREAD;
        let held = read + left.map_or(most, |left| left.min(most as u64) as usize);
        // A connection's read buffer grows with the body, and stays that large.
        held + held.min(HTTP1_BUFFER)
    }

    /// A client that is still sending would otherwise get a reset in place of its answer.
    pub fn discard(self) {
        let Some(shared) = self.recording else { return };
        let mut recording = shared.lock();
        (recording.kept, recording.attempt) = (None, recording.attempt + 1);
        drop(recording);
        let to_the_end = poll_fn(move |context| {
            let mut recording = shared.lock();
            while !recording.ended && !recording.client_failed {
                ready!(recording.poll_frame(context));
            }
            Poll::Ready(())
        });
        tokio::spawn(tokio::time::timeout(DISCARD_LIMIT, to_the_end));
    }

    pub fn admitted(self) {
        if let Some(shared) = self.recording {
            shared.lock().kept = None;
        }
    }

    pub fn client_failed(&self) -> bool {
        self.recording.as_ref().is_some_and(|shared| shared.lock().client_failed)
    }
}

/// What earlier attempts read, and then the rest as it arrives.
pub struct Attempt {
    data: Bytes,
    trailers: Option<HeaderMap>,
    live: Option<(Arc<Mutex<Recording>>, u32)>,
}

impl Attempt {
    pub fn empty() -> Self {
        Self { data: Bytes::new(), trailers: None, live: None }
    }
}

impl Body for Attempt {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.data.is_empty() {
            // hyper takes one frame more than flow control lets it send. In one piece, each refused
            // attempt would go on to the live body, and add to what must be kept.
            let length = self.data.len().min(HTTP1_BUFFER);
            return Poll::Ready(Some(Ok(Frame::data(self.data.split_to(length)))));
        }
        if let Some(trailers) = self.trailers.take() {
            return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
        }
        let Some((shared, attempt)) = &self.live else { return Poll::Ready(None) };
        let mut recording = shared.lock();
        if recording.attempt != *attempt {
            return Poll::Ready(Some(Err("the request went to another replica".into())));
        }
        let frame = ready!(recording.poll_frame(context));
        let ended = recording.ended;
        drop(recording);
        if ended {
            self.live = None;
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.data.is_empty() && self.trailers.is_none() && self.live.is_none()
    }
}

impl Recording {
    fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.source).poll_frame(context));
        self.note(frame.as_ref());
        Poll::Ready(frame)
    }

    fn note(&mut self, frame: Option<&hyper::Result<Frame<Bytes>>>) {
        match (frame, &mut self.kept) {
            (None, _) => self.ended = true,
            (Some(Err(_)), _) => (self.client_failed, self.kept) = (true, None),
            (Some(Ok(frame)), kept) => {
                self.ended = self.source.is_end_stream();
                if let Some(kept) = kept {
                    kept.data.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
                    kept.trailers = frame.trailers_ref().cloned();
                }
                kept.take_if(|kept| kept.data.len() > MOST_SENT_BEFORE_ADMISSION);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use berth_proxy::hop;
    use http::{Request, Response};
    use http_body_util::{Empty, Full};
    use hyper::server::conn::{http1, http2};
    use hyper::service::service_fn;
    use hyper_util::rt::{TokioExecutor, TokioIo};

    use super::*;

    fn pipe() -> (TokioIo<tokio::io::DuplexStream>, TokioIo<tokio::io::DuplexStream>) {
        let (near, far) = tokio::io::duplex(HTTP1_BUFFER);
        (TokioIo::new(near), TokioIo::new(far))
    }

    async fn upload(bytes: usize) -> Incoming {
        let ((near, far), (arrive, mut arrived)) = (pipe(), tokio::sync::mpsc::unbounded_channel());
        let hand_over = service_fn(move |request: Request<Incoming>| {
            arrive.send(request.into_body()).unwrap();
            std::future::pending::<Result<Response<Empty<Bytes>>, Infallible>>()
        });
        tokio::spawn(
            http1::Builder::new().max_buf_size(HTTP1_BUFFER).serve_connection(far, hand_over),
        );
        let (mut client, connection) = hyper::client::conn::http1::handshake(near).await.unwrap();
        tokio::spawn(connection);
        let request = Request::post("/").body(Full::new(Bytes::from(vec![0; bytes]))).unwrap();
        tokio::spawn(async move { client.send_request(request).await });
        arrived.recv().await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_body_can_be_refused_any_number_of_times() {
        let (near, far) = pipe();
        let refuse = service_fn(async |_unread: Request<Incoming>| {
            // Paused time passes only once all that can be sent has been.
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new()))
        });
        let mut supervisor = http2::Builder::new(TokioExecutor::new());
        tokio::spawn(
            supervisor.initial_stream_window_size(STREAM_WINDOW).serve_connection(far, refuse),
        );
        let (mut sender, connection) = hop::client().handshake(near).await.unwrap();
        tokio::spawn(connection);

        let body = Replay::new(upload(8 << 20).await);
        for refusals in 0..50 {
            let attempt =
                body.attempt().unwrap_or_else(|| panic!("lost after {refusals} refusals"));
            sender.send_request(Request::post(hop::ORIGIN).body(attempt).unwrap()).await.unwrap();
        }
    }
}
