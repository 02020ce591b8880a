//! The source is a second leveret, which has RabbitMQ's management API.

mod chunks;
mod evidence;
mod in_use;
mod live;
mod proxies;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use super::*;

fn command(source: &Broker, target: &Broker, options: &[&str]) -> Command {
    let mut command = leveretctl(target.data().parent().unwrap());
    command.arg("--data-dir").arg(target.data()).env("LEVERET_SOURCE_PASSWORD", "guest");
    command.args(["migrate", "-s", &format!("http://{}", source.http().address)]).args(options);
    command
}

fn migrate(source: &Broker, target: &Broker, options: &[&str]) -> Ended {
    Ended::run(&mut command(source, target, options))
}

#[test]
fn messages_arrive_as_they_were_published() {
    let (source, mut target) = (Broker::start(), Broker::start());
    source.script("add_user ann secret\nset_permissions ann .* .* .*");
    let mut client = source.login("ann", "secret", "/").unwrap();
    client.run([
        queue("brief").with(AutoDelete),
        queue("copied"),
        queue("hidden"),
        queue("orders").args(json!({"x-max-priority": 5})),
        queue("private").with(Exclusive),
        queue("quorum").args(json!({"x-queue-type": "quorum", "x-delivery-limit": 0})),
        typed("stream", "stream"),
        bind("orders", "amq.direct", "new"),
        bind("copied", "amq.direct", "copy"),
        bind("hidden", "amq.direct", "blind"),
        publish("amq.direct", "new", "routed")
            .headers(json!({"CC": ["copy"], "BCC": ["blind"]}))
            .properties(|properties| properties.with_user_id("ann".into())),
        put("orders", "transient").transient(),
        put("orders", "urgent").priority(5),
        put("brief", "b"),
        put("quorum", "q"),
        confirm_select(),
        put("stream", "0"),
    ]);
    client.confirms(1);
    let counts = |printed: String| {
        Vec::from_iter(printed.lines().map(|line| Vec::from_iter(line.split('\t').skip(1).take(4)).join(","))).join(" ")
    };
    let printed = migrate(&source, &target, &["--dry-run"]).output();
    assert!(printed.contains("it is exclusive") && printed.contains("its delivery limit of 0"), "{printed}");
    assert_eq!(
        counts(printed),
        "brief,1,0,1 copied,1,0,1 hidden,1,0,1 orders,3,0,3 private,,0, quorum,1,0,1 stream,1,0,"
    );
    assert_eq!(target.ctl(&["list_queues", "-s"]), "");

    let printed = migrate(&source, &target, &[]).output();
    assert_eq!(
        counts(printed),
        "brief,1,1,0 copied,1,1,0 hidden,1,1,0 orders,3,3,0 private,,0, quorum,1,1,0 stream,1,1,"
    );
    assert_eq!(target.ctl(&["export_definitions", "-"]), source.ctl(&["export_definitions", "-"]));
    target.crash();
    let mut client = target.client();
    let orders = client.fetch_all("orders");
    assert_eq!(summary(&orders), "urgent* routed* transient*");
    let Delivery { exchange, key, properties, .. } = &orders[1];
    assert_eq!((exchange.as_str(), key.as_str(), properties.user_id()), ("amq.direct", "new", &Some("ann".into())));
    assert_eq!((orders[1].headers(), orders[2].properties.delivery_mode()), (json!({"CC": ["copy"]}), &Some(1)));
    assert_eq!(
        ["brief", "copied", "hidden", "quorum"].map(|queue| client.drain(queue)),
        ["b*", "routed*", "routed*", "q*"]
    );

    // A stream is copied on from where it was left, unless its copy has gone.
    fill(&source, "stream", 1..3, 1);
    migrate(&source, &target, &[]).output();
    assert_eq!(numbers(&read_stream(&target, "stream")), [0, 1, 2]);
    client.run([delete("stream")]);
    migrate(&source, &target, &[]).output();
    assert_eq!(numbers(&read_stream(&target, "stream")), [0, 1, 2]);
}

#[test]
fn an_amqp10_message_of_another_leveret_is_not_converted() {
    use crate::amqp10::raw::{expect_one, send_one, unconvertible};
    let (source, target, sent) = (Broker::start(), Broker::start(), unconvertible(Some("guest")));
    source.client().run([queue("q")]);
    send_one(&source, "/queues/q", &sent);
    migrate(&source, &target, &[]).output();
    expect_one(&target, "/queues/q", &sent);
}

#[test]
fn a_delayed_exchange_comes_over_and_no_message_is_taken_for_a_duplicate() {
    let (source, target) = (Broker::start(), Broker::start());
    source.client().run([delayed_exchange("later", "topic"), queue("q"), bind("q", "later", "#")]);
    source.client().run([later("stays", 3_600_000), once("twice"), once("twice")]);
    source.script("alter_queue q x-deduplication-window=3600000");
    let outcome = migrate(&source, &target, &[]);
    outcome.assert_fails(75, "at least 1 left");
    assert!(outcome.stdout.contains("amq.delayed.later\t1\t0\t1\tnot moved: any delayed messages stay"), "{outcome:?}");
    let mut client = target.client();
    assert_eq!(client.drain("q"), "twice twice");
    client.run([later("routed", 1)]);
    assert_eq!(client.fetch("q").text(), "routed");
}

#[test]
fn a_queue_is_never_filled_beyond_its_limit() {
    let (source, target) = (Broker::start(), Broker::start());
    // A message that was taken and given back would be lost.
    source.client().run(["count", "size"].map(|name| queue(name).args(json!({"x-delivery-limit": 0}))));
    let queues =
        [queue("count").args(json!({"x-max-length": 3})), queue("size").args(json!({"x-max-length-bytes": 3}))];
    target.client().run(queues.into_iter().chain([put("count", "9"), put("size", "9")]));
    ["count", "size"].into_iter().for_each(|queue| fill(&source, queue, 0..4, 1));
    let outcome = migrate(&source, &target, &[]);
    outcome.assert_fails(69, "failures: 2");
    assert_eq!(outcome.stdout.matches("\t4\t2\t2\tit is at its length limit").count(), 2, "{outcome:?}");
    assert_eq!(["count", "size"].map(|queue| take_all(&target, queue)), [[9, 0, 1]; 2]);
    assert_eq!(migrate(&source, &target, &[]).code, Some(0));
    assert_eq!(["count", "size"].map(|queue| take_all(&target, queue)), [[2, 3]; 2]);
}

#[test]
fn no_message_leaves_a_durable_queue_for_one_that_is_not() {
    let (source, target) = (Broker::start(), Broker::start());
    source.client().run([
        queue("a"),
        queue("b"),
        queue("c").without(Durable),
        put("a", "1"),
        put("b", "2"),
        put("c", "3"),
    ]);
    let mut owner = target.client();
    owner.run([queue("a").without(Durable), queue("b").with(Exclusive)]);
    for options in [&["--dry-run"][..], &[]] {
        let outcome = migrate(&source, &target, options);
        outcome.assert_fails(69, "failures: 2");
        assert_eq!(outcome.stdout.matches("\t1\t0\t1\tit is durable there, but").count(), 2, "{outcome:?}");
        assert_eq!(outcome.stdout.matches("a restart here loses its messages").count(), 1, "{outcome:?}");
    }
    assert_eq!(["a", "b", "c"].map(|queue| source.client().drain(queue)), ["1", "2", ""]);
    assert_eq!(owner.drain("c"), "3");
}

#[test]
fn no_queue_expires_while_the_migration_lasts() {
    let (source, target) = (Broker::start(), Broker::start());
    let (mut user, mut client) = (source.client(), target.client());
    // An empty stream is given a second to show that it is not.
    user.run([typed("slow", "stream"), qos(1), queue("brief").args(json!({"x-expires": 950})), consume("brief", "c")]);
    user.run([put("brief", "held"), put("brief", "moved")]);
    let printed = migrate(&source, &target, &[]).stdout;
    assert_eq!(client.drain("brief"), "moved");
    assert!(printed.contains("it expires here, with its messages, once it has been unused for 950ms"), "{printed}");
}

#[test]
fn a_source_cannot_fill_the_memory_with_its_answer() {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), Broker::start());
    let url = format!("http://guest:guest@{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        BufReader::new(&socket).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(socket, "HTTP/1.0 200 OK\r\n\r\n{{\"listeners\": [{}0]}}", "0,".repeat(4_000_000)).unwrap();
    });
    target.try_ctl(&["migrate", &url]).assert_fails(69, "more than 4000000 values");
}

#[test]
fn a_message_that_is_too_large_stays_alone() {
    let (source, target) = (Broker::start(), Broker::with_config("amqp.max_message_size = 4096"));
    source.client().run([queue("q"), put("q", "0"), put("q", format!("{:<5000}", 1)), put("q", "2")]);
    let outcome = migrate(&source, &target, &[]);
    outcome.assert_fails(69, "failures: 1");
    assert!(outcome.stdout.contains("message size 5000 is larger"), "{outcome:?}");
    source.client().await_ready("q", 1);
    assert_eq!((take_all(&target, "q"), take_all(&source, "q")), (vec![0, 2], vec![1]));
}

#[test]
fn headers_beyond_the_frame_size_arrive_whole_or_stay() {
    let (source, target) = (Broker::with_config("amqp.frame_max = 2097152"), Broker::start());
    let large = |queue, size| put(queue, "1").headers(json!({"h": "x".repeat(size)}));
    let mut client = source.client_tuned(Tune { frame_max: 2 << 20, ..Tune::default() });
    client.run([queue("q"), typed("stream", "stream")]);
    for queue in ["q", "stream"] {
        client.run([large(queue, 200_000), put(queue, "2"), large(queue, 1_100_000), put(queue, "3")]);
    }
    client.await_ready("stream", 4);
    let outcome = migrate(&source, &target, &[]);
    for counts in ["q\t4\t3\t1", "stream\t4\t2\t2"] {
        assert!(outcome.stdout.contains(&format!("{counts}\ta message's properties are larger")), "{outcome:?}");
    }
    let get = json!({"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"});
    let headers = &target.api("POST queues/%2F/q/get", get).1[0]["properties"]["headers"];
    assert_eq!(headers["h"].as_str().map(str::len), Some(200_000));
}

#[test]
fn only_the_chosen_vhosts_and_their_users_are_taken() {
    let (source, target) = (Broker::start(), Broker::start());
    source.script("add_vhost a\nadd_vhost b\nadd_user ann p\nadd_user bob p");
    source.script(
        "set_permissions -p a ann .* .* .*\nset_permissions -p b bob .* .* .*\nset_permissions -p a guest .* .* .*",
    );
    source.login("bob", "p", "b").unwrap().run([queue("q"), put("q", "stays")]);
    source.client_in("a").run([queue("q"), put("q", "moves")]);
    migrate(&source, &target, &[]).assert_fails(69, "access to vhost 'b' refused");
    migrate(&source, &target, &["c"]).assert_fails(69, "the source has no vhost 'c'");
    migrate(&source, &source, &["a"]).assert_fails(69, "it is this node");
    assert_eq!(target.ctl(&["list_vhosts", "-s"]), "/\n");
    assert_eq!(migrate(&source, &target, &["a"]).output(), "a\tq\t1\t1\t0\t\n");
    assert_eq!(target.script("list_vhosts -s\nlist_users -s"), "/\na\nann\t[]\nguest\t[administrator]\n");
    assert_eq!(target.client_in("a").drain("q"), "moves");
}

#[test]
fn no_complaint_holds_the_password() {
    let (source, target, unused) = (Broker::start(), Broker::start(), Port::claim());
    let (api, amqp, nobody) = (source.http().address, source.address, unused.address());
    source.client().run([queue("q")]);
    for (arguments, code, cause) in [
        (format!("http://guest:s3cret@{api}"), 69, "the login is wrong"),
        (format!("http://guest:s3cret@{nobody}"), 69, "cannot ask the source"),
        (format!("amqp://guest:s3cret@{amqp}"), 64, "the source is http://"),
        (format!("http://guest:s3cret/more@{api}"), 64, "the source is http://"),
        (format!("http://guest:guest@{api} --amqp-uri amqp://guest:s3cret@{amqp}"), 69, "ACCESS_REFUSED"),
        (format!("http://guest@{api}"), 64, "set LEVERET_SOURCE_PASSWORD"),
    ] {
        let mut command = leveretctl(target.data().parent().unwrap());
        command.arg("--data-dir").arg(target.data()).arg("migrate").args(arguments.split(' ')).stdin(Stdio::null());
        let outcome = Ended::run(&mut command);
        outcome.assert_fails(code, cause);
        assert!(!format!("{outcome:?}{}", target.log()).contains("s3cret"), "{outcome:?}");
    }
}

#[test]
fn a_migration_that_is_killed_at_any_end_resumes_and_loses_nothing() {
    const COUNT: usize = 12_000;
    let (mut source, mut target) = (Broker::start(), Broker::start());
    source.client().run([typed("q", "quorum")]);
    target.client().run([typed("q", "quorum")]);
    let mut published = 0;
    for victim in ["leveretctl", "target", "source"] {
        fill(&source, "q", published..published + COUNT / 3, 1);
        published += COUNT / 3;
        let mut watcher = target.client();
        let before = watcher.ready("q");
        let mut ctl = command(&source, &target, &[]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually(true, || watcher.ready("q") > before);
        match victim {
            "target" => target.crash(),
            "source" => source.crash(),
            _ => ctl.kill().unwrap(),
        }
        ctl.wait().unwrap();
    }
    migrate(&source, &target, &[]).output();
    assert_eq!(source.client().ready("q"), 0);
    let (arrived, mut seen) = (take_all(&target, "q"), BTreeSet::new());
    assert!(arrived.into_iter().filter(|&number| seen.insert(number)).eq(0..COUNT));
}
