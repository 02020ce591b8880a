//! Filtered reading of a replicated stream.

use super::*;

#[test]
fn a_filter_holds_through_any_node_and_when_the_leader_dies() {
    let mut cluster = Cluster::start(3);
    cluster[0].client().run([replicated("s", "stream", json!({}))]);
    let append = |node: &Broker, words: &str| {
        let tagged = |word: &str| put("s", word).headers(json!({"x-stream-filter-value": word[..2]}));
        assert!(!verdicts(node, words.split(' ').map(tagged)).contains(&false));
    };
    append(&cluster[1], "eu1 us1 eu2 us2");
    let reader = |node: usize, prefetch, from| {
        let (mut client, arguments) =
            (cluster[node].client(), json!({"x-stream-offset": from, "x-stream-filter": "eu"}));
        client.run([qos(prefetch), consume("s", "c").args(arguments)]);
        client
    };
    let [mut local, mut remote, mut behind, mut late] =
        [reader(0, 9, "first"), reader(1, 9, "first"), reader(2, 1, "first"), reader(2, 9, "next")];
    local.expect("eu1 eu2");
    remote.expect("eu1 eu2");
    behind.expect("eu1");
    append(&cluster[1], "us3");

    cluster[0].kill();
    append(&cluster[1], "us4 eu3 us5");
    remote.expect("eu3");
    late.expect("eu3");
    for (tag, next) in [(1, "eu2"), (2, "eu3")] {
        behind.run([ack(tag)]);
        assert_eq!(summary(&behind.receive(1)), next);
    }
}
