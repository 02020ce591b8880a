//! Disks that fill, fail and change what they hold.

pub mod fanout;
mod full;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use crate::support::*;
pub use full::SmallDisk;

fn body(number: usize, size: usize) -> String {
    format!("{number:08}").repeat(size / 8)
}

/// Receives and acknowledges `count` messages, and returns their numbers.
fn work_off(client: &mut Client, count: usize, size: usize) -> Vec<usize> {
    client.run([qos(20), consume("orders", "c")]);
    let next = |_| {
        let delivery = client.receive(1).remove(0);
        client.send(&ack(delivery.tag));
        let number = delivery.text()[..8].parse().unwrap();
        assert!(delivery.text() == body(number, size), "message {number} was altered");
        number
    };
    (0..count).map(next).collect()
}

fn await_log(broker: &Broker, text: &str) {
    eventually(true, || broker.log().contains(text));
}

#[test]
fn a_failed_write_is_nacked_and_logged_and_the_node_carries_on() {
    const LIMIT: usize = 3 << 20;
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("orders"), confirm_select(), put("orders", "before")]);
    assert_eq!(client.confirms(1), [true]);

    let usual = getrlimit(Resource::Fsize);
    prlimit(Some(broker.pid()), Resource::Fsize, Rlimit { current: Some(LIMIT as u64), ..usual }).unwrap();
    client.send(&put("orders", body(0, LIMIT)));
    client.send(&put("orders", "during"));
    assert_eq!(client.confirms(3), [true, false, false]);
    await_log(&broker, "File too large");

    prlimit(Some(broker.pid()), Resource::Fsize, usual).unwrap();
    await_log(&broker, "the disk works again");
    client.send(&put("orders", "after"));
    assert_eq!(client.confirms(4), [true, false, false, true]);
    broker.crash();
    let kept = broker.client().fetch_all("orders");
    assert_eq!((kept[0].text(), kept[kept.len() - 1].text()), ("before", "after"));
}

/// Changes one bit of the message with that number, and returns the file that holds it.
fn damage(folder: &Path, number: usize) -> PathBuf {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = memchr::memmem::find(&bytes, body(number, 1024).as_bytes()) {
            bytes[at + 100] ^= 1;
            File::create(&path).unwrap().write_all(&bytes).unwrap();
            return path;
        }
    }
    panic!("message {number} is not in {folder:?}");
}

fn check_data(broker: &Broker) -> (Option<i32>, String) {
    let output = broker.try_ctl(&["check_data"]);
    (output.code, output.stdout + &output.stderr)
}

#[test]
fn damage_costs_one_page_and_is_reported_with_queue_and_count() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("orders")]);
    client.run((0..1000).map(|number| put("orders", body(number, 1024))));
    let (status, said) = check_data(&broker);
    assert!(status == Some(69) && said.contains("in use"), "{said}");
    broker.terminate();
    let (status, said) = check_data(&broker);
    assert!(status == Some(0) && said.ends_with("Readable messages: 1000\n"), "{said}");

    let file = damage(&broker.data().join("segments"), 500);
    let (status, said) = check_data(&broker);
    let (_, rest) = said.split_once("messages lost from queue 'orders' in vhost '/': ").expect(&said);
    let lost: usize = rest.lines().next().unwrap().parse().unwrap();
    assert!(status == Some(65) && (1..=300).contains(&lost), "{said}");

    broker.resume();
    let mut client = broker.client();
    let numbers = work_off(&mut client, 1000 - lost, 1024);
    assert!(numbers.is_sorted() && !numbers.contains(&500) && numbers.ends_with(&[999]), "{numbers:?}");
    assert_eq!(client.ready("orders"), 0);
    await_log(&broker, &format!("queue 'orders' in vhost '/'\" messages={lost} "));
    eventually(true, || broker.data().join("damaged").join(file.file_name().unwrap()).exists());
}

#[test]
fn data_of_a_newer_format_is_refused() {
    let mut broker = Broker::start();
    broker.client().run([queue("orders"), put("orders", "kept")]);
    broker.terminate();
    let format = broker.data().join("format");
    let own = fs::read(&format).unwrap();
    fs::write(&format, "3\n").unwrap();
    let (status, said) = broker.second_process();
    assert!(!status.success() && said.contains("the data has format 3"), "{said}");
    assert_eq!(check_data(&broker).0, Some(69));

    fs::write(&format, own).unwrap();
    broker.resume();
    assert_eq!(broker.client().drain("orders"), "kept");
}
