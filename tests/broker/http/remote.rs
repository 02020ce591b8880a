//! `leveretctl --url`, and the commands about parameters.

use crate::support::*;

fn ctl(url: &str, password: Option<&str>, command: &str) -> Ended {
    let home = tempfile::tempdir().unwrap();
    let mut ctl = leveretctl(home.path());
    ctl.envs(password.map(|password| ("LEVERET_PASSWORD", password))).stdin(std::process::Stdio::null());
    Ended::run(ctl.args(["--url", url]).args(command.split(' ')))
}

#[test]
fn a_remote_node_is_managed_with_a_login() {
    let broker = Broker::start();
    let address = broker.http().address;
    let url = &format!("http://{address}/");
    for command in ["add_user ann p@ss", "set_user_tags ann monitoring", "add_vhost v", "stop_app", "start_app"] {
        ctl(url, Some("guest"), command).output();
    }
    assert_eq!(ctl(url, Some("p@ss"), "--username ann -s list_vhosts").output(), "/\nv\n");
    assert_eq!(ctl(&format!("http://ann:p%40ss@{address}/api"), None, "-s list_vhosts").output(), "/\nv\n");
    for (url, password, command, code, cause) in [
        (url.as_str(), None, "status", 64, "set LEVERET_PASSWORD"),
        (url, Some("hunter2"), "await_startup", 77, "login failed"),
        // Elsewhere a refusal to delete passes for "there was none".
        (url, Some("p@ss"), "--username ann delete_user guest", 77, "lacks the tag 'administrator'"),
        (url, Some("guest"), "authenticate_user ann wrong", 65, "failed to authenticate"),
        (url, Some("guest"), "check_data", 64, "takes no --url"),
        (url, Some("guest"), "--data-dir d status", 64, "not both"),
        ("ftp://a:hunter2@localhost", None, "status", 64, "--url takes http://"),
        ("http://a:hunter2/x@localhost", None, "status", 64, "--url takes http://"),
        ("http://localhost:99999", Some("guest"), "status", 64, "--url takes http://"),
    ] {
        let ended = ctl(url, password, command);
        ended.assert_fails(code, cause);
        assert!(!ended.stderr.contains("hunter2"), "{ended:?}");
    }
    ctl(url, Some("guest"), "stop").output();
    eventually(true, || broker.log().contains("stopped\n") && broker.try_ctl(&["ping"]).code == Some(69));
}

#[test]
fn parameters_and_global_permissions_have_commands() {
    let broker = Broker::start();
    let printed = broker.script(
        r#"-q add_vhost v
        -q set_parameter -p v vhost-limits limits {"max-queues":5}
        -q set_global_parameter g [1]
        -q set_cluster_name shop
        -q list_parameters
        -q list_parameters -p v
        -q list_global_parameters
        -q clear_parameter -p v vhost-limits limits
        -q clear_global_parameter g
        -q set_permissions_globally guest a b c
        -s list_user_permissions guest
        version"#,
    );
    let expected = "component\tname\tvalue\nvhost-limits\tlimits\t{\"max-queues\":5}\n\
                    name\tvalue\ncluster_name\t\"shop\"\ng\t[1]\n/\ta\tb\tc\nv\ta\tb\tc\n";
    assert_eq!(printed, format!("{expected}{}\n", env!("CARGO_PKG_VERSION")));
    assert!(broker.ctl(&["cluster_status"]).contains("Cluster name: shop"));
    broker.assert_ctl_fails(&[
        ("set_parameter federation s {}", 69, "component federation not found"),
        ("set_global_parameter g {", 69, "not JSON"),
        ("clear_parameter -p v vhost-limits limits", 69, "no vhost-limits parameter"),
        ("clear_global_parameter g", 69, "no global parameter 'g'"),
        ("list_parameters -p absent", 65, "vhost absent not found"),
        ("set_permissions_globally absent a b c", 67, "User \"absent\" does not exist"),
    ]);
}
