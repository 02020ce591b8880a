//! Has the kernel say when the wall clock is set, so that an idle node need not look.

use std::convert::Infallible;
use std::io;

use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

pub async fn watch(on_step: impl Fn()) -> io::Result<Infallible> {
    let timer = timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
    let never = Itimerspec { it_interval: Timespec::default(), it_value: Timespec { tv_sec: i64::MAX, tv_nsec: 0 } };
    timerfd_settime(&timer, TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET, &never)?;
    // It is no pipe, but is polled and read like one.
    let mut timer = pipe::Receiver::from_owned_fd_unchecked(timer)?;
    loop {
        // Each step fails one read, and the timer stays set for the next.
        match timer.read(&mut [0; 8]).await {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::CANCELED) => return Err(error),
            _ => on_step(),
        }
    }
}
