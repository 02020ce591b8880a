//! A compiled module, and the bounds within which it runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use wasmi::{CompilationMode, Config, Engine, Error, Linker, Module, Store, StoreLimitsBuilder, TrapCode, TypedFunc};

use super::interface::{self, Candidate, ENTRY, Host, IMPORTS, Question};
use crate::routing::Query;

/// For one message, and again for a module's start. A unit is about one instruction.
const FUEL: u64 = 2_000_000;
const MAX_MEMORY: usize = 16 << 20;
const MAX_TABLE: usize = 10_000;
const MAX_IDLE: usize = 4;
/// A connection routes all the messages of a read before it yields. After a run that fails or takes more fuel than
/// this, the next so many, which is more than a read holds, first pass the thread's other tasks to another thread.
const QUICK: u64 = 10_000;
const PROBATION: u32 = 4096;

pub struct Sandbox {
    module: Module,
    linker: Linker<Host>,
    /// Instances whose last run ended well. No message waits for another's.
    idle: Mutex<Vec<Instance>>,
    /// How many runs are left of it.
    probation: AtomicU32,
}

struct Instance {
    store: Store<Host>,
    route: TypedFunc<u32, ()>,
}

impl Sandbox {
    /// Takes the binary or the text format, and tries the module as far as its start.
    pub fn new(module: &[u8]) -> Result<Self, String> {
        let mut config = Config::default();
        // Eagerly, so that no message pays for it, and no fault is found late.
        config.consume_fuel(true).compilation_mode(CompilationMode::Eager).ignore_custom_sections(true);
        // An engine never frees code, so each module has its own.
        let engine = Engine::new(&config);
        let module =
            Module::new(&engine, module).map_err(|error| format!("it is not valid WebAssembly: {}", brief(&error)))?;
        if let Some(import) = module.imports().find(|import| import.module() != IMPORTS) {
            return Err(format!("it imports {}.{}, but only {IMPORTS} is there", import.module(), import.name()));
        }
        let linker = interface::linker(&engine).map_err(|error| error.to_string())?;
        let sandbox = Self { module, linker, idle: Mutex::default(), probation: 0.into() };
        sandbox.instantiate()?;
        Ok(sandbox)
    }

    fn instantiate(&self) -> Result<Instance, String> {
        let limits = StoreLimitsBuilder::new().memories(1).memory_size(MAX_MEMORY).tables(1).table_elements(MAX_TABLE);
        let host = Host { question: Question::default(), memory: None, limits: limits.build() };
        let mut store = Store::new(self.module.engine(), host);
        store.limiter(|host| &mut host.limits);
        let started = store.set_fuel(FUEL).and_then(|()| self.linker.instantiate_and_start(&mut store, &self.module));
        let instance = started.map_err(|error| {
            let memory = MAX_MEMORY >> 20;
            format!("it cannot start, given {memory} MiB of memory and a table of {MAX_TABLE}: {}", brief(&error))
        })?;
        store.data_mut().memory = Some(instance.get_memory(&store, "memory").ok_or("it does not export its `memory`")?);
        let route = instance.get_typed_func(&store, ENTRY);
        let route =
            route.map_err(|_| format!("it exports no function `{ENTRY}` that takes an i32 and returns nothing"))?;
        Ok(Instance { store, route })
    }

    /// The indexes of the candidates that the module chooses, or why it failed.
    pub fn choose(&self, query: &Query<'_>, candidates: &Arc<Vec<Candidate>>) -> Result<BTreeSet<usize>, String> {
        let (key, headers) = (query.key.into(), query.headers.bytes().into());
        let run = || self.run(Question { key, headers, candidates: candidates.clone(), chosen: BTreeSet::new() });
        let distrusted = self.probation.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        let has_threads = || Handle::try_current().is_ok_and(|now| now.runtime_flavor() == RuntimeFlavor::MultiThread);
        let outcome = if distrusted && has_threads() { tokio::task::block_in_place(run) } else { run() };
        if !matches!(outcome, Ok((_, ..=QUICK))) {
            self.probation.store(PROBATION, Relaxed);
        }
        outcome.map(|(chosen, _)| chosen)
    }

    /// Also returns the fuel that it took. An instance that fails is dropped, with whatever it left half done.
    fn run(&self, question: Question) -> Result<(BTreeSet<usize>, u64), String> {
        let idle = self.idle.lock().pop();
        let mut instance = idle.map_or_else(|| self.instantiate(), Ok)?;
        let answer = instance.answer(question).map_err(|error| brief(&error))?;
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push(instance);
        }
        Ok(answer)
    }
}

impl Instance {
    fn answer(&mut self, question: Question) -> Result<(BTreeSet<usize>, u64), Error> {
        let bindings = question.candidates.len() as u32;
        self.store.data_mut().question = question;
        self.store.set_fuel(FUEL)?;
        self.route.call(&mut self.store, bindings)?;
        Ok((std::mem::take(&mut self.store.data_mut().question).chosen, FUEL - self.store.get_fuel()?))
    }
}

/// On one line. A complaint about the text format has its place on the second, and then quotes the source.
fn brief(error: &Error) -> String {
    if error.as_trap_code() == Some(TrapCode::OutOfFuel) {
        return format!("it ran out of its {FUEL} units of fuel");
    }
    let text = error.to_string();
    let mut lines = text.lines();
    let summary: String = lines.next().unwrap_or_default().chars().take(500).collect();
    match lines.next().and_then(|line| line.split_once("<anon>:")) {
        Some((_, place)) => format!("{summary}, at line {place}"),
        None => summary,
    }
}
