//! A client's request whose answer may have to wait for the disk or for other nodes.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::session::Session;
use crate::broker::Position;
use crate::exception::Exception;

/// It holds no thread while it waits. The connection polls it, and dropping it gives up on the answer.
pub struct Request<T>(BoxFuture<'static, Result<T, Exception>>);

impl<T: Send + 'static> Request<T> {
    pub fn new(work: impl Future<Output = Result<T, Exception>> + Send + 'static) -> Self {
        Self(work.boxed())
    }

    /// A declare or the like. It sees every earlier change of definitions, and is answered once the position that it
    /// returns is on disk. It returns none if the client wants no answer.
    pub fn change<P: Into<Option<Position>> + Send, F: Future<Output = Result<(T, P), Exception>> + Send>(
        session: &Arc<Session>,
        work: impl FnOnce(Arc<Session>) -> F + Send + 'static,
    ) -> Self {
        let session = session.clone();
        Self::new(async move {
            session.broker.catch_up().await;
            let (answer, position) = work(session.clone()).await?;
            let position: Option<Position> = position.into();
            if let Some(position) = position {
                session.synced(position).await?;
            }
            Ok(answer)
        })
    }

    /// Most requests are answered at once.
    pub fn try_now(&mut self) -> Option<Result<T, Exception>> {
        self.0.as_mut().now_or_never()
    }

    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<T, Exception>> {
        self.0.poll_unpin(context)
    }
}

impl<T> IntoFuture for Request<T> {
    type Output = Result<T, Exception>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.0
    }
}
