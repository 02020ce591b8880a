//! The table of routes. It is the only way to a router, and takes no route without being told who may call it.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::handler::Handler;
use axum::http::{Method, StatusCode, header};
use axum::middleware::{map_request, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{self, MethodFilter};
use axum::{Json, Router};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use url::form_urlencoded;

use super::{Who, browser, error, login, others};
use crate::admin::{Api, Error};
use crate::events::Actor;

#[derive(Default)]
pub struct Routes(Vec<Route>);

struct Route {
    method: Method,
    filter: MethodFilter,
    path: String,
    who: Who,
    takes_conditions: bool,
    handler: AnyHandler,
}

/// One type for all, so that axum's routing is compiled once and not for each handler.
type AnyHandler = Arc<dyn Fn(Request, Arc<Api>) -> BoxFuture<'static, Response> + Send + Sync>;

fn erase<T: 'static>(handler: impl Handler<T, Arc<Api>>) -> AnyHandler {
    Arc::new(move |request, api| Box::pin(handler.clone().call(request, api)))
}

macro_rules! methods {
    ($($name:ident $method:ident),*) => {$(
        pub fn $name<T: 'static>(self, path: &str, who: Who, handler: impl Handler<T, Arc<Api>>) -> Self {
            self.with(Method::$method, MethodFilter::$method, path, who, erase(handler))
        }
    )*};
}

impl Routes {
    pub fn new() -> Self {
        Self::default()
    }

    methods!(get GET, put PUT, post POST, patch PATCH, delete DELETE);

    fn with(mut self, method: Method, filter: MethodFilter, path: &str, who: Who, handler: AnyHandler) -> Self {
        self.0.push(Route { method, filter, path: path.into(), who, takes_conditions: false, handler });
        self
    }

    /// Says that the last route reads `dry_run` or `if-` conditions from its query, and refuses those it does not know.
    pub fn conditional(mut self) -> Self {
        if let Some(route) = self.0.last_mut() {
            route.takes_conditions = true;
        }
        self
    }

    pub fn merge(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    /// Adds a route that lists the others.
    pub fn with_index(self, path: &str, who: Who) -> Self {
        let row = |method: &Method, path: &str, who| json!({"method": method.as_str(), "path": path, "who": who});
        let rows = self.0.iter().map(|route| row(&route.method, &route.path, route.who));
        let index: Arc<Value> = Arc::new(rows.chain([row(&Method::GET, path, who)]).collect());
        self.get(path, who, move || std::future::ready(Json(index.clone())))
    }

    /// Answers OPTIONS with each path's methods. It needs no login, and grants nothing to another site.
    fn options(&self) -> Router<Arc<Api>> {
        let mut methods = BTreeMap::<&str, Vec<&str>>::new();
        for Route { method, path, .. } in &self.0 {
            let allowed = methods.entry(path).or_default();
            allowed.extend((*method == Method::GET).then_some("HEAD"));
            allowed.push(method.as_str());
        }
        methods.into_iter().fold(Router::new(), |router, (path, methods)| {
            let allow = [(header::ALLOW, format!("{}, OPTIONS", methods.join(", ")))];
            router.route(path, routing::options(move || std::future::ready(allow.clone())))
        })
    }

    pub fn into_router(self, api: &Arc<Api>) -> Router {
        let options = self.options();
        let guarded = self.0.into_iter().fold(
            options,
            |router, Route { method, filter, path, who, takes_conditions, handler }| {
                let handler = if takes_conditions || method == Method::GET { handler } else { unconditional(handler) };
                let guarded =
                    move |State(api): State<Arc<Api>>, request: Request| guard(api, who, handler.clone(), request);
                router.route(&path, routing::on(filter, guarded))
            },
        );
        let guarded = guarded
            .method_not_allowed_fallback(async || {
                Error::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
            })
            .fallback(async || Error::not_found("no such route"))
            .with_state::<()>(api.clone());
        // A router's layers run after it has chosen a route, so another router goes around it.
        Router::new()
            .fallback_service(guarded)
            .layer(map_request(drop_last_slash))
            .layer(map_response(error::as_json))
            .layer(map_response(browser::protect))
    }
}

/// Unknown parameters are ignored, as in RabbitMQ, but not one that is meant to hold the change back.
fn unconditional(handler: AnyHandler) -> AnyHandler {
    Arc::new(move |request, api| {
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let condition = query.map(|(name, _)| name.into_owned()).find(|name| {
            let letters = name.to_lowercase().replace(['-', '_'], "");
            letters == "dryrun" || letters.starts_with("if")
        });
        let Some(name) = condition else { return handler(request, api) };
        let refusal =
            Error::bad_request(format_args!("this route does not take '{name:.100}', so nothing was changed"));
        Box::pin(std::future::ready(refusal.into_response()))
    })
}

/// Runs before any of the body is read.
async fn guard(api: Arc<Api>, who: Who, handler: AnyHandler, request: Request) -> Result<Response, Error> {
    let (mut parts, body) = request.into_parts();
    browser::refuse_other_sites(&parts)?;
    let mut actor = None;
    if who != Who::Anyone {
        let caller = match login::identify(&api, &parts).await {
            Ok(caller) => caller,
            Err(refusal) => return Ok((browser::challenge(&parts.headers), refusal).into_response()),
        };
        caller.require(who)?;
        // While the app is stopped, only the routes about the process itself answer.
        if !parts.uri.path().starts_with("/api/node/") {
            api.require_running()?;
        }
        let names = RawPathParams::from_request_parts(&mut parts, &()).await.map_err(Error::bad_request)?;
        if let Some((_, name)) = names.iter().find(|&(key, _)| key == "vhost" && !caller.is(Who::Administrator)) {
            // A missing one is not left to the handler, since it may have been created by the time the body has come.
            let vhost = api.broker.vhost(name)?;
            if !(who == Who::Observer && caller.is(Who::Monitoring) || caller.is_admitted_to(&vhost).await?) {
                let user = caller.name().unwrap_or_default();
                return Err(Error::unauthorized(format_args!("access to vhost '{name}' refused for user '{user}'")));
            }
        }
        actor = Some(others::actor(&caller, &parts).into());
        parts.extensions.insert(caller);
    }
    Ok(Actor::scope(actor, handler(Request::from_parts(parts, body), api)).await)
}

/// Clients write `queues/` for `queues`. In a DELETE it may stand for an empty name, and must not widen the request.
async fn drop_last_slash(mut request: Request) -> Request {
    let path = request.uri().path().strip_suffix('/').filter(|path| !path.is_empty());
    if let Some(path) = path.filter(|_| request.method() != Method::DELETE)
        && let Ok(uri) = format!("{path}?{}", request.uri().query().unwrap_or_default()).parse()
    {
        *request.uri_mut() = uri;
    }
    request
}
