//! Import and export of all that is declared, in RabbitMQ's file format.

mod access;
mod budget;
pub mod describe;
mod export;
mod findings;
pub mod forms;
mod import;
pub mod limits;
mod plan;
mod read;
mod review;
mod settings;
mod topology;

pub(super) use access::{Access, Additions};
pub(super) use budget::check_room;
pub use export::document as export;
pub(super) use import::import_stored;
pub use import::{MAX_FILE_SIZE, Options, Report, import, import_at_start, read_file};
