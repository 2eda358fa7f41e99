//! What a checkpoint can hold.

use super::StateDict;
use crate::error::Result;

/// Something that changes as training runs, and that a checkpoint can save and restore.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::io::State;
///
/// struct EarlyStopping {
///     best: f64,
///     waited: u32,
/// }
///
/// impl State for EarlyStopping {
///     fn save_state(&self, state: &mut StateDict) -> tensure::Result<()> {
///         state.set_value("best", self.best);
///         state.set_value("waited", self.waited);
///         Ok(())
///     }
///
///     fn load_state(&mut self, state: &StateDict) -> tensure::Result<()> {
///         *self = Self { best: state.value("best")?, waited: state.value("waited")? };
///         Ok(())
///     }
/// }
///
/// let mut state = StateDict::new();
/// EarlyStopping { best: 0.1, waited: 2 }.save_state(&mut state)?;
/// let mut resumed = EarlyStopping { best: f64::INFINITY, waited: 0 };
/// resumed.load_state(&state)?;
/// assert_eq!((resumed.best, resumed.waited), (0.1, 2));
/// # Ok::<(), tensure::Error>(())
/// ```
pub trait State {
    /// Adds all that is needed to go on from here to `state`, which is this part's own.
    fn save_state(&self, state: &mut StateDict) -> Result<()>;

    /// Goes back to what [`save_state`](Self::save_state) saved. After an error nothing has changed.
    fn load_state(&mut self, state: &StateDict) -> Result<()>;
}
