//! Shovels in the config.

use super::*;

#[test]
fn rabbitmqs_static_shovels_run_in_both_forms() {
    let advanced = r#"[{rabbitmq_shovel, [{shovels, [
        {'new.form', [
            {source, [{protocol, amqp091}, {uris, ["amqp://"]},
                {declarations, [
                    {'exchange.declare', [{exchange, <<"in">>}, {type, <<"fanout">>}, durable]},
                    {'queue.declare', [{arguments, [{<<"x-message-ttl">>, long, 60000}]}]},
                    {'queue.bind', [{exchange, <<"in">>}, {queue, <<>>}]}]},
                {queue, <<>>}, {prefetch_count, 10}]},
            {destination, [{uris, ["amqp://"]},
                {declarations, [{'queue.declare', [{queue, <<"middle">>}, durable]}]},
                {publish_properties, [{delivery_mode, 2}, {app_id, <<"moved">>}]},
                {add_forward_headers, true},
                {publish_fields, [{exchange, <<>>}, {routing_key, <<"middle">>}]}]},
            {ack_mode, on_confirm}, {reconnect_delay, 0.5}]},
        {old_form, [
            {sources, [{broker, "amqp://"}, {declarations, [{'queue.declare', [{queue, <<"middle">>}, durable]}]}]},
            {destinations, [{brokers, ["amqp://"]}, {declarations, [{'queue.declare', [{queue, <<"out">>}]}]}]},
            {queue, <<"middle">>}, {prefetch_count, 5}, {publish_fields, [{routing_key, <<"out">>}]}]}
    ]}]}]."#;
    let broker = Broker::with_rabbitmq_files("", advanced);
    eventually(2, || broker.script("shovel_status -s").matches("\trunning\trunning\t").count());
    assert_eq!(status(&broker)["type"], "static");
    let mut client = broker.client();
    client.run([publish("in", "k", "a").transient()]);
    client.await_ready("out", 1);
    let got = client.fetch("out");
    assert_eq!((got.properties.delivery_mode(), got.properties.app_id()), (&Some(2), &Some("moved".into())));
    assert_eq!(got.headers()["x-shovelled"][0]["shovel-type"], "static");
}

#[test]
fn a_shovel_in_toml_has_a_parameters_keys_and_its_password_is_not_shown() {
    let keys = "src-queue = 'from'\ndest-uri = 'amqp://'\ndest-queue = 'to'\nsrc-uri = 'amqp://guest:hunter2@'";
    let broker = Broker::with_config(&format!("default_pass = 'hunter2'\n[shovels.s]\n{keys}"));
    await_status(&broker, "state", "running");
    assert!(!broker.script("environment").contains("hunter2"));

    broker.edit_config(|config| config.replace("dest-queue", "dest-qeue"));
    let (status, log) = broker.second_process();
    assert!(!status.success() && log.contains("'dest-qeue' is not supported") && !log.contains("hunter2"), "{log}");
}
