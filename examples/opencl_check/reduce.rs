//! Cases for the reduce kernels.

use tensure::prelude::*;

use crate::trial::Trial;

pub fn cases<D: Device>(_: &mut Trial<D>) {}
