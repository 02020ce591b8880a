//! The limits of users and vhosts, with clients on several nodes.

use super::*;

#[test]
fn connections_and_channels_count_over_the_nodes_that_are_up() {
    let mut cluster = Cluster::start(3);
    for node in &cluster.nodes {
        let running = |nodes: Value| nodes.as_array().unwrap().iter().filter(|one| one["running"] == true).count();
        eventually(3, || running(node.http().get("nodes")));
    }
    let login = |node: &Broker| node.login("guest", "guest", "/");
    for (limits, refusal) in [
        (
            r#"set_vhost_limits {"max-connections":2}"#,
            "access to vhost '/' refused for user 'guest': connection limit (2)",
        ),
        (
            "clear_vhost_limits\nset_user_limits guest {\"max-connections\":2}",
            "connection refused for user 'guest': user connection limit (2)",
        ),
        (
            "clear_user_limits guest all\nset_user_limits guest {\"max-channels\":2}",
            "number of channels opened for user 'guest'",
        ),
    ] {
        cluster[0].script(limits);
        let [mut staying, mut moving] = [0, 1].map(|node| login(&cluster[node]).unwrap());
        for node in [2, 0, 1] {
            assert_refused(login(&cluster[node]), &format!("connection 530 NOT_ALLOWED - {refusal}"));
            close(&mut moving);
            moving = login(&cluster[node]).unwrap();
        }
        close(&mut staying);
        close(&mut moving);
    }

    // A channel's place is free at once for a connection that is open already, and for the same channel.
    let [mut first, mut second] = [0, 1].map(|node| login(&cluster[node]).unwrap());
    first.run([channel_close()]);
    second.open_channel(2);
    // The close and the open are held behind the declare.
    let requests = [queue("q"), channel_close(), channel_open()];
    second.write(&requests.iter().flat_map(|request| request.frame(2)).collect::<Vec<_>>());
    for _ in requests {
        second.reply().unwrap();
    }
    assert_refused(first.call(channel_open()), "connection 530 NOT_ALLOWED - number of channels");

    cluster[1].kill();
    login(&cluster[2]).unwrap().open_channel(2);
}

#[track_caller]
fn close(client: &mut Client) {
    client.channel = 0;
    client.call(connection_close()).unwrap();
}
