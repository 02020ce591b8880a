//! What a start declares: the definitions in `load_definitions`, or else a new node's first vhost and user.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use sha2::{Digest, Sha256};

use super::events;
use crate::auth::PermissionSpec;
use crate::broker::{Broker, Key, MetadataWrite};
use crate::config::{Config, Permissions};
use crate::ops::definitions;

/// The digest of the files that were last imported, for `skip_unchanged_definitions`.
const IMPORTED_KEY: &str = "imported";

pub async fn declare(config: &Config, broker: &Arc<Broker>) -> anyhow::Result<()> {
    match &config.load_definitions {
        Some(path) => {
            // First, since the files may have bindings from it.
            events::declare_listed_exchange(config, broker).await?;
            return import(config, broker, path).await;
        }
        None if broker.is_clustered() => {}
        None => seed(config, broker)?,
    }
    events::declare_listed_exchange(config, broker).await
}

async fn import(config: &Config, broker: &Arc<Broker>, path: &Path) -> anyhow::Result<()> {
    let Config { default_vhost, default_user, default_pass, .. } = Config::default();
    if config.default_vhost != default_vhost
        || config.default_user != default_user
        || config.default_pass != default_pass
    {
        tracing::warn!("default_vhost, default_user and default_pass have no effect beside load_definitions");
    }
    let failed = |path: &Path| format!("cannot import {}", path.display());
    let read = |file: &Path| File::open(file).and_then(definitions::read_file).with_context(|| failed(file));
    let files = files_at(path).with_context(|| failed(path))?;

    let mut digest = None;
    if config.skip_unchanged_definitions {
        let all = files.iter().try_fold(Sha256::new(), |all, file| read(file).map(|bytes| all.chain_update(bytes)))?;
        digest = Some(format!("{:x}", all.finalize()));
    }
    let last: Option<String> = broker.metadata(IMPORTED_KEY)?;
    if digest.is_some() && digest == last && broker.definition(&Key::Seeded).is_some() {
        tracing::info!("the definitions in {} have not changed, so they are not imported again", path.display());
        return Ok(());
    }
    for file in &files {
        definitions::import_at_start(broker, read(file)?).await.with_context(|| failed(file))?;
    }
    match digest {
        Some(digest) => _ = broker.write_metadata([MetadataWrite::new(IMPORTED_KEY, &digest)]),
        None if last.is_some() => _ = broker.write_metadata([MetadataWrite::removal(IMPORTED_KEY)]),
        None => {}
    }
    Ok(())
}

/// The file itself, or a folder's files in order of name.
fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    // Editors and Kubernetes keep hidden files of their own there.
    files.retain(|file| {
        file.is_file() && file.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    });
    files.sort();
    if files.is_empty() { Err(io::Error::other("it is a folder without files")) } else { Ok(files) }
}

/// Gives a node that is new, or has been reset, its first vhost and user.
fn seed(config: &Config, broker: &Arc<Broker>) -> anyhow::Result<()> {
    let Config { default_vhost: vhost, default_user: user, default_pass: password, .. } = config;
    if broker.definition(&Key::Seeded).is_none() {
        let Permissions { configure, write, read } = config.default_permissions.clone();
        let rights = PermissionSpec { user: user.clone(), configure, write, read };
        let seeded = broker.seed_with(vhost, rights, password.reveal(), config.default_user_tags.clone());
        return seeded.context("cannot create the first vhost and user");
    }
    let usual = Config::default();
    let unmet = [
        ("default_vhost", *vhost != usual.default_vhost && broker.vhost(vhost).is_err()),
        ("default_user", *user != usual.default_user && broker.user(user).is_none()),
        (
            "default_pass",
            *password != usual.default_pass
                && broker.user(user).is_some_and(|user| !user.password.admits(password.reveal().as_bytes())),
        ),
    ];
    for (key, _) in unmet.into_iter().filter(|&(_, unmet)| unmet) {
        tracing::info!("{key} has no effect, since this node is not new");
    }
    Ok(())
}
