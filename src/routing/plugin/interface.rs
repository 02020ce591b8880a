//! Version 1 of the functions that a module may import. They are all that it can reach.

use std::collections::BTreeSet;
use std::sync::Arc;

use wasmi::errors::LinkerError;
use wasmi::{Engine, Error, Linker, Memory, StoreLimits, TrapCode};

use crate::message::{RawTable, Table};
use crate::routing::Destination;

pub const IMPORTS: &str = "leveret_v1";
pub const ENTRY: &str = "route_v1";
/// The fuel that any call takes. It takes one more for each byte that it searches or copies.
const CALL: usize = 20;
const ABSENT: i32 = -1;

/// A binding, as a module sees it. The order of the fields is the order of the bindings.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    key: String,
    destination: Destination,
    arguments: Vec<u8>,
}

impl Candidate {
    pub fn new(key: &str, destination: Destination, arguments: &Table) -> Self {
        Self { key: key.into(), destination, arguments: arguments.canonical().to_raw(&mut Vec::new()).bytes().into() }
    }
}

/// One message's question, and the answer so far.
#[derive(Default)]
pub struct Question {
    pub key: Vec<u8>,
    pub headers: Vec<u8>,
    pub candidates: Arc<Vec<Candidate>>,
    pub chosen: BTreeSet<usize>,
}

pub struct Host {
    pub question: Question,
    /// `None` until the module has started.
    pub memory: Option<Memory>,
    pub limits: StoreLimits,
}

type Caller<'a> = wasmi::Caller<'a, Host>;
/// An address in the module's memory, and a size.
type Span = (u32, u32);

pub fn linker(engine: &Engine) -> Result<Linker<Host>, LinkerError> {
    let mut linker = Linker::new(engine);
    linker.func_wrap(IMPORTS, "routing_key", |caller: Caller<'_>, to: u32, room: u32| {
        copy(caller, (to, room), |question| Ok(&question.key))
    })?;
    linker.func_wrap(IMPORTS, "headers", |caller: Caller<'_>, to: u32, room: u32| {
        copy(caller, (to, room), |question| Ok(&question.headers))
    })?;
    linker.func_wrap(IMPORTS, "header", |caller: Caller<'_>, name: u32, size: u32, to: u32, room: u32| {
        look_up(caller, (name, size), (to, room), |question| Ok(&question.headers))
    })?;
    linker.func_wrap(IMPORTS, "binding_key", |caller: Caller<'_>, binding: u32, to: u32, room: u32| {
        copy(caller, (to, room), |question| Ok(question.candidate(binding)?.key.as_bytes()))
    })?;
    let argument = |caller: Caller<'_>, binding: u32, name: u32, size: u32, to: u32, room: u32| {
        look_up(caller, (name, size), (to, room), |question| Ok(&question.candidate(binding)?.arguments))
    };
    linker.func_wrap(IMPORTS, "binding_argument", argument)?;
    linker.func_wrap(IMPORTS, "choose", |mut caller: Caller<'_>, binding: u32| {
        let question = &mut caller.data_mut().question;
        question.candidate(binding)?;
        question.chosen.insert(binding as usize);
        charge(&mut caller, 0)
    })?;
    Ok(linker)
}

impl Question {
    fn candidate(&self, index: u32) -> Result<&Candidate, Error> {
        let missing = || Error::new(format!("it named binding {index}, but there are {}", self.candidates.len()));
        self.candidates.get(index as usize).ok_or_else(missing)
    }
}

fn copy(mut caller: Caller<'_>, to: Span, source: impl Fn(&Question) -> Result<&[u8], Error>) -> Result<i32, Error> {
    let (memory, question) = open(&mut caller)?;
    let size = write(memory, to, source(question)?)?;
    charge(&mut caller, size.min(to.1 as usize)).map(|()| size as i32)
}

/// Copies one value of a field table, as text.
fn look_up(
    mut caller: Caller<'_>,
    name: Span,
    to: Span,
    source: impl Fn(&Question) -> Result<&[u8], Error>,
) -> Result<i32, Error> {
    let (memory, question) = open(&mut caller)?;
    let table = RawTable::new(source(question)?).unwrap_or_default();
    let size = table.get(part(memory, name)?).map(|value| match value.as_string() {
        Some(text) => write(memory, to, text),
        None => write(memory, to, value.decode().to_string().as_bytes()),
    });
    let (size, searched) = (size.transpose()?, table.bytes().len());
    charge(&mut caller, searched + size.unwrap_or(0)).map(|()| size.map_or(ABSENT, |size| size as i32))
}

fn open<'a>(caller: &'a mut Caller<'_>) -> Result<(&'a mut [u8], &'a Question), Error> {
    let memory = caller.data().memory.ok_or_else(|| Error::new("its start function asked about a message"))?;
    let (memory, host) = memory.data_and_store_mut(caller);
    Ok((memory, &host.question))
}

fn part(memory: &mut [u8], (start, size): Span) -> Result<&mut [u8], Error> {
    let part = memory.get_mut(start as usize..).and_then(|rest| rest.get_mut(..size as usize));
    part.ok_or_else(|| TrapCode::MemoryOutOfBounds.into())
}

/// Writes as much as there is room for, and returns the whole size.
fn write(memory: &mut [u8], to: Span, bytes: &[u8]) -> Result<usize, Error> {
    let size = bytes.len().min(to.1 as usize);
    part(memory, to)?[..size].copy_from_slice(&bytes[..size]);
    Ok(bytes.len())
}

fn charge(caller: &mut Caller<'_>, bytes: usize) -> Result<(), Error> {
    let left = caller.get_fuel()?.checked_sub((CALL + bytes) as u64);
    caller.set_fuel(left.ok_or(TrapCode::OutOfFuel)?)
}
