//! Vhosts, their settings and their limits.

use crate::support::*;

fn with_shop() -> Broker {
    let broker = Broker::start();
    broker.script(
        "add_vhost shop --description sales --tags a,b --default-queue-type quorum
         set_permissions -p shop guest .* .* .*",
    );
    broker
}

#[test]
fn settings_outlast_a_crash_and_a_repeated_add() {
    let mut broker = with_shop();
    broker.script("add_vhost shop \n update_vhost_metadata shop --description orders");
    broker.crash();
    assert_eq!(
        broker.script("list_vhosts name description tags default_queue_type tracing"),
        "Listing vhosts ...\nname\tdescription\ttags\tdefault_queue_type\ttracing\n\
         /\tDefault virtual host\t[]\tclassic\tfalse\nshop\torders\t[a, b]\tquorum\tfalse\n"
    );
    broker.client_in("shop").run([queue("a"), queue("a"), queue("b").args(json!({"x-queue-type": "classic"}))]);
    assert_eq!(broker.script("list_queues -s -p shop name type"), "a\tquorum\nb\tclassic\n");
}

#[test]
fn a_deleted_vhost_takes_everything_with_it() {
    let mut broker = with_shop();
    broker.script(r#"set_policy -p shop p . {"max-length":5}"#);
    let (mut inside, mut outside) = (broker.client_in("shop"), broker.client());
    inside.run([queue("orders"), bind("orders", "amq.topic", "#"), put("orders", "1")]);
    assert_eq!(broker.script("delete_vhost shop"), "Deleting vhost \"shop\" ...\n");
    assert_refused(inside.reply(), "connection 320");
    outside.run([queue("still-here")]);
    broker.crash();
    assert_eq!(broker.script("list_vhosts -s"), "/\n");
    broker.script("add_vhost shop");
    for list in ["list_queues", "list_bindings", "list_policies", "list_permissions"] {
        assert_eq!(broker.ctl(&[list, "-s", "-p", "shop"]), "", "{list}");
    }
}

#[test]
fn limits_hold_until_they_are_replaced_or_cleared() {
    let mut broker = with_shop();
    broker.script(r#"set_vhost_limits -p shop {"max-connections":1,"max-queues":1}"#);
    broker.crash();
    let mut client = broker.client_in("shop");
    assert_refused(broker.login("guest", "guest", "shop"), "connection 530");
    client.run([queue("a"), queue("a")]);
    assert_refused(client.attempt([queue("b")]), "channel 406 PRECONDITION_FAILED - cannot declare queue 'b'");

    broker.script(r#"set_vhost_limits -p shop {"max-queues":2}"#);
    assert_eq!(broker.script("list_vhost_limits -q --global"), "vhost\tlimits\nshop\t{\"max-queues\":2}\n");
    broker.client_in("shop").run([queue("b")]);
    assert_eq!(broker.script("clear_vhost_limits -q -p shop \n list_vhost_limits -q -p shop"), "{}\n");
    broker.client_in("shop").run([queue("c")]);
}

#[test]
fn a_refused_command_changes_nothing() {
    let broker = Broker::start();
    broker.assert_ctl_fails(&[
        ("delete_vhost typo", 65, "typo"),
        ("update_vhost_metadata typo --tags a", 65, "typo"),
        ("add_vhost v --default-queue-type fast", 64, "fast"),
        ("set_vhost_limits -p typo {}", 65, "typo"),
        (r#"set_vhost_limits {"max-queues":1,"max-users":1}"#, 69, "'max-users' is not a limit"),
    ]);
    assert_eq!(broker.script("list_vhosts -s \n list_vhost_limits -s --global"), "/\n");
}
