//! Other paths by which the settings let a listener's routes be reached.

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Redirect};

#[derive(Clone, Default, PartialEq)]
pub struct Paths {
    /// Each route is served below this too. It is empty, or starts with a slash and does not end with one.
    pub prefix: String,
    /// Whether `/metrics` is `/metrics/per-object`.
    pub per_object: bool,
}

impl Paths {
    pub(super) fn around(self, routes: Router) -> Router {
        if self == Self::default() {
            return routes;
        }
        // A layer of the inner router would run only once the route has been chosen.
        Router::new().fallback_service(routes).layer(from_fn(move |mut request: Request, next: Next| {
            let is_prefix = !self.prefix.is_empty() && request.uri().path() == self.prefix;
            // The console's links are relative to its folder.
            let redirect = is_prefix.then(|| Redirect::permanent(&format!("{}/", self.prefix)));
            let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
            if let Ok(uri) = format!("{}{query}", self.route_of(request.uri().path())).parse() {
                *request.uri_mut() = uri;
            }
            async move {
                match redirect {
                    Some(redirect) => redirect.into_response(),
                    None => next.run(request).await,
                }
            }
        }))
    }

    fn route_of<'a>(&self, path: &'a str) -> &'a str {
        match path.strip_prefix(&self.prefix).filter(|rest| rest.starts_with('/')).unwrap_or(path) {
            "/metrics" if self.per_object => "/metrics/per-object",
            route => route,
        }
    }
}
