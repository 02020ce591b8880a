//! Users, their passwords and their limits.

use std::fs::{self, File};

use crate::support::*;

const BAD_LOGIN: &str = "connection 403 ACCESS_REFUSED";

fn with_ann() -> Broker {
    let broker = Broker::start();
    broker.script("add_user ann first-secret \n set_permissions ann .* .* .*");
    broker
}

#[test]
fn a_new_password_outlasts_a_crash_and_spares_open_connections() {
    let mut broker = with_ann();
    let mut open = broker.login("ann", "first-secret", "/").unwrap();
    assert_eq!(
        broker.script("change_password ann sécond \n set_user_tags ann a b \n authenticate_user ann sécond"),
        "Changing password for user \"ann\" ...\nSetting tags for user \"ann\" to [a, b] ...\n\
         Authenticating user \"ann\" ...\nSuccess\n"
    );
    open.run([queue("still-here")]);
    assert!(!broker.log().contains("secret"));
    broker.crash();
    assert_eq!(broker.script("list_users"), "Listing users ...\nuser\ttags\nann\t[a, b]\nguest\t[administrator]\n");
    assert_refused(broker.login("ann", "first-secret", "/"), BAD_LOGIN);
    broker.login("ann", "sécond", "/").unwrap();

    broker.script("clear_password ann \n set_user_tags ann");
    assert_refused(broker.login("ann", "sécond", "/"), BAD_LOGIN);
    assert_refused(broker.login("ann", "", "/"), BAD_LOGIN);
    assert_eq!(broker.try_ctl(&["list_users", "--formatter=json"]).json()[0], json!({"user": "ann", "tags": []}));
}

#[test]
fn a_password_may_come_from_standard_input_or_as_a_hash() {
    let (broker, home) = (with_ann(), tempfile::tempdir().unwrap());
    let piped = |input: &str| {
        let file = home.path().join("input");
        fs::write(&file, input).unwrap();
        let mut command = leveretctl(home.path());
        command.arg("--data-dir").arg(broker.data()).args(["change_password", "ann"]);
        Ended::run(command.stdin(File::open(file).unwrap()))
    };
    for (input, password) in [("a b\n", "a b"), ("bare", "bare"), ("\u{feff}saved\r\n\r\n", "saved")] {
        piped(input).output();
        broker.login("ann", password, "/").unwrap();
    }
    piped("").assert_fails(64, "no password");
    piped(&"x".repeat(70_000)).assert_fails(64, "64 KiB");
    broker.script(
        "add_user bob kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR --pre-hashed-password
         authenticate_user bob test12",
    );
}

#[test]
fn a_deleted_user_is_sent_away_and_stays_deleted() {
    let mut broker = with_ann();
    let (mut guest, mut ann) = (broker.client(), broker.login("ann", "first-secret", "/").unwrap());
    broker.script("delete_user guest \n delete_user guest");
    assert_refused(guest.reply(), "connection 320 CONNECTION_FORCED - user 'guest' is deleted");
    ann.run([queue("still-here")]);
    broker.crash();
    assert_refused(broker.login("guest", "guest", "/"), BAD_LOGIN);
    broker.script("add_user guest guest");
    assert_refused(broker.login("guest", "guest", "/"), "connection 530");
}

#[test]
fn limits_hold_until_they_are_cleared() {
    let mut broker = with_ann();
    broker.script(
        r#"set_user_limits ann {"max-connections":1}
           set_user_limits ann {"max-channels":1}"#,
    );
    broker.crash();
    let limits = r#"{"max-connections":1,"max-channels":1}"#;
    assert_eq!(broker.script("list_user_limits -q --user ann"), format!("{limits}\n"));
    assert_eq!(broker.script("list_user_limits -q --global"), format!("user\tlimits\nann\t{limits}\n"));
    let login = || broker.login("ann", "first-secret", "/");
    let _first = login().unwrap();
    assert_refused(login(), "connection 530 NOT_ALLOWED - connection refused for user 'ann'");
    broker.script("clear_user_limits ann max-connections");
    assert_refused(login(), "connection 530 NOT_ALLOWED - number of channels opened for user 'ann'");
    broker.script("clear_user_limits ann all");
    login().unwrap();
}

#[test]
fn a_refused_command_changes_nothing() {
    let broker = with_ann();
    let before = broker.api("GET users", json!({}));
    broker.assert_ctl_fails(&[
        ("add_user ann other", 70, "already exists"),
        ("add_user bob %% --pre-hashed-password", 69, "not base64"),
        ("authenticate_user ann wrong", 65, "invalid credentials"),
        ("authenticate_user bob wrong", 65, "invalid credentials"),
        ("change_password bob x", 67, "bob"),
        ("clear_password bob", 67, "bob"),
        ("set_user_tags bob x", 67, "bob"),
        ("set_user_limits bob {}", 67, "bob"),
        ("list_user_limits --user bob", 67, "bob"),
        (r#"set_user_limits ann {"max-channels":1,"max-queues":1}"#, 69, "'max-queues' is not a limit"),
        (r#"set_user_limits ann {"max-channels":"x"}"#, 69, "max-channels"),
    ]);
    assert_eq!(broker.api("GET users", json!({})), before);
}

#[test]
fn the_api_has_rabbitmqs_status_codes() {
    let broker = Broker::start();
    let all = json!({"configure": ".*", "write": ".*", "read": ".*"});
    for (request, body, status) in [
        ("PUT users/u", json!({"password": "p", "tags": "a, b", "unknown": 1}), 201),
        ("PUT users/u", json!({"tags": ["c"]}), 204),
        ("PUT users/u", json!({"tags": 1}), 400),
        ("POST users/u/authenticate", json!({"password": "p"}), 204),
        ("PUT user-limits/u/max-channels", json!({"value": 1}), 204),
        ("DELETE user-limits/u/max-channels", json!({}), 204),
        ("PUT permissions/%2F/u", all.clone(), 201),
        ("PUT permissions/%2F/u", all.clone(), 204),
        ("PUT permissions/%2F/nobody", all, 400),
        ("GET policies", json!({}), 200),
        ("DELETE users/u", json!({}), 204),
        ("DELETE users/u", json!({}), 404),
        ("GET permissions/%2F/u", json!({}), 404),
    ] {
        assert_eq!(broker.api(request, body).0, status, "{request}");
    }
}

#[test]
fn others_are_served_amid_a_flood_of_wrong_passwords() {
    let broker = with_ann();
    let mut worker = broker.client();
    worker.run([queue("jobs")]);
    let mut flood = Vec::new();
    for _ in 0..10 {
        flood.extend((0..30).map(|_| broker.offer_password("ann", "wrong")));
        broker.login("ann", "first-secret", "/").unwrap().fill("jobs", "1");
        assert_eq!(worker.drain("jobs"), "1");
    }
    flood.iter_mut().for_each(|client| assert_refused(client.reply(), BAD_LOGIN));
}

#[test]
fn changes_are_logged_and_passwords_are_never_repeated() {
    let broker = Broker::start();
    for misplaced in [&["add_user", "ann", "--s3cret"][..], &["add_user", "ann", "my", "s3cret"]] {
        let ended = broker.try_ctl(misplaced);
        assert!(ended.code == Some(64) && !ended.stderr.contains("s3cret"), "{ended:?}");
    }
    broker.script("add_user ann s3cret\ndelete_user ann");
    eventually(true, || broker.log().contains("removed user 'ann'"));
    assert!(broker.log().contains("set user 'ann'") && !broker.log().contains("s3cret"));
}
