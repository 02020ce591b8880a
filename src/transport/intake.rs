//! Whether the listeners take new clients.

use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Intake {
    #[default]
    Open,
    /// A new connection is closed at once.
    Suspended,
    /// The same, and the node says that it is under maintenance.
    Maintenance,
}

/// One for all of a node's messaging listeners.
pub type SharedIntake = Arc<Mutex<Intake>>;
