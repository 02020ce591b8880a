//! The optional parts, the exchange types that spread messages, and those that users install.

mod modules;
mod spreading;
mod switches;
