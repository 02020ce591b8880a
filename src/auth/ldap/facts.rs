//! What a query needs to know of the directory, and the searches that find it out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::connection::{Identity, Reply, Scope, Search, code};
use super::directory::{Answer, Directory};
use super::names::normalize;
use crate::auth::backend::Refusal;

/// Of one user, direct or not. Active Directory allows about half as many.
const MAX_GROUPS: u16 = 2000;
const MAX_DEPTH: usize = 32;
/// How many groups' parents one search asks for.
const GROUPS_IN_A_SEARCH: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    Entry {
        dn: String,
    },
    Member {
        group: String,
        attribute: String,
        member: String,
    },
    Values {
        dn: String,
        attribute: String,
    },
    /// The groups that the member is in, directly or through others, by their normalised DNs.
    Groups {
        member: String,
        attribute: String,
        scope: Scope,
    },
}

/// The DNs or values that were found. An error holds for this need alone, and the directory may answer others.
pub type Fact = Result<Vec<String>, Refusal>;
pub type Facts = HashMap<Need, Arc<Fact>>;

/// The directory as one account sees it.
pub struct View {
    directory: Arc<Directory>,
    account: Arc<Identity>,
    /// Only for a user's own account. Binding again and again with an old password would lock it.
    is_password_wrong: Option<AtomicBool>,
}

impl View {
    pub fn of_service(directory: &Arc<Directory>, account: &Arc<Identity>) -> Self {
        Self { directory: directory.clone(), account: account.clone(), is_password_wrong: None }
    }

    pub fn of_user(directory: &Arc<Directory>, account: &Arc<Identity>) -> Self {
        Self { is_password_wrong: Some(false.into()), ..Self::of_service(directory, account) }
    }

    pub async fn search(&self, search: &Search<'_>) -> Result<Reply, Refusal> {
        let changed = || Refusal::Denied("the directory no longer takes the password of this login".into());
        if self.is_password_wrong.as_ref().is_some_and(|is_wrong| is_wrong.load(Relaxed)) {
            return Err(changed());
        }
        match (self.directory.request(&self.account, Some(search)).await?, &self.is_password_wrong) {
            (Answer::Done(reply), _) => Ok(reply),
            (Answer::BindRefused(Reply { code: code::INVALID_CREDENTIALS, .. }), Some(is_wrong)) => {
                is_wrong.store(true, Relaxed);
                Err(changed())
            }
            (Answer::BindRefused(reply), _) => {
                Err(Refusal::Unavailable(format!("the bind as '{}' fails with {reply}", self.account.name)))
            }
        }
    }

    /// The outer error is that nothing can be asked at all.
    pub async fn fetch(&self, need: &Need, group_base: &str) -> Result<Fact, Refusal> {
        Ok(match need {
            Need::Entry { dn } => found(dn, self.search(&Search::of_entry(dn)).await?),
            Need::Member { group, attribute, member } => {
                let filter = Some((attribute.as_str(), std::slice::from_ref(member)));
                found(group, self.search(&Search { filter, ..Search::of_entry(group) }).await?)
            }
            Need::Values { dn, attribute } => {
                values(dn, attribute, self.search(&Search { wanted: Some(attribute), ..Search::of_entry(dn) }).await?)
            }
            Need::Groups { member, attribute, scope } => self.groups(member, attribute, group_base, *scope).await?,
        })
    }

    /// Climbs a level at a time. A group that has been seen is not followed again, which ends any cycle.
    async fn groups(&self, member: &str, attribute: &str, base: &str, scope: Scope) -> Result<Fact, Refusal> {
        let (mut seen, mut level) = (HashSet::new(), vec![member.to_owned()]);
        for _ in 0..=MAX_DEPTH {
            let mut parents = Vec::new();
            for members in level.chunks(GROUPS_IN_A_SEARCH) {
                let filter = Some((attribute, members));
                let reply = self.search(&Search { base, scope, filter, wanted: None, max_entries: MAX_GROUPS }).await?;
                if reply.code != code::SUCCESS {
                    return Ok(Err(failed(base, &reply)));
                }
                parents.extend(reply.entries.into_iter().map(|entry| entry.dn).filter(|dn| seen.insert(normalize(dn))));
                if seen.len() > usize::from(MAX_GROUPS) {
                    return Ok(Err(Refusal::Denied(format!("the user is in more than {MAX_GROUPS} groups"))));
                }
            }
            if parents.is_empty() {
                return Ok(Ok(Vec::from_iter(seen)));
            }
            level = parents;
        }
        Ok(Err(Refusal::Denied(format!("the user's groups are nested more than {MAX_DEPTH} deep"))))
    }
}

pub fn failed(base: &str, reply: &Reply) -> Refusal {
    Refusal::Unavailable(format!("the search of '{base}' fails with {reply}"))
}

/// A missing entry is no plain "no": a server says the same of one that the account may not see.
fn check(dn: &str, reply: &Reply) -> Result<(), Refusal> {
    match reply.code {
        code::SUCCESS => Ok(()),
        code::NO_SUCH_OBJECT | code::INVALID_DN => Err(Refusal::Denied(format!("there is no entry '{dn}'"))),
        _ => Err(failed(dn, reply)),
    }
}

fn found(dn: &str, reply: Reply) -> Fact {
    check(dn, &reply).map(|()| reply.entries.into_iter().map(|entry| entry.dn).collect())
}

fn values(dn: &str, attribute: &str, reply: Reply) -> Fact {
    check(dn, &reply)?;
    let returned = Vec::from_iter(reply.entries.into_iter().flat_map(|entry| entry.attributes));
    if returned.iter().any(|(name, _)| name.contains(";range=")) {
        return Err(Refusal::Denied(format!("the server gives only a part of {attribute} in '{dn}'")));
    }
    // Asked for `surname`, a server answers with `sn`. That must not pass for an entry without the attribute.
    let kinds = Vec::from_iter(returned.iter().filter_map(|(name, _)| name.split(';').next()));
    let asked = attribute.split(';').next().unwrap_or_default();
    if let Some(other) = kinds.first().filter(|_| !kinds.iter().any(|kind| kind.eq_ignore_ascii_case(asked))) {
        return Err(Refusal::Denied(format!("the server answers for {attribute} with {other:.100}; use that name")));
    }
    Ok(returned.into_iter().filter(|(name, _)| name.eq_ignore_ascii_case(attribute)).flat_map(|(_, all)| all).collect())
}
