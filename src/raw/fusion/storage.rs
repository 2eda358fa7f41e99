//! Where a tensor's elements are: in a buffer, or in an expression that is still to be computed.

use std::sync::Arc;

use tensure_kernels::{AnyDevice, Buffer, DType};

use super::node::Deferred;
use crate::error::Result;

#[derive(Clone)]
pub(in crate::raw) enum Storage {
    Ready(Arc<Buffer>),
    /// Only an operation inside `fused` makes one. It may have been computed since.
    Deferred(Arc<Deferred>),
}

impl Storage {
    /// Computes the elements if need be.
    #[inline]
    pub fn buffer(&self) -> Result<&Arc<Buffer>> {
        match self {
            Self::Ready(buffer) => Ok(buffer),
            Self::Deferred(deferred) => by_pointer!(Deferred::force, deferred),
        }
    }

    /// Its expression's node, if that is still to be computed.
    #[inline]
    pub fn pending(&self) -> Option<&Arc<Deferred>> {
        match self {
            Self::Deferred(deferred) if deferred.result().is_none() => Some(deferred),
            _ => None,
        }
    }

    /// Computes the elements if need be, and from then on holds their buffer itself.
    #[inline]
    pub fn settle(&mut self) -> Result<()> {
        #[cold]
        fn resolve(storage: &mut Storage) -> Result<()> {
            storage.buffer().cloned().map(|buffer| *storage = Storage::Ready(buffer))
        }
        if let Self::Deferred(_) = self {
            resolve(self)?;
        }
        Ok(())
    }

    #[inline]
    pub fn device(&self) -> &AnyDevice {
        match self {
            Self::Ready(buffer) => buffer.device(),
            Self::Deferred(deferred) => &deferred.device,
        }
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        match self {
            Self::Ready(buffer) => buffer.dtype(),
            Self::Deferred(deferred) => deferred.dtype,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Ready(buffer) => buffer.len(),
            Self::Deferred(deferred) => deferred.len,
        }
    }

    /// What tells it from any other that is alive.
    pub fn address(&self) -> usize {
        match self {
            Self::Ready(buffer) => Arc::as_ptr(buffer).addr(),
            Self::Deferred(deferred) => match deferred.result() {
                Some(Ok(buffer)) => Arc::as_ptr(buffer).addr(),
                _ => Arc::as_ptr(deferred).addr(),
            },
        }
    }
}
