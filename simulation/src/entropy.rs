//! Replaces the C library's `getrandom`, so that the random numbers of libraries such as openraft replay too.

use std::cell::RefCell;
use std::ffi::c_uint;

thread_local! {
    static ENTROPY: RefCell<fastrand::Rng> = const { RefCell::new(fastrand::Rng::with_seed(0)) };
}

pub fn seed(seed: u64) {
    ENTROPY.set(fastrand::Rng::with_seed(seed));
}

/// # Safety
///
/// `buffer` must be valid for `len` bytes, as for the function that this replaces.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, len: usize, _flags: c_uint) -> isize {
    for offset in 0..len {
        // SAFETY: the offset is within the caller's buffer.
        unsafe { buffer.add(offset).write(ENTROPY.with_borrow_mut(|rng| rng.u8(..))) };
    }
    len as isize
}
