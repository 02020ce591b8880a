//! A replicated queue with one replica has nowhere to be copied from after damage.

use std::fs;

use super::*;

/// Changes one bit of this text, wherever the commit log has it.
fn damage(node: &Broker, text: &str) {
    for path in fs::read_dir(node.data().join("log")).unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = memchr::memmem::find(&bytes, text.as_bytes()) {
            bytes[at] ^= 1;
            fs::write(&path, bytes).unwrap();
        }
    }
}

#[test]
fn it_keeps_its_latest_messages_when_others_are_damaged() {
    let mut cluster = Cluster::start(3);
    let single = || json!({"x-quorum-initial-group-size": 1});
    let stream = replicated("s", "stream", json!({"x-initial-cluster-size": 1}));
    cluster[0].client().run([replicated("q", "quorum", single()), stream, queue("classic")]);
    let mut streamed = Vec::new();
    // The damage is to another queue's message, and then to an entry of the group's own log.
    for victim in ["classic", "q"] {
        // A checkpoint may have made that part of the log needless.
        eventually(true, || {
            let (doomed, kept) = (format!("doomed-{}", fastrand::u64(..)), format!("kept-{}", streamed.len()));
            store(&cluster[0], "q", "a");
            store(&cluster[0], victim, &doomed);
            store(&cluster[0], "q", "b c");
            store(&cluster[0], "s", streamed.push_mut(kept));
            cluster[0].kill();
            damage(&cluster[0], &doomed);
            cluster.resume(0);

            store(&cluster[1], "q", "d");
            assert_eq!(contents(&cluster[1], "q").replace(&format!(" {doomed}"), ""), "a b c d");
            let mut reader = cluster[1].client();
            reader.run([qos(100), consume("s", "c").args(json!({"x-stream-offset": "first"}))]);
            reader.expect(&streamed.join(" "));
            cluster[0].log().contains("rejoins under a new id")
        });
    }
}
