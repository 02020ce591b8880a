//! `/api/channels`.

use std::sync::Arc;

use axum::extract::Path;
use axum::response::Response;

use super::{Api, Caller, Error, Object, Others, Routes, Scope, State, View, Who, connections, consumers, traffic};
use crate::client::{ChannelReport, Connection};
use crate::message::Millis;

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/channels", Who::Management, list)
        .get("/api/channels/{name}", Who::Management, show)
        .get("/api/vhosts/{vhost}/channels", Who::Observer, list)
        .get("/api/connections/{name}/channels", Who::Management, list_of_connection)
}

struct Channel {
    connection: Arc<Connection>,
    number: u16,
    report: ChannelReport,
}

impl Channel {
    fn name(&self) -> String {
        connections::channel_name(&self.connection, self.number)
    }
}

fn of(connection: Arc<Connection>) -> impl Iterator<Item = Channel> {
    connection.channels().into_iter().map(move |(number, report)| Channel {
        connection: connection.clone(),
        number,
        report,
    })
}

async fn list(api: State, scope: Scope, others: Others, view: View) -> Result<Response, Error> {
    let connections = connections::within(&api, &scope);
    let own = || connections.into_iter().flat_map(of).collect();
    view.list_across((&others, "name"), own, Channel::name, move |one, out| describe(&api, one, out)).await
}

async fn list_of_connection(
    api: State,
    caller: Caller,
    Path(name): Path<String>,
    others: Others,
    view: View,
) -> Result<Response, Error> {
    match connections::find(&api, &caller, &name) {
        Ok(found) => view.list(|| of(found).collect(), Channel::name, move |one, out| describe(&api, one, out)).await,
        Err(failure) => others.fall_back(failure).await,
    }
}

async fn show(
    api: State,
    caller: Caller,
    Path(wanted): Path<String>,
    others: Others,
    view: View,
) -> Result<Response, Error> {
    let missing = || Error::not_found(format_args!("no channel '{wanted}'"));
    let connection = match connections::find(&api, &caller, wanted.rsplit_once(" (").ok_or_else(missing)?.0) {
        Ok(connection) => connection,
        Err(failure) => return others.fall_back(failure).await,
    };
    let vhost = api.broker.vhost(&connection.vhost)?;
    let channel = of(connection).find(|one| one.name() == wanted).ok_or_else(missing)?;
    view.show(move |out| {
        describe(&api, &channel, out);
        let place = (channel.connection.id, channel.number);
        let own = consumers::within(&[vhost], |one| (one.spec.session, one.spec.channel) == place);
        out.put_with("consumer_details", || Vec::from_iter(own.iter().map(|one| consumers::describe(&api, one))));
        if out.has_stats() {
            out.put_with("deliveries", || consumers::deliveries(&own, "queue", consumers::queue));
            // A channel does not count by exchange. Nor does RabbitMQ's in the rates mode `basic`.
            out.put_with("publishes", Vec::<bool>::new);
        }
    })
    .await
}

fn describe(api: &Api, &Channel { ref connection, number, report }: &Channel, out: &mut Object<'_>) {
    out.put_with("name", || connections::channel_name(connection, number));
    out.put_with("pid", || connections::pid(api, connection.id, number));
    out.put_with("connection", || connections::pid(api, connection.id, 0));
    out.put_with("connection_details", || connections::details(connection));
    out.put("number", number);
    out.put("node", api.name());
    out.put("user", &connection.user);
    out.put("user_who_performed_action", &connection.user);
    out.put("vhost", &connection.vhost);
    out.put("state", "running");
    out.put("confirm", report.confirm);
    out.put("transactional", report.transactional);
    out.put("consumer_count", report.consumers);
    out.put("prefetch_count", report.prefetch);
    out.put("global_prefetch_count", report.global_prefetch);
    out.put("messages_unacknowledged", report.unacked);
    out.put("messages_unconfirmed", report.unconfirmed);
    out.put("messages_uncommitted", report.uncommitted_messages);
    out.put("acks_uncommitted", report.uncommitted_acks);
    if out.has_stats() {
        traffic::idle_since(report.time.max(connection.connected_at), out);
        out.nest("message_stats", |out| traffic::of_clients(&connection.traffic(Some(number), Millis::now()), out));
    }
}
