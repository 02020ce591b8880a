//! The watermarks for memory and disk. An absolute one beats a relative one.

use bytesize::ByteSize;

use super::entry::{Entries, Entry};
use super::output::Output;
use crate::config::Error;

const MEMORY: &str = "alarms.memory_high_watermark";
const DISK: &str = "alarms.disk_free_limit";
const USUAL_SHARE: f64 = 0.6;

pub fn translate(entries: &Entries, out: &mut Output) -> Result<(), Error> {
    let total = entries.take("total_memory_available_override_value");
    let total_size = total.map(|total| total.parse::<ByteSize>("a size such as 2GB")).transpose()?;
    let of_total = |share: f64| total_size.map(|ByteSize(total)| (total as f64 * share) as i64);
    let share = |entry: &Entry| entry.parse::<f64>("a number such as 0.6");

    match ["absolute", "relative"].map(|kind| entries.take(&format!("vm_memory_high_watermark.{kind}"))) {
        [Some(absolute), _] => out.set(absolute, MEMORY, absolute.value.as_str())?,
        [None, Some(relative)] => {
            out.set(relative, MEMORY, share(relative)?)?;
            of_total(share(relative)?).map_or(Ok(()), |bytes| out.set(relative, MEMORY, bytes))?;
        }
        [None, None] => {
            total.zip(of_total(USUAL_SHARE)).map_or(Ok(()), |(total, bytes)| out.set(total, MEMORY, bytes))?
        }
    }
    match ["absolute", "relative"].map(|kind| entries.take(&format!("disk_free_limit.{kind}"))) {
        [Some(absolute), _] => out.set(absolute, DISK, absolute.value.as_str()),
        [None, Some(relative)] => match of_total(share(relative)?) {
            Some(bytes) => out.set(relative, DISK, bytes),
            None => out.set(relative, DISK, format!("{}x memory", relative.value)),
        },
        [None, None] => Ok(()),
    }
}
