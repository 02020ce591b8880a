//! Imports a definitions file, or a backup's definitions: checks all of it first, and then makes the changes.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::access::Access;
use super::budget::Budget;
use super::findings::{Findings, Place, Remarks};
use super::plan::{Changes, Plan, Tally};
use super::{read, review};
use crate::broker::{Broker, Change, Definition, Key};
use crate::ops::{Error, json};

/// Room for about half a million queues with a binding each.
pub const MAX_FILE_SIZE: usize = 256 << 20;
/// How the reason for a bad file starts.
const REFUSED: &str = "nothing was imported";

#[derive(Default)]
pub struct Options {
    /// The vhost that everything goes to, for one vhost's export.
    pub vhost: Option<String>,
    /// Whose rights a shovel gets that names no user. `None` for the node's operator.
    pub importer: Option<String>,
    pub access: Access,
    /// Whether to leave out policies that would drop messages, and not only warn of them.
    pub keep_messages: bool,
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    tally: Tally,
    pub warnings: Vec<String>,
    /// Only after a dry run.
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<String>>,
    #[serde(skip)]
    pub access_left_out: Vec<String>,
}

/// Reads a definitions file, unless it is larger than an import takes.
pub fn read_file(from: impl Read) -> io::Result<Bytes> {
    let mut file = Vec::new();
    if from.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut file)? > MAX_FILE_SIZE {
        return Err(io::Error::other(format!("it is larger than {} MiB; split it by vhost", MAX_FILE_SIZE >> 20)));
    }
    Ok(file.into())
}

/// Imports a whole node's definitions, in place of [seeding](Broker::seed) it. The log gets the warnings.
pub async fn import_at_start(broker: &Arc<Broker>, file: Bytes) -> Result<(), Error> {
    match import(broker.clone(), file, Options::default()).await {
        Err(Error::Invalid(reason)) => {
            let mut lines = reason.lines();
            let summary = lines.next().unwrap_or_default();
            lines.for_each(|fault| tracing::error!("definitions: {fault}"));
            return Err(Error::Invalid(summary.into()));
        }
        outcome => outcome?,
    };
    // In a cluster any change needs a majority, which the first node to start does not have.
    if broker.definition(&Key::Seeded).is_some() {
        return Ok(());
    }
    // A later start without the file must not bring a default user either.
    let seeded = broker.apply(Change::Declare(Definition::Seeded)).await.map_err(Error::internal)?;
    broker.synced(seeded.position).await.map_err(Error::internal)
}

pub async fn import(broker: Arc<Broker>, file: Bytes, options: Options) -> Result<Report, Error> {
    let (target, Options { vhost, importer, access, keep_messages, dry_run }) = (broker.clone(), options);
    let checked = spawn_blocking(move || {
        let file = file.slice_ref(file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file));
        let file = json::without_trailing_commas(file);
        let mut plan = Plan::new(&target);
        plan.importer = importer;
        plan.access = access;
        let budget = Budget::new(&target, file.len());
        read::document(&file, vhost.as_deref(), &mut plan, budget).map_err(|cause| format!("{REFUSED}: {cause}"))?;
        plan.check_policies(keep_messages);
        Checked::new(plan, file)
    });
    checked.await.map_err(Error::internal)?.map_err(Error::Invalid)?.carry_out(&broker, dry_run).await
}

/// Imports a backup's definitions. It blocks until they are synced.
pub fn import_stored(broker: &Arc<Broker>, definitions: Vec<Definition>, dry_run: bool) -> Result<Report, String> {
    let mut plan = Plan::new(broker);
    plan.as_stored = true;
    for (index, definition) in definitions.into_iter().enumerate() {
        let place = Place { offset: 0, section: "definitions", index: Some(index) };
        plan.add(place, definition).unwrap_or_else(|fault| plan.findings.faults.add(place, fault.text));
    }
    Budget::new(broker, 0).count_memory(&plan.footprint.take()).map_err(|cause| format!("{REFUSED}: {cause}"))?;
    let import = Checked::new(plan, Bytes::new())?.carry_out(broker, dry_run);
    Handle::current().block_on(import).map_err(|error| error.to_string())
}

/// An import in which no fault has been found.
struct Checked {
    changes: Changes,
    report: Report,
    file: Bytes,
}

fn list_faults(summary: &str, faults: Remarks, file: &[u8]) -> String {
    format!("{summary} (faults: {})\n{}", faults.count(), faults.into_lines(file).join("\n"))
}

impl Checked {
    fn new(plan: Plan<'_>, file: Bytes) -> Result<Self, String> {
        let access_left_out = plan.access.left_out();
        let (changes, tally, Findings { faults, warnings }) = plan.finish();
        if faults.count() > 0 {
            return Err(list_faults(REFUSED, faults, &file));
        }
        Ok(Self {
            changes,
            report: Report { tally, warnings: warnings.into_lines(&file), changes: None, access_left_out },
            file,
        })
    }

    async fn carry_out(self, broker: &Arc<Broker>, dry_run: bool) -> Result<Report, Error> {
        let Self { changes, report, file } = self;
        if dry_run {
            let broker = broker.clone();
            let lines =
                spawn_blocking(move || review::lines(&broker, changes.iter())).await.map_err(Error::internal)?;
            return Ok(Report { changes: Some(lines), ..report });
        }
        let mut faults = Remarks::default();
        broker.synced(changes.apply(broker, &mut faults).await).await.map_err(Error::internal)?;
        report.warnings.iter().for_each(|warning| tracing::warn!("definitions: {warning}"));
        if faults.count() > 0 {
            let summary = "the node changed during the import, and all but these were imported";
            return Err(Error::Invalid(list_faults(summary, faults, &file)));
        }
        let tally = &report.tally;
        tracing::info!(
            added = tally.added,
            updated = tally.updated,
            unchanged = tally.unchanged,
            "imported definitions"
        );
        Ok(report)
    }
}
