//! The C functions that berth calls, with the signatures in nvml.h.
//!
//! An output is declared as [`Out`], which has the layout of a nullable C pointer. So only arrays
//! need unsafe code.
#![allow(unsafe_code)]

/// Exports each function under its own name, turning its `Answer<()>` into a return code.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> nvmlReturn_t {
            fn answer($($argument: $type),*) -> Answer<()> $body
            answer($($argument),*).err().unwrap_or(SUCCESS)
        }
    )*};
}

mod cards;
mod mig;
mod watching;

use std::mem::MaybeUninit;

use crate::driver::{ARGUMENT_VERSION_MISMATCH, Answer, INSUFFICIENT_SIZE, INVALID_ARGUMENT};

type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn put<T>(out: Out<T>, value: T) -> Answer<()> {
    out.ok_or(INVALID_ARGUMENT)?.write(value);
    Ok(())
}

/// A struct's version holds its size, so this catches a caller with another layout.
fn check_version<T>(given: u32, number: u32) -> Answer<()> {
    (given == size_of::<T>() as u32 | number << 24).then_some(()).ok_or(ARGUMENT_VERSION_MISMATCH)
}

/// A pointer to an array that the caller provides.
#[repr(transparent)]
struct Array<T>(*mut T);

impl<T: Copy> Array<T> {
    fn copy(self, room: usize, items: &[T]) -> Answer<()> {
        if !items.is_empty() && (self.0.is_null() || items.len() > room) {
            return Err(INSUFFICIENT_SIZE);
        }
        for (index, item) in items.iter().enumerate() {
            // SAFETY: only a C caller makes an `Array`, and nvml.h has it provide this much room.
            unsafe { self.0.add(index).write(*item) };
        }
        Ok(())
    }

    /// `count` says how much room there is, and is told how much is needed.
    fn put(self, count: Option<&mut u32>, items: &[T]) -> Answer<()> {
        let room = std::mem::replace(count.ok_or(INVALID_ARGUMENT)?, items.len() as u32);
        self.copy(room as usize, items)
    }

    /// For the MIG calls, whose caller must have room for the most there can be, or pass null.
    fn put_all(self, count: Out<u32>, items: &[T]) -> Answer<()> {
        put(count, items.len() as u32)?;
        if self.0.is_null() { Ok(()) } else { self.copy(items.len(), items) }
    }
}

impl Array<u8> {
    fn put_text(self, size: u32, text: &str) -> Answer<()> {
        self.copy(size as usize, &[text.as_bytes(), &[0]].concat())
    }
}
