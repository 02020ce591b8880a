//! The `RABBITMQ_` variables that stand for settings.

use super::entry::{Entries, Entry, Origin, absolute};
use super::erlang::{self, Setting};
use super::output::Output;
use crate::config::{Error, Note};
use crate::flavor::{CookieSource, Environment, terms};

/// Each beats its key in the files.
const OVERRIDING: [(&str, &str); 3] =
    [("DEFAULT_USER", "default_user"), ("DEFAULT_PASS", "default_pass"), ("DEFAULT_VHOST", "default_vhost")];
/// The others that `rabbitmq-server` acts on.
const USED: &str = "ADVANCED_CONFIG_FILE CONFIG_FILE CONFIG_FILES CONF_ENV_FILE DIST_PORT ENABLED_PLUGINS \
    ENABLED_PLUGINS_FILE ERLANG_COOKIE LOG LOGS LOG_BASE MNESIA_BASE MNESIA_DIR NODENAME NODE_IP_ADDRESS NODE_PORT \
    PID_FILE SERVER_ADDITIONAL_ERL_ARGS SERVER_ERL_ARGS SERVER_START_ARGS USE_LONGNAME";
const MEANINGLESS: &str = "DISTRIBUTION_BUFFER_SIZE FEATURE_FLAGS FEATURE_FLAGS_FILE IO_THREAD_POOL_SIZE \
    KEEP_PID_FILE_ON_EXIT MAX_NUMBER_OF_ATOMS MAX_NUMBER_OF_PROCESSES MAX_OPEN_FILES MOTD_FILE PLUGINS_DIR \
    PLUGINS_EXPAND_DIR PRODUCT_NAME PRODUCT_VERSION QUORUM_DIR SASL_LOGS SCHEDULER_BIND_TYPE STREAM_DIR UPGRADE_LOG";
/// RabbitMQ's image once read these, and refuses them too.
const WITHDRAWN: &str = "DEFAULT_PASS_FILE DEFAULT_USER_FILE VM_MEMORY_HIGH_WATERMARK SSL_CACERTFILE SSL_CERTFILE \
    SSL_DEPTH SSL_FAIL_IF_NO_PEER_CERT SSL_KEYFILE SSL_VERIFY MANAGEMENT_SSL_CACERTFILE MANAGEMENT_SSL_CERTFILE \
    MANAGEMENT_SSL_DEPTH MANAGEMENT_SSL_FAIL_IF_NO_PEER_CERT MANAGEMENT_SSL_KEYFILE MANAGEMENT_SSL_VERIFY";

/// For a process that is not `rabbitmq-server`. Applications have variables with this prefix too, which are not meant.
pub fn warn_if_unused(name: &str) -> Option<Note> {
    let short = name.strip_prefix("RABBITMQ_")?;
    let is_known = USED.split(' ').chain(OVERRIDING.map(|(name, _)| name)).any(|known| known == short);
    is_known.then(|| Note::warning(format!("{name} is set, but is read only under the name rabbitmq-server")))
}

/// The variable `RABBITMQ_` and this name, as an entry for `key`.
pub fn entry(environment: &Environment, name: &str, key: &str) -> Option<Entry> {
    Some(Entry::new(key, environment.get(name)?, Origin::Variable(format!("RABBITMQ_{name}"))))
}

/// `-APPLICATION KEY TERM ...` among the arguments for Erlang. The files beat these.
pub fn add_arguments(environment: &Environment, entries: &mut Entries, out: &mut Output) -> Result<(), Error> {
    let is_option = |word: &str| word.starts_with(['-', '+']) && !word[1..].starts_with(|c: char| c.is_ascii_digit());
    let words: Vec<_> = environment.server_arguments().collect();
    for option in words.chunk_by(|_, (_, word)| !is_option(word)) {
        let Some((&(variable, name), arguments)) = option.split_first() else { continue };
        let origin = Origin::Variable(variable.into());
        let application = name.strip_prefix('-').filter(|name| name.starts_with("rabbit") || *name == "kernel");
        let Some(application) = application else {
            match name {
                "-config" | "-conf" | "-args_file" => {
                    return Err(origin.error(format_args!("{name} is not supported; use RABBITMQ_CONFIG_FILE")));
                }
                "-setcookie" => {}
                _ if is_option(name) => out.notes.push(Note::meaningless(format_args!("{origin}: {name}"))),
                _ => return Err(origin.error("expected an option that starts with - or +")),
            }
            continue;
        };
        for pair in arguments.chunks(2) {
            let key = pair[0].1;
            let value = pair.get(1).ok_or("the value is missing".into()).and_then(|(_, text)| terms::parse(text));
            let value = value.map_err(|reason| origin.error(format_args!("{name}: {reason}")))?;
            let setting = Setting { application: application.into(), key: key.into(), value };
            erlang::add(&[setting], &|_| origin.clone(), entries)?;
        }
    }
    Ok(())
}

pub fn add_overriding(environment: &Environment, entries: &mut Entries) {
    OVERRIDING.iter().filter_map(|(name, key)| entry(environment, name, key)).for_each(|entry| entries.add(entry));
    // Whoever names guest here means to log in with it, and in a container that is from outside.
    if let Some(asked) = entry(environment, "DEFAULT_USER", "loopback_users.guest")
        && asked.value == "guest"
        && entries.peek(&asked.key).is_none()
    {
        entries.add(Entry::new(asked.key, "false", asked.origin));
    }
}

/// What only variables can say.
pub fn translate(environment: &Environment, out: &mut Output) -> Result<(), Error> {
    let set = |names: &'static str| names.split(' ').filter(|name| environment.get(name).is_some());
    if let Some(name) = set(WITHDRAWN).next() {
        let origin = Origin::Variable(format!("RABBITMQ_{name}"));
        return Err(origin.error("it is not read, as in RabbitMQ since 3.9; set the key in rabbitmq.conf"));
    }
    out.notes.extend(set(MEANINGLESS).map(|name| Note::meaningless(format_args!("RABBITMQ_{name}"))));
    out.put("node_name", environment.node_name());
    out.put("data_dir", absolute(&environment.data_dir()));
    out.put("pid_file", absolute(&environment.pid_file()));
    match environment.cookie() {
        CookieSource::Text(cookie) => out.put("cluster.cookie", cookie),
        CookieSource::File(file) => out.put("cluster.cookie_file", absolute(&file)),
    }
    Ok(())
}
