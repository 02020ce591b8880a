//! Wrong logins.

use std::time::{Duration, Instant};

use super::*;
use crate::metrics::assert_has;
use crate::mqtt::client::v5;

#[test]
fn wrong_logins_slow_down_their_address_on_every_protocol_and_lock_nobody_out() {
    let broker = Broker::with_config(&format!("{LISTEN}auth.throttle = {{ burst = 3, interval = '1h' }}"));
    add_user(&broker, "ann", "right", "management", "%2F");
    broker.client();
    assert_refused(broker.login("guest", "wrong", "/"), REFUSED);
    assert_eq!(v5("a").login("guest", "wrong").try_to(&broker).err(), Some(0x86));
    assert_eq!(broker.anonymous("HTTP").login("guest", "wrong").send("GET whoami", "").status, 401);

    let began = Instant::now();
    let guesses = Vec::from_iter((0..20).map(|number| broker.offer_password("guest", &number.to_string())));
    broker.client();
    broker.login("ann", "right", "/").unwrap();
    for mut guess in guesses {
        assert_refused(guess.reply(), REFUSED);
        assert!(began.elapsed() > Duration::from_secs(5));
    }
    let expected = r#"auth_attempts_total{amqp} 24
        auth_attempts_succeeded_total{amqp} 3
        auth_attempts_failed_total{amqp} 21
        auth_attempts_throttled_total{amqp} 21
        auth_attempts_failed_total{protocol="mqtt"} 1
        auth_attempts_failed_total{protocol="http"} 1"#;
    assert_has(&broker, "", expected);
    let counts = broker.api("GET auth/attempts/leveret", Value::Null).1;
    assert_eq!((&counts[0]["protocol"], &counts[0]["auth_attempts_failed"]), (&json!("amqp091"), &json!(21)));
    assert_eq!(broker.api("DELETE auth/attempts/leveret", Value::Null).0, 204);
    assert_eq!(broker.api("GET auth/attempts/leveret", Value::Null).1, json!([]));
    assert_eq!(broker.api("GET auth/attempts/absent", Value::Null).0, 404);
}
