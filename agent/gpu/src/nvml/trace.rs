//! Lets a check listen to the NVML calls of one thread, so that it covers just what the agent does.

use std::cell::OnceCell;
use std::sync::mpsc::Sender;

use nvml_wrapper::error::NvmlError;

use super::check::{Event, Outcome};

thread_local! {
    static LISTENER: OnceCell<Sender<Event>> = const { OnceCell::new() };
}

pub fn listen(listener: Sender<Event>) {
    LISTENER.with(|cell| drop(cell.set(listener)));
}

pub fn tell(event: impl FnOnce() -> Event) {
    LISTENER.with(|cell| cell.get().map(|listener| listener.send(event()).is_ok()));
}

/// `function` is the name in nvml.h of what `call` calls.
pub fn traced<T>(
    function: &'static str,
    call: impl FnOnce() -> Result<T, NvmlError>,
) -> Result<T, NvmlError> {
    tell(|| Event::Calling(function));
    let answer = call();
    tell(|| Event::Returned(Outcome::of(answer.as_ref().err())));
    answer
}
