//! What surrounds each NVML call of one thread: a check can listen to it, so that it covers just
//! what the agent does, and a deadline can forestall it.

use std::cell::{Cell, OnceCell};
use std::sync::mpsc::Sender;
use std::time::Instant;

use nvml_wrapper::error::NvmlError;

use super::check::{Event, Outcome};

thread_local! {
    static LISTENER: OnceCell<Sender<Event>> = const { OnceCell::new() };
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn listen(listener: Sender<Event>) {
    LISTENER.with(|cell| drop(cell.set(listener)));
}

pub fn tell(event: impl FnOnce() -> Event) {
    LISTENER.with(|cell| cell.get().map(|listener| listener.send(event()).is_ok()));
}

/// A call cannot be interrupted, but those that would begin after `deadline` fail at once.
pub fn until<T>(deadline: Instant, calls: impl FnOnce() -> T) -> T {
    DEADLINE.set(Some(deadline));
    let answer = calls();
    DEADLINE.set(None);
    answer
}

/// `function` is the name in nvml.h of what `call` calls.
pub fn traced<T>(
    function: &'static str,
    call: impl FnOnce() -> Result<T, NvmlError>,
) -> Result<T, NvmlError> {
    let is_late = DEADLINE.get().is_some_and(|deadline| Instant::now() >= deadline);
    // Freeing asks nothing of a card, and would otherwise leak.
    if is_late && !function.ends_with("Free") {
        return Err(NvmlError::Timeout);
    }
    tell(|| Event::Calling(function));
    let answer = call();
    tell(|| Event::Returned(Outcome::of(answer.as_ref().err())));
    answer
}
