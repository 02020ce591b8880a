//! PCRE2's interpreter, with a count of its steps.
//!
//! PCRE2's own match limit does not bound a search: it starts again at each position of the subject, and counts only
//! the places to backtrack to. Callouts see every item that is tried, and a pattern cannot turn them off.

#![expect(unsafe_code, reason = "the safe pcre2 crate offers neither callouts nor limits")]

use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut};

use pcre2_sys as sys;

use super::budget::take_steps;
use super::error::PatternError;

/// PCRE2 gives a callout its place in the pattern in 16 bits.
const MAX_LENGTH: usize = u16::MAX as usize;
/// For one search's backtracking. A pattern's own `(*LIMIT_HEAP)` can only lower it.
const HEAP_KIB: u32 = 1024;
/// What it takes to set a search up.
const START_STEPS: usize = 8;
/// For an item that looks through the frames or the names of groups, such as a recursion.
const LOOKUP_STEPS: usize = 64;

/// A pattern in PCRE2's syntax.
pub struct Source {
    pub text: Box<[u8]>,
    /// If not, PCRE2 puts one before each item.
    pub has_callouts: bool,
    pub caseless: bool,
}

pub struct Code {
    code: NonNull<sys::pcre2_code_8>,
    /// For each item. Backtracking copies a frame, which grows with the capturing groups.
    item_steps: usize,
    /// For entering or leaving a group, which passes over its other branches.
    group_steps: usize,
    /// Whether a class may be a list that is searched for each character, and not a bitmap.
    has_wide_classes: bool,
}

// SAFETY: compiled code is not changed by a match, and without the JIT compiler nothing else changes it.
unsafe impl Send for Code {}
// SAFETY: as above.
unsafe impl Sync for Code {}

/// The start of `pcre2_callout_block`, which the bindings leave out. Later versions only add fields at its end.
#[repr(C)]
struct CalloutBlock {
    version: u32,
    callout_number: u32,
    capture_top: u32,
    capture_last: u32,
    offset_vector: *const usize,
    mark: *const u8,
    subject: *const u8,
    subject_length: usize,
    start_match: usize,
    current_position: usize,
    pattern_position: usize,
    next_item_length: usize,
}

unsafe extern "C" {
    fn pcre2_set_callout_8(
        context: *mut sys::pcre2_match_context_8,
        callout: unsafe extern "C" fn(*const CalloutBlock, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
}

struct Search<'a> {
    code: &'a Code,
    source: &'a [u8],
    left: &'a mut u64,
}

impl Code {
    pub fn new(source: &Source) -> Result<Self, PatternError> {
        let text = &*source.text;
        if text.len() > MAX_LENGTH {
            return Err(PatternError::TooLarge);
        }
        let callouts = if source.has_callouts { 0 } else { sys::PCRE2_AUTO_CALLOUT };
        let options = callouts | sys::PCRE2_NEVER_BACKSLASH_C | if source.caseless { sys::PCRE2_CASELESS } else { 0 };
        let (mut error, mut offset) = (0, 0);
        // SAFETY: the text has the length that is given, and the context may be null.
        let code =
            unsafe { sys::pcre2_compile_8(start(text), text.len(), options, &mut error, &mut offset, null_mut()) };
        let code = NonNull::new(code).ok_or_else(|| compile_error(error))?;
        let has = |part: &[u8]| memchr::memmem::find(text, part).is_some();
        let mut code = Self {
            code,
            item_steps: 1,
            group_steps: memchr::memchr_iter(b'|', text).count() / 16,
            has_wide_classes: has(b"(*U") || has(br"\p") || has(br"\P"),
        };
        code.item_steps += code.size_of(sys::PCRE2_INFO_FRAMESIZE) / 512;
        Ok(code)
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.size_of(sys::PCRE2_INFO_SIZE)
    }

    fn size_of(&self, what: u32) -> usize {
        let mut size = 0_usize;
        // SAFETY: the code is valid, and both callers ask for a `size_t`.
        unsafe { sys::pcre2_pattern_info_8(self.code.as_ptr(), what, (&raw mut size).cast()) };
        size
    }

    /// `source` is what this was compiled from. It takes its steps from `left`.
    pub fn search(&self, source: &Source, subject: &str, left: &mut u64) -> Result<bool, PatternError> {
        take_steps(left, START_STEPS + subject.len() / 64)?;
        let mut search = Search { code: self, source: &source.text, left };
        // SAFETY: the context and the data are checked for null, used by this thread alone, and freed once; freeing
        // null does nothing. `search` outlives the match, and only the callout uses it meanwhile.
        let result = unsafe {
            let context = sys::pcre2_match_context_create_8(null_mut());
            let data = sys::pcre2_match_data_create_8(1, null_mut());
            let result = if context.is_null() || data.is_null() {
                sys::PCRE2_ERROR_NOMEMORY
            } else {
                sys::pcre2_set_heap_limit_8(context, HEAP_KIB);
                pcre2_set_callout_8(context, count_steps, (&raw mut search).cast());
                sys::pcre2_match_8(self.code.as_ptr(), start(subject.as_bytes()), subject.len(), 0, 0, data, context)
            };
            sys::pcre2_match_data_free_8(data);
            sys::pcre2_match_context_free_8(context);
            result
        };
        match result {
            // Zero is a match with more groups than the data has room for.
            0.. => Ok(true),
            sys::PCRE2_ERROR_NOMATCH => Ok(false),
            _ => Err(PatternError::TooCostly),
        }
    }

    /// Most items take a step. Those that can hide a loop take more.
    fn steps(&self, item: &[u8], subject_length: usize) -> usize {
        let extra = match item {
            [b'(', b'?', b':' | b'=' | b'!' | b'<' | b'>', ..] => self.group_steps,
            [b'(', b'?' | b'*', ..] | [b'\\', b'g' | b'k', ..] => self.group_steps + LOOKUP_STEPS,
            [b'(' | b'|' | b')', ..] => self.group_steps,
            [b'[', ..] if self.has_wide_classes => item.len() / 8 * (1 + subject_length / 16),
            _ => 0,
        };
        // Any item may scan the subject.
        self.item_steps + subject_length / 64 + extra
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { sys::pcre2_code_free_8(self.code.as_ptr()) }
    }
}

unsafe extern "C" fn count_steps(block: *const CalloutBlock, search: *mut c_void) -> c_int {
    // SAFETY: PCRE2 passes a valid block, and the pointer that `Code::search` has given it.
    let (block, search) = unsafe { (&*block, &mut *search.cast::<Search<'_>>()) };
    let rest = search.source.get(block.pattern_position..).unwrap_or_default();
    let steps = search.code.steps(rest.get(..block.next_item_length).unwrap_or(rest), block.subject_length);
    // A negative number ends the whole search.
    take_steps(search.left, steps).map_or(sys::PCRE2_ERROR_CALLOUT, |()| 0)
}

/// An empty slice may point anywhere, which C does not allow.
fn start(bytes: &[u8]) -> *const u8 {
    if bytes.is_empty() { c"".as_ptr().cast() } else { bytes.as_ptr() }
}

fn compile_error(code: c_int) -> PatternError {
    if matches!(code.cast_unsigned(), sys::PCRE2_ERROR_PATTERN_TOO_LARGE | sys::PCRE2_ERROR_PATTERN_TOO_COMPLICATED) {
        return PatternError::TooLarge;
    }
    let mut message = [0; 256];
    // SAFETY: the buffer has the length that is given.
    let length = unsafe { sys::pcre2_get_error_message_8(code, message.as_mut_ptr(), message.len()) };
    PatternError::Invalid(String::from_utf8_lossy(&message[..usize::try_from(length).unwrap_or(0)]).into())
}
