//! Choosing among the forms of a kernel by timing them on the device.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::driver::{failure, lock};
use super::{Cache, OpenCl, cache};
use crate::{Activity, Result};

/// A product with fewer multiply-adds takes about as long as its launch, whatever its form.
const LEAST_WORK: u64 = 1 << 24;
/// A form is timed this often, unless that takes longer than `PATIENCE`.
const RUNS: usize = 3;
const PATIENCE: Duration = Duration::from_millis(20);

/// What may be chosen by timing it on the device, when a product or a convolution of about that size
/// first runs. The choices are kept in the [`Cache`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Tuning {
    /// Nothing: fixed rules decide.
    Off,
    /// The size of tiles, which changes no bit of a result.
    Tiles,
    /// Also the parts into which a product's sums are cut. That changes rounding, so a seed gives the
    /// same bits only for as long as the cache keeps the choices.
    All,
}

/// The forms that a device's timings chose, by the hash of the question.
#[derive(Default)]
pub(super) struct Choices(Mutex<HashMap<u64, usize>>);

/// Which of several forms to launch.
pub(super) struct Question<'a, S> {
    /// The least setting at which it is asked.
    pub level: Tuning,
    /// What tells this kernel from others, apart from its sizes.
    pub subject: S,
    /// Their product is the multiply-adds. Sizes between two powers of two share an answer.
    pub sizes: [usize; 4],
    /// A number for each form. The first is what the fixed rules choose.
    pub forms: &'a [usize],
    /// Whether a launch can be repeated, as one that adds to its target cannot.
    pub is_repeatable: bool,
}

impl OpenCl {
    /// The fastest form, or the first where timing is not wanted, possible or worth it. A form that
    /// `launch` refuses is passed over.
    pub(super) fn fastest(
        &self,
        question: Question<'_, impl Hash>,
        launch: &dyn Fn(usize) -> Result<()>,
    ) -> Result<usize> {
        let Question { level, subject, sizes, forms, is_repeatable } = question;
        let work = sizes.iter().fold(1u64, |work, &size| work.saturating_mul(size as u64));
        if self.0.settings.tuning < level || work < LEAST_WORK || forms.len() < 2 {
            return Ok(forms[0]);
        }
        let key = cache::hash((level, subject, sizes.map(usize::ilog2), forms));
        let choices = &self.runtime().choices.0;
        if let Some(&known) = lock(choices).get(&key) {
            return Ok(known);
        }
        if !is_repeatable {
            return Ok(forms[0]);
        }
        let what = format!("{level:?} for {sizes:?} among {forms:?}");
        let found = self.recall_or_time(key, &what, forms, launch)?;
        Ok(*lock(choices).entry(key).or_insert(found))
    }

    fn recall_or_time(
        &self,
        key: u64,
        what: &str,
        forms: &[usize],
        launch: &dyn Fn(usize) -> Result<()>,
    ) -> Result<usize> {
        let name = format!("{} {key:016x}", env!("CARGO_PKG_VERSION"));
        let entry = match &self.0.settings.cache {
            Cache::Folder(folder) => Some(cache::Entry::new(folder, self.info(), "tuning", &name)),
            Cache::Off => None,
        };
        let kept = entry.as_ref().and_then(cache::Entry::load);
        if let Some(&form) = kept.and_then(|bytes| forms.get(usize::from(*bytes.first()?))) {
            self.log(format_args!("recalled {what}: {form}"));
            return Ok(form);
        }
        // A profile counts the timing as one wait, and none of its launches.
        let activity = Activity::replace(None);
        let best = self.time_forms(forms, launch);
        Activity::replace(activity);
        Activity::note(|activity| activity.waits += 1);
        let best = best?;
        self.log(format_args!("timed {what}: {}", forms[best]));
        if let Some(Err(error)) = entry.map(|entry| entry.save(&[best as u8])) {
            self.log(format_args!("cannot cache {what}: {error}"));
        }
        Ok(forms[best])
    }

    /// The place of the fastest form. The first stays unless another beats it by more than noise.
    fn time_forms(&self, forms: &[usize], launch: &dyn Fn(usize) -> Result<()>) -> Result<usize> {
        let mut best = (0, self.least_time(&|| launch(forms[0]))?.mul_f64(0.95));
        for (place, &form) in forms.iter().enumerate().skip(1) {
            match self.least_time(&|| launch(form)) {
                Ok(time) if time < best.1 => best = (place, time),
                Ok(_) => {}
                Err(error) => self.log(format_args!("passed over {form}: {error}")),
            }
        }
        Ok(best.0)
    }

    /// The least time of a few runs, after one that builds their programs and drains the queue.
    pub(super) fn least_time(&self, launch: &dyn Fn() -> Result<()>) -> Result<Duration> {
        let once = || {
            let start = Instant::now();
            launch()?;
            let finished = self.runtime().queue.finish();
            finished.map_err(|error| failure(self.info(), "finish its work", error))?;
            Ok(start.elapsed())
        };
        once()?;
        let (mut least, start) = (Duration::MAX, Instant::now());
        for _ in 0..RUNS {
            least = least.min(once()?);
            if start.elapsed() > PATIENCE {
                break;
            }
        }
        Ok(least)
    }
}
