//! Counts what requests get from the model server, which says more than its health check does.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Method;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use parking_lot::Mutex;

/// Of all requests, and of those that ask for work. A server's HTTP front goes on listing its
/// models after its engine has hung.
#[derive(Default)]
pub struct Progress(Mutex<[Count; 2]>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// Requests that the server has whole, and has given no byte of body for. The head of a
    /// stream does not count, since a hung engine's front still sends that.
    pub unanswered: u64,
    /// Answers that have begun, and wait for the server and not for their reader.
    pub paused: u64,
    /// Of answers' bodies, so far.
    pub pieces: u64,
}

impl Progress {
    pub fn follow(self: &Arc<Self>, method: &Method) -> Arc<Followed> {
        let classes = if method.is_safe() { 1 } else { 2 };
        Arc::new(Followed { progress: self.clone(), classes, stage: Mutex::new(Stage::Arriving) })
    }

    pub fn counts(&self) -> [Count; 2] {
        *self.0.lock()
    }

    pub fn pieces(&self) -> u64 {
        self.counts()[0].pieces
    }
}

/// One request.
pub struct Followed {
    progress: Arc<Progress>,
    classes: usize,
    stage: Mutex<Stage>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Arriving,
    Unanswered,
    Flowing,
    Paused,
}

impl Followed {
    /// Until now the server may have been waiting for the client.
    pub fn sent(&self) {
        self.step(Some(Stage::Arriving), Stage::Unanswered, 0);
    }

    pub fn answered(&self) {
        self.step(None, Stage::Flowing, 1);
    }

    fn step(&self, only_from: Option<Stage>, to: Stage, pieces: u64) {
        let mut stage = self.stage.lock();
        if only_from.is_some_and(|from| from != *stage) {
            return;
        }
        let from = std::mem::replace(&mut *stage, to);
        let moved = |count: u64, stage| count + u64::from(to == stage) - u64::from(from == stage);
        for count in &mut self.progress.0.lock()[..self.classes] {
            count.unanswered = moved(count.unanswered, Stage::Unanswered);
            count.paused = moved(count.paused, Stage::Paused);
            count.pieces += pieces;
        }
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.step(None, Stage::Flowing, 0);
    }
}

/// The body of a followed request's answer.
pub struct Answer(pub Incoming, pub Arc<Followed>);

impl Body for Answer {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let polled = Pin::new(&mut self.0).poll_frame(context);
        match polled {
            Poll::Ready(Some(Err(_))) => {}
            Poll::Ready(_) => self.1.answered(),
            Poll::Pending => self.1.step(Some(Stage::Flowing), Stage::Paused, 0),
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
