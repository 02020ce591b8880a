//! `/api/backup` and `/api/restore`: definitions and messages, out to a file and in from one.

mod cluster;
mod frames;
mod options;
mod plan;
mod restore;
mod selection;
mod take;

use super::{Routes, Who};

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/backup", Who::Administrator, take::whole)
        .post(cluster::PART, Who::Administrator, cluster::part)
        .post("/api/restore", Who::Administrator, restore::restore)
}
