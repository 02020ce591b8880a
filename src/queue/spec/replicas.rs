//! How many copies of a queue a cluster is to keep, and where.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

/// Any larger number means every node. Each number has Raft groups of its own, so they must be few.
const MOST: u64 = 15;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Replicas {
    Count(u64),
    All,
    /// Sorted.
    Nodes(Vec<String>),
}

impl Replicas {
    /// An even number survives no more losses than the odd one below it, which is not what anyone asks for.
    pub fn count(count: u64) -> Self {
        if count > MOST { Self::All } else { Self::Count(count | 1) }
    }

    /// What a policy's `ha-mode` and `ha-params` ask for.
    pub fn mirrored(policy: &Map<String, Json>) -> Result<Option<Self>, &'static str> {
        let Some(mode) = policy.get("ha-mode") else { return Ok(None) };
        let params = policy.get("ha-params");
        let names =
            |names: &Vec<Json>| names.iter().map(|name| name.as_str().map(Into::into)).collect::<Option<Vec<_>>>();
        Ok(Some(match mode.as_str() {
            Some("all") => Self::All,
            Some("exactly") => {
                let count = params.and_then(Json::as_u64).filter(|&count| count > 0);
                Self::count(count.ok_or("'exactly' needs a positive number as its ha-params")?)
            }
            Some("nodes") => {
                let names = params.and_then(Json::as_array).and_then(names).filter(|names| !names.is_empty());
                let mut names: Vec<String> = names.ok_or("'nodes' needs a list of names as its ha-params")?;
                names.sort_unstable();
                Self::Nodes(names)
            }
            _ => return Err("expected all, exactly or nodes"),
        }))
    }
}
