//! The stream protocol's single active consumers. Of those that share a name on a stream, one reads at a time.

use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct Membership {
    pub group: String,
    /// The stream's place in its super stream. The member at that place, modulo their number, is then the active one.
    pub partition: Option<u64>,
}

#[derive(Default)]
pub struct ConsumerGroups {
    by_name: BTreeMap<String, Group>,
    /// For the caller to take and pass on: a consumer, and whether it is active from now on.
    pub changes: Vec<(u64, bool)>,
}

struct Group {
    partition: Option<u64>,
    /// In order of their coming.
    members: Vec<u64>,
    active: Option<u64>,
    /// Whether that one has been told to stop. The next starts once it has, and so sees the offset that it has stored.
    is_handing_over: bool,
}

impl ConsumerGroups {
    pub(super) fn join(&mut self, id: u64, Membership { group, partition }: &Membership) {
        let new = || Group { partition: *partition, members: Vec::new(), active: None, is_handing_over: false };
        self.by_name.entry(group.clone()).or_insert_with(new).members.push(id);
        self.update(group, |_| false);
    }

    pub(super) fn leave(&mut self, id: u64, name: &str) {
        self.update(name, |group| {
            group.members.retain(|&member| member != id);
            group.active == Some(id)
        });
    }

    /// The consumer has stopped, as it was told to.
    pub fn step_down(&mut self, id: u64, name: &str) {
        self.update(name, |group| group.active == Some(id) && group.is_handing_over);
    }

    /// `change` returns whether the active member has given up its place.
    fn update(&mut self, name: &str, change: impl FnOnce(&mut Group) -> bool) {
        let Some(group) = self.by_name.get_mut(name) else { return };
        if change(group) {
            (group.active, group.is_handing_over) = (None, false);
        }
        let Some(place) = group.partition.unwrap_or(0).checked_rem(group.members.len() as u64) else {
            self.by_name.remove(name);
            return;
        };
        let wanted = group.members[place as usize];
        match group.active {
            None => self.changes.push((*group.active.insert(wanted), true)),
            Some(active) if active != wanted && !group.is_handing_over => {
                group.is_handing_over = true;
                self.changes.push((active, false));
            }
            Some(_) => {}
        }
    }
}
