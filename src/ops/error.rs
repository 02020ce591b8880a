//! Why an operation has not been carried out.

use crate::exception::Exception;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input is at fault. It may be a summary and then a line for each fault.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// Something that exists is in the way.
    #[error("{0}")]
    Conflict(String),
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Internal(String),
    #[error("{}", .0.text)]
    Broker(Exception),
}

impl Error {
    pub(super) fn internal(cause: impl ToString) -> Self {
        Self::Internal(cause.to_string())
    }
}

impl From<Exception> for Error {
    fn from(exception: Exception) -> Self {
        Self::Broker(exception)
    }
}
