//! Makes the operating system's randomness follow the seed.
//!
//! tokio's `select!`, openraft and the standard library all draw on `getrandom`, and none can be given a seed. So this
//! test program has a `getrandom` of its own, which the linker prefers to libc's.

use std::cell::RefCell;

use fastrand::Rng;
use libc::{c_uint, c_void, size_t, ssize_t};

thread_local! {
    static SEEDED: RefCell<Option<Rng>> = const { RefCell::new(None) };
}

/// For the calling thread, which must not have drawn any randomness yet.
pub fn seed(seed: u64) {
    SEEDED.set(Some(Rng::with_seed(seed)));
}

/// # Safety
/// As for libc's: `buffer` has room for `length` bytes.
#[expect(unsafe_code, reason = "standing in for a function of libc is the only way to seed its callers")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: size_t, flags: c_uint) -> ssize_t {
    SEEDED.with_borrow_mut(|seeded| match seeded {
        // SAFETY: the caller's promise is the one that the system call needs.
        None => unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) as ssize_t },
        Some(random) => {
            // SAFETY: each offset is within the buffer.
            (0..length).for_each(|offset| unsafe { buffer.cast::<u8>().add(offset).write(random.u8(..)) });
            length as ssize_t
        }
    })
}
