//! `/exchanges`.

use super::body::Body;
use super::names;
use super::reply::{Answer, Failure, Reply};
use crate::broker::ExchangeSpec;
use crate::client::Session;
use crate::exception::Resource;
use crate::message::amqp10::Value;

pub async fn declare(session: &Session, name: String, body: Value<'_>) -> Answer {
    let body = Body::new(body, "exchange property", &["type", "durable", "auto_delete", "internal", "arguments"])?;
    names::check_exchange(&name)?;
    if session.find_exchange(&name).is_err() {
        names::check_not_reserved(Resource::exchange(&session.vhost.name, &name))?;
    }
    let spec = ExchangeSpec {
        name,
        kind: body.text("type")?.unwrap_or("direct").into(),
        durable: body.flag("durable", true)?,
        auto_delete: body.flag("auto_delete", false)?,
        internal: body.flag("internal", false)?,
        arguments: body.arguments()?,
    };
    Ok(Reply::no_content(session.declare_exchange(spec).await.map_err(Failure::of_declare)?.position))
}

pub async fn delete(session: &Session, name: &str) -> Answer {
    names::check_exchange(name)?;
    names::check_not_reserved(Resource::exchange(&session.vhost.name, name))?;
    Ok(Reply::no_content(session.delete_exchange(name, false).await?.position))
}
