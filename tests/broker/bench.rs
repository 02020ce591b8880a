//! `leveretctl bench`.

use std::io::{BufRead, BufReader, read_to_string};
use std::net::TcpListener;
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const PROTOCOLS: [&str; 2] = ["0-9-1", "1.0"];

#[track_caller]
fn measure(broker: &Broker, flags: &str) -> Value {
    let summary = serde_json::from_str(&broker.script(&format!("bench --formatter json {flags}"))).unwrap();
    assert_eq!(broker.script("list_queues -s"), "");
    summary
}

fn messages(summary: &Value) -> [Option<u64>; 3] {
    ["published", "confirmed", "received"].map(|name| summary[name]["messages"].as_u64())
}

/// A run that has printed its header and its first second.
struct Running(Child, BufReader<ChildStdout>, String);

impl Running {
    fn start(broker: &Broker, flags: &str) -> Self {
        let mut command = leveretctl(&broker.data());
        command
            .args(["bench", &format!("amqp://{}", broker.address), "-q", "--duration", "15s"])
            .args(flags.split(' '));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut output, mut start) = (BufReader::new(process.stdout.take().unwrap()), String::new());
        (0..2).for_each(|_| _ = output.read_line(&mut start).unwrap());
        Self(process, output, start)
    }

    fn interrupt(self) -> Ended {
        kill_process(Pid::from_child(&self.0), Signal::INT).unwrap();
        self.end()
    }

    fn end(self) -> Ended {
        let (stdout, ended) = (self.2 + &read_to_string(self.1).unwrap(), self.0.wait_with_output().unwrap());
        Ended { code: ended.status.code(), stdout, stderr: String::from_utf8(ended.stderr).unwrap() }
    }
}

#[test]
fn its_counts_are_the_brokers() {
    let broker = Broker::start();
    let mut totals = [0; 2];
    let workloads = [
        ("--publishers 3 --consumers 2 --size 8 --confirms 5 --prefetch 3", true, 1),
        ("--size 300KiB --persistent --queue-type quorum --confirms 2", true, 1),
        ("--queue-type stream --consumers 2 --rate 500", true, 2),
        ("--confirms 0 --auto-ack --rate 500", false, 1),
        ("--consumers 0", true, 0),
    ];
    for (protocol, (flags, has_confirms, copies)) in PROTOCOLS.into_iter().flat_map(|it| workloads.map(|row| (it, row)))
    {
        let summary = measure(&broker, &format!("--protocol {protocol} --duration 200ms {flags}"));
        let [Some(published @ 1..), confirmed, received] = messages(&summary) else { panic!("{summary}") };
        let [unconfirmed, undelivered] = ["unconfirmed", "undelivered"].map(|name| summary[name].as_u64().unwrap());
        assert_eq!(confirmed.map(|count| count + unconfirmed), has_confirms.then_some(published), "{summary}");
        assert_eq!(received.map(|count| count + undelivered), (copies > 0).then_some(published * copies), "{summary}");
        totals = [totals[0] + published, totals[1] + unconfirmed + undelivered];
    }
    let counted = broker.http().get("overview")["message_stats"]["publish"].as_u64().unwrap();
    assert!((totals[0] - totals[1]..=totals[0]).contains(&counted), "{counted}, {totals:?}");
}

#[test]
fn it_keeps_to_a_rate_and_times_each_message() {
    let broker = Broker::start();
    broker.script("add_vhost other\nset_permissions -p other guest .* .* .*");
    let summary = measure(&broker, "-p other --rate 100 --publishers 3 --duration 1s");
    assert_eq!(summary["broker"], format!("amqp://{}/other", broker.address));
    let (seconds, published) = (summary["seconds"].as_f64().unwrap(), messages(&summary)[0].unwrap());
    assert!(seconds >= 1.0 && (10.0..=100.0 * seconds + 2.0).contains(&(published as f64)), "{summary}");
    assert_eq!(summary["intervals"].as_array().unwrap().len(), 1);
    for name in ["confirmed", "received"] {
        let latencies = ["min", "p50", "p99", "max"].map(|share| summary[name]["latency_us"][share].as_f64().unwrap());
        assert!(latencies.is_sorted() && latencies[0] > 0.0 && latencies[3] < (seconds + 3.0) * 1e6, "{summary}");
    }
}

#[test]
fn nacks_are_counted_apart() {
    let broker = Broker::start();
    broker.script(r#"set_policy short ^leveret-bench {"max-length":3,"overflow":"reject-publish"}"#);
    for protocol in PROTOCOLS {
        let summary = measure(&broker, &format!("--protocol {protocol} --consumers 0 --duration 200ms"));
        let [Some(published), Some(3), None] = messages(&summary) else { panic!("{summary}") };
        assert_eq!(summary["nacked"], published - 3);
    }
}

#[test]
fn over_amqp_1_0_it_finds_its_vhost_keeps_a_given_address_and_shows_an_alarm() {
    let broker = Broker::start();
    broker.script("add_vhost other\nset_permissions -p other guest .* .* .*");
    broker.client_in("other").run([queue("q")]);
    let summary = measure(&broker, "--protocol 1.0 -p other --address /queues/q --consumers 0 --duration 200ms");
    let [Some(published @ 1..), Some(confirmed), None] = messages(&summary) else { panic!("{summary}") };
    assert!((confirmed..=published).contains(&broker.client_in("other").ready("q").into()), "{summary}");

    let running = Running::start(&broker, "--protocol 1.0 --rate 50");
    broker.script("set_disk_free_limit 1000000GB");
    eventually(true, || broker.script("list_connections -s state").contains("blocked"));
    let printed = running.interrupt().output();
    assert!(printed.contains("An alarm on the broker blocked publishers."), "{printed}");
    assert_eq!(broker.script("list_queues -s"), "");
}

#[test]
fn ctrl_c_sums_up_and_deletes_the_queue_it_was_asked_for() {
    let broker = Broker::start();
    let running = Running::start(&broker, "--rate 50 --queue-type quorum --prefetch 7");
    assert_eq!(
        Vec::from_iter(running.2.split_whitespace().take(9)).join(" "),
        "time published confirmed received median 99% max 1 s"
    );
    assert!(broker.script("list_queues -s type arguments").starts_with("quorum\t"));
    assert!(broker.script("list_queues -s arguments").contains(r#"{"x-expires",75000}"#));
    assert_eq!(broker.script("list_consumers -s prefetch_count"), "7\n");
    let printed = running.interrupt().output();
    assert!(printed.contains("\nlatency ") && printed.contains("Interrupted after "), "{printed}");
    assert_eq!(broker.script("list_queues -s"), "");
}

#[test]
fn an_alarm_is_shown_and_does_not_keep_the_queue() {
    let broker = Broker::with_config("alarms.disk_free_limit = '1PiB'");
    let printed = Running::start(&broker, "--persistent").interrupt().output();
    for part in ["  blocked\n", "An alarm on the broker blocked publishers.", "Still unconfirmed at the end: 200\n"] {
        assert!(printed.contains(part), "{printed}");
    }
    assert_eq!(broker.script("list_queues -s"), "");
}

#[test]
fn a_broker_that_dies_still_gets_its_summary() {
    let mut broker = Broker::start();
    let running = Running::start(&broker, "--rate 50");
    broker.kill();
    let ended = running.end();
    ended.assert_fails(69, "cannot delete the queue leveret-bench-");
    assert!(ended.stdout.contains("\nlatency "), "{ended:?}");
}

#[test]
fn a_mistake_is_named_and_no_password_is_shown() {
    let broker = Broker::start();
    broker.script("add_user ann hunter2\nset_permissions ann ^$ .* .*");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (at, silent) = (broker.address, silent.local_addr().unwrap());
    for (words, code, cause) in [
        (format!("amqp://guest:hunter2@{at}"), 77, "ACCESS_REFUSED"),
        (format!("amqp://ann:hunter2@{at}"), 77, "cannot declare a queue: ACCESS_REFUSED"),
        (format!("amqp://{at}/absent"), 69, "vhost absent not found"),
        (format!("amqp://{at} --size 17MiB"), 69, "larger than configured max size"),
        (format!("amqp://{at} --queue-type stream --auto-ack"), 69, "cannot consume"),
        (format!("amqp://{}", broker.http().address), 69, "does not speak AMQP"),
        (format!("amqp://guest:hunter2@{at} --protocol 1.0"), 77, "the login was refused"),
        (format!("amqp://{at} --protocol 1.0 --size 17MiB"), 69, "amqp:link:message-size-exceeded"),
        (format!("amqp://{at} --protocol 1.0 --address /queues/absent"), 69, "cannot publish: amqp:not-found"),
        (format!("amqp://{} --protocol 1.0", broker.http().address), 69, "does not speak AMQP 1.0"),
        ("--address q".into(), 64, "needs --protocol 1.0"),
        (format!("amqp://{silent} --timeout 1"), 75, "did not answer within 1 s"),
        (format!("http://ann:hunter2@{at}"), 64, "neither amqp:// nor amqps://"),
        (format!("amqp://{at}/a -p b"), 64, "different vhosts"),
        (format!("amqp://{at} --data-dir ."), 64, "give a URI, or else"),
        (format!("amqp://{at} --username ann"), 64, "LEVERET_PASSWORD"),
        ("amqp://".into(), 64, "no host"),
        ("--size 7".into(), 64, "from 8"),
        ("--duration 10".into(), 64, "with its unit"),
        ("--auto-ack --prefetch 1".into(), 64, "cannot be used with"),
        ("--formatter csv".into(), 64, "no CSV"),
    ] {
        let ended = Ended::run(leveretctl(&broker.data()).arg("bench").args(words.split(' ')));
        ended.assert_fails(code, cause);
        assert!(!format!("{ended:?}").contains("hunter2"), "{ended:?}");
    }
    assert_eq!(broker.script("list_queues -s"), "");
}
