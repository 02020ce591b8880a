//! The management node. fe2o3-amqp cannot give two links one name, so the frames are made by hand.

use leveret::message::amqp10::{Properties, Sections, Value as Item, Writer, section};

use super::raw::{self, Attach, Fields, LinkTarget, Open, Raw, Source, Target, Transfer};
use super::*;

pub struct Manager {
    pub raw: Raw,
    requests: u32,
}

fn write(value: &Value, out: &mut Writer<'_>) {
    match value {
        Value::Null => out.null(),
        Value::Bool(flag) => out.put(*flag),
        Value::Number(number) => out.put(number.as_i64()),
        Value::String(text) => out.string(text),
        Value::Array(items) => out.list(|list| items.iter().for_each(|item| write(item, list))),
        Value::Object(fields) => out.map(|map| fields.iter().for_each(|(key, value)| write(value, map.string(key)))),
    };
}

fn read(item: Item<'_>) -> Value {
    match item {
        Item::Null => Value::Null,
        Item::Bool(flag) => flag.into(),
        Item::String(_) => item.as_str().into(),
        Item::List(_) | Item::Array(_) => item.multiple().map(read).collect(),
        Item::Map(map) => map.iter().map(|(key, value)| (key.as_str().unwrap(), read(value))).collect(),
        _ => json!(item.as_integer().unwrap()),
    }
}

impl Manager {
    fn connect(broker: &Broker, user: &str) -> Self {
        Self::log_in(broker, user, "guest")
    }

    /// Its links have the handles 0 and 1.
    pub fn log_in(broker: &Broker, user: &str, password: &str) -> Self {
        let mut raw = Raw::opened(broker, format!("\0{user}\0{password}").as_bytes(), Open::default()).begun();
        let (address, paired) = (Some("/management"), Fields::new(|map| _ = map.symbol("paired").put(true)));
        let half = raw::settled(Attach {
            name: "pair",
            source: Some(Source { address, ..Source::default() }),
            target: Some(LinkTarget::Node(Target { address, ..Target::default() })),
            properties: paired.map(),
            ..Attach::default()
        });
        raw.send(raw::Performative::Attach(Attach { initial_delivery_count: Some(0), ..half }));
        raw.expect("attach 0, flow 0 count=0 credit=8");
        raw.attach(Attach { handle: 1, is_receiver: true, ..half });
        raw.credit(1, (0, 1000), "");
        Self { raw, requests: 0 }
    }

    /// `request` is a method and a path. Returns the status and the body, or what has come in their place.
    pub fn ask_with(&mut self, request: &str, body: impl FnOnce(&mut Writer<'_>)) -> (u16, Value) {
        let ((method, path), mut message) = (request.split_once(' ').unwrap(), Vec::new());
        self.requests += 1;
        let (message_id, mut out) = (Item::ULong(self.requests.into()), Writer::new(&mut message));
        // Out of order, as RabbitMQ's Python client has it.
        body(out.described(section::VALUE));
        Properties {
            message_id,
            subject: method.into(),
            to: path.into(),
            reply_to: "$me".into(),
            ..Properties::default()
        }
        .write(&mut out);
        let transfer = Transfer { settled: true, ..self.raw.delivery(0) };
        self.raw.transfer(transfer, &message);
        let reply = std::iter::repeat_with(|| self.raw.next()).find(|reply| !reply.starts_with("flow")).unwrap();
        if !reply.ends_with(" settled") {
            return (0, reply.into());
        }
        let reply = Sections::decode(&self.raw.payload).unwrap();
        let properties = reply.head.properties();
        assert_eq!(properties.correlation_id, message_id);
        let section = Item::decode(reply.stored_body).unwrap().0.as_described().unwrap();
        assert_eq!(section.descriptor(), Item::ULong(section::VALUE));
        (properties.subject.as_str().unwrap().parse().unwrap(), read(section.value()))
    }

    fn ask(&mut self, request: &str, body: Value) -> (u16, Value) {
        self.ask_with(request, |out| write(&body, out))
    }

    /// Each row has a request, its body, the status, and part of the reply.
    #[track_caller]
    fn assert_answers<const N: usize>(&mut self, rows: [(&str, Value, u16, &str); N]) {
        for (request, body, status, part) in rows {
            let reply = self.ask(request, body.clone());
            assert!(reply.0 == status && reply.1.to_string().contains(part), "{request} {body}: {reply:?}");
        }
    }
}

const NONE: Value = Value::Null;

#[test]
fn queues_are_declared_shown_purged_and_deleted() {
    let mut broker = Broker::start();
    let mut manager = Manager::connect(&broker, "guest");
    let node = broker.http().get("overview")["node"].clone();
    let arguments = json!({"x-queue-type": "quorum", "x-max-length": 5, "own": {"list": [true]}});
    let mut described = json!({
        "name": "a b/é", "vhost": "/", "type": "quorum", "durable": true, "auto_delete": false, "exclusive": false,
        "arguments": arguments, "message_count": 0, "consumer_count": 0, "leader": node, "replicas": [node],
    });
    assert_eq!(manager.ask("PUT /queues/a%20b%2F%C3%A9", json!({"arguments": arguments})), (201, described.clone()));
    broker.crash();

    let (mut manager, mut client) = (Manager::connect(&broker, "guest"), broker.client());
    client.fill("a b/é", "a b c");
    client.run([qos(1), consume("a b/é", "c")]);
    client.expect("a");
    (described["message_count"], described["consumer_count"]) = (json!(2), json!(1));
    assert_eq!(manager.ask("GET /queues/a%20b%2F%C3%A9", NONE), (200, described.clone()));
    assert_eq!(manager.ask("PUT /queues/a%20b%2F%C3%A9", json!({"arguments": arguments})), (200, described));
    assert_eq!(manager.ask("DELETE /queues/a%20b%2F%C3%A9/messages", NONE), (200, json!({"message_count": 2})));
    client.fill("a b/é", "d");
    assert_eq!(manager.ask("DELETE /queues/a%20b%2F%C3%A9", NONE), (200, json!({"message_count": 1})));
    broker.crash();
    assert_eq!(broker.script("list_queues -s"), "");
}

#[test]
fn each_mistake_has_the_status_that_rabbitmq_gives_it() {
    let broker = Broker::start();
    let of = |kind: &str| json!({"arguments": {"x-queue-type": kind}});
    let long = format!("PUT /queues/{}", "n".repeat(256));
    let mut manager = Manager::connect(&broker, "guest");
    manager.assert_answers([
        ("PUT /queues/q", json!({}), 201, r#""arguments":{"x-queue-type":"classic"}"#),
        ("PUT /queues/q", json!({"durable": false}), 409, "inequivalent arg 'durable'"),
        ("PUT /queues/q", json!({"exclusive": true}), 400, "cannot obtain exclusive access"),
        ("PUT /queues/", json!({}), 400, "empty name"),
        ("PUT /queues/amq.q", json!({}), 403, "reserved prefix"),
        ("PUT /queues/a%0Ab", json!({}), 400, "line feed"),
        (&long, json!({}), 400, "at most 255 bytes"),
        ("PUT /queues/r", NONE, 400, "not a map"),
        ("PUT /queues/r", json!({"colour": 1}), 400, "bad queue property 'colour'"),
        ("PUT /queues/r", json!({"durable": 1}), 400, "expected a boolean"),
        ("PUT /queues/r", json!({"arguments": {"x-max-length": -1}}), 409, "invalid arg 'x-max-length'"),
        ("PUT /queues/r", json!({"arguments": {"x-queue-type": "quorum"}, "durable": false}), 400, "non-durable"),
        ("GET /queues/r", NONE, 404, "queue 'r' in vhost '/' not found"),
        ("GET /queues/%zz", NONE, 400, "not percent-encoded"),
        ("GET /queues/amq.rabbitmq.reply-to.gone", NONE, 404, "not found"),
        ("DELETE /queues/r", NONE, 200, r#"{"message_count":0}"#),
        ("DELETE /queues/r/messages", NONE, 404, "no queue 'r'"),
        ("PUT /queues/s", of("stream"), 201, r#""type":"stream""#),
        ("DELETE /queues/s/messages", NONE, 400, "purge not supported"),
        ("PUT /exchanges/x", json!({}), 204, "null"),
        ("PUT /exchanges/x", json!({"type": "direct", "durable": true}), 204, "null"),
        ("PUT /exchanges/x", json!({"type": "topic"}), 409, "inequivalent arg 'type'"),
        ("PUT /exchanges/y", json!({"type": "none"}), 400, "exchange type 'none'"),
        ("PUT /exchanges/", json!({}), 403, "default exchange"),
        ("PUT /exchanges/amq.x", json!({}), 403, "reserved prefix"),
        ("PUT /exchanges/amq.direct", json!({}), 204, "null"),
        ("DELETE /exchanges/amq.direct", NONE, 403, "reserved prefix"),
        ("DELETE /exchanges/y", NONE, 204, "null"),
        ("POST /bindings", json!({"source": "x", "destination_queue": "r"}), 400, "no queue 'r'"),
        ("POST /bindings", json!({"source": "", "destination_queue": "q"}), 403, "default exchange"),
        ("POST /bindings", json!({"source": "x"}), 400, "destination_queue or destination_exchange"),
        ("GET /bindings?src=x&key=k", NONE, 400, "dstq or dste"),
        ("DELETE /bindings/src=x", NONE, 400, "bad binding path segment"),
        ("PUT /auth/tokens", json!("text"), 400, "binary"),
        ("PATCH /queues/q", NONE, 400, "unsupported request PATCH /queues/q"),
    ]);
    assert_eq!(manager.ask_with("PUT /auth/tokens", |body| _ = body.binary(b"guest")), (204, NONE));
    broker.script(r#"set_vhost_limits {"max-queues":2}"#);
    manager.assert_answers([("PUT /queues/r", json!({}), 403, "queue limit"), ("DELETE /exchanges/x", NONE, 204, "")]);
    assert!(!broker.client().exists(exchange("x", "direct")));
}

#[test]
fn a_binding_is_found_and_removed_by_its_location() {
    let broker = Broker::start();
    let (mut manager, mut client) = (Manager::connect(&broker, "guest"), broker.client());
    client.run([queue("q"), exchange("x", "direct")]);
    let to_queue =
        |arguments| json!({"source": "x", "destination_queue": "q", "binding_key": "a b;c", "arguments": arguments});
    let mut bindings = [to_queue(json!({})), to_queue(json!({"n": 1})), to_queue(json!({"n": 2}))];
    for binding in bindings.iter().chain([&json!({"source": "amq.fanout", "destination_exchange": "x"})]) {
        assert_eq!(manager.ask("POST /bindings", binding.clone()), (204, NONE));
    }
    client.run([publish("amq.fanout", "a b;c", "routed")]);
    assert_eq!(client.drain("q"), "routed");

    const FIND: &str = "GET /bindings?src=x&dstq=q&key=a+b%3Bc";
    let (_, found) = manager.ask(FIND, NONE);
    (0..3).for_each(|index| bindings[index]["location"] = found[index]["location"].clone());
    assert_eq!(found, json!(bindings));
    assert_eq!(found[0]["location"], "/bindings/src=x;dstq=q;key=a%20b%3Bc;args=");
    for (removed, left) in [(1, json!([found[0], found[2]])), (1, json!([found[0], found[2]])), (0, json!([found[2]]))]
    {
        let location = found[removed]["location"].as_str().unwrap();
        assert_eq!(manager.ask(&format!("DELETE {location}"), NONE), (204, NONE));
        assert_eq!(manager.ask(FIND, NONE), (200, left));
    }
    manager.assert_answers([
        ("GET /bindings?src=amq.fanout&dste=x&key=", NONE, 200, "/bindings/src=amq.fanout;dste=x;key=;args="),
        ("DELETE /bindings/src=amq.fanout;dste=x;key=;args=", NONE, 204, ""),
        ("GET /bindings?src=amq.fanout&dste=x&key=", NONE, 200, "[]"),
        ("GET /bindings?src=x&dstq=absent&key=", NONE, 200, "[]"),
    ]);
}

#[test]
fn an_exclusive_queue_is_its_connections_and_a_missing_permission_ends_the_session() {
    let broker = Broker::start();
    broker.script("add_user ann guest\nset_permissions ann ^ann ^$ ^$");
    let mut owner = Manager::connect(&broker, "guest");
    owner.assert_answers([("PUT /queues/own", json!({"exclusive": true}), 201, r#""exclusive":true"#)]);
    let binding = json!({"source": "amq.direct", "destination_queue": "own"});
    let requests = [
        ("PUT /queues/own", json!({"exclusive": true})),
        ("DELETE /queues/own", NONE),
        ("DELETE /queues/own/messages", NONE),
        ("POST /bindings", binding),
        ("DELETE /bindings/src=amq.direct;dstq=own;key=;args=", NONE),
        ("DELETE /bindings/src=amq.direct;dstq=own;key=;args=AAAA", NONE),
    ];
    let mut other = Manager::connect(&broker, "guest");
    other.assert_answers(requests.clone().map(|(request, body)| (request, body, 400, "exclusive access")));
    let more = [
        ("PUT /exchanges/x", json!({})),
        ("DELETE /exchanges/x", NONE),
        ("PUT /queues/ann", json!({"arguments": {"x-dead-letter-exchange": "x"}})),
    ];
    for (request, body) in requests.into_iter().chain(more) {
        assert_eq!(Manager::connect(&broker, "ann").ask(request, body).1, "end unauthorized-access", "{request}");
    }
    assert_eq!(Manager::connect(&broker, "ann").ask("GET /queues/own", NONE).0, 200);
    drop(owner);
    eventually(404, || other.ask("GET /queues/own", NONE).0);
}

#[test]
fn any_node_of_a_cluster_names_a_queues_leader_and_replicas() {
    let cluster = Cluster::start(3);
    let names = [0, 1, 2].map(Cluster::name);
    let quorum = json!({"arguments": {"x-queue-type": "quorum", "x-queue-leader-locator": "client-local"}});
    for (queue, body, replicas) in [("quorum", quorum, &names[..]), ("classic", json!({}), &names[1..2])] {
        let (status, declared) = Manager::connect(&cluster[1], "guest").ask(&format!("PUT /queues/{queue}"), body);
        assert_eq!(status, 201, "{declared}");
        let mut manager = Manager::connect(&cluster[2], "guest");
        eventually((json!(names[1]), json!(replicas)), || {
            let (_, shown) = manager.ask(&format!("GET /queues/{queue}"), NONE);
            let mut replicas = Vec::from_iter(shown["replicas"].as_array().into_iter().flatten().map(Value::as_str));
            replicas.sort();
            (shown["leader"].clone(), json!(replicas))
        });
    }
}
