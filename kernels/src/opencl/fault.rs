//! Indices that turn out to be out of range on the device.
//!
//! A kernel writes the first one into a small record, and the next read looks there. Each handle
//! has its own record, so that unrelated users of one device do not get each other's errors.

use std::ptr;
use std::sync::{Arc, Mutex};

use super::block::Allocation;
use super::runtime::{Runtime, lock};
use crate::Result;

/// The size of `FaultRecord` in `prelude.cl`.
const RECORD: usize = 24;

/// A launch's argument for `FAULT_PARAMETERS`: the operation's name, then what it calls the number
/// that it checks, as in `Fault("cross_entropy", "label")`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fault(pub &'static str, pub &'static str);

/// Every `Fault` that has been passed. A record names one by its place here, from 1.
static KNOWN: Mutex<Vec<Fault>> = Mutex::new(Vec::new());

impl Fault {
    pub fn code(self) -> i32 {
        let mut known = lock(&KNOWN);
        let place = known.iter().position(|&fault| fault == self).unwrap_or_else(|| {
            known.push(self);
            known.len() - 1
        });
        place as i32 + 1
    }
}

#[derive(Default)]
pub(super) struct Faults {
    own: Mutex<Option<Arc<Allocation>>>,
    /// The records that a kernel may have written since the last read.
    unread: Mutex<Vec<Arc<Allocation>>>,
}

impl Faults {
    /// The record that this handle's kernels write.
    pub fn record(&self, runtime: &Runtime) -> Result<Arc<Allocation>> {
        let mut own = lock(&self.own);
        if let Some(record) = &*own {
            return Ok(record.clone());
        }
        let record = runtime.allocate(RECORD)?;
        clear(runtime, &record)?;
        Ok(own.insert(Arc::new(record)).clone())
    }

    /// Makes the next read look at `record`. The kernel that writes it is already in the queue.
    pub fn watch(&self, record: Arc<Allocation>) {
        let mut unread = lock(&self.unread);
        if !unread.iter().any(|other| Arc::ptr_eq(other, &record)) {
            unread.push(record);
        }
    }

    /// A result that is computed from another handle's tensor is as doubtful as that tensor.
    pub fn inherit(&self, other: &Self) {
        if !ptr::eq(self, other) {
            let records = lock(&other.unread).clone();
            records.into_iter().for_each(|record| self.watch(record));
        }
    }

    /// Reports the first fault since the last call, once.
    pub fn check(&self, runtime: &Runtime) -> Result<()> {
        let records = std::mem::take(&mut *lock(&self.unread));
        records.iter().map(|record| take(runtime, record)).fold(Ok(()), Result::and)
    }
}

fn take(runtime: &Runtime, record: &Allocation) -> Result<()> {
    let mut bytes = [0; RECORD];
    runtime.attempt("read a result", || runtime.queue.read(record, 0, &mut bytes))?;
    let [code, index, bound] = [0, 1, 2].map(|i| i64::from_le_bytes(bytes.as_chunks().0[i]));
    let Some(&Fault(operation, noun)) = lock(&KNOWN).get((code as usize).wrapping_sub(1)) else {
        return Ok(());
    };
    clear(runtime, record)?;
    bail!(
        Index,
        "{noun} {index} is out of range for size {bound} in an earlier {operation}, whose result \
         is not valid; OpenCL reports this at the next read"
    )
}

fn clear(runtime: &Runtime, record: &Allocation) -> Result<()> {
    runtime.attempt("write a buffer", || runtime.queue.write(record, &[0; RECORD]))
}
