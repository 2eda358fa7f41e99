//! Shares a region's tasks between the calling thread and rayon's workers.
//!
//! Waking a sleeping worker takes longer than many operations do. So each calling thread has a team
//! of rayon jobs that stay for a moment after a region and watch for the next. The caller works
//! too, and waits only for tasks that have begun, never for a worker that is asleep or busy. It
//! runs no other rayon job meanwhile, so its thread-local state is seen by its own work alone.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

/// How long a worker watches for another region before it goes back to rayon.
const LINGER: Duration = Duration::from_micros(300);
/// How many times it does so again for a region that other threads are still working on.
const PATIENCE: usize = 16;

#[derive(Default)]
struct Team {
    /// The open region, or null.
    region: AtomicPtr<Region<'static>>,
    /// Counts the regions opened.
    opened: AtomicUsize,
    /// The workers that may be using `region`.
    inside: AtomicUsize,
    /// The workers that are queued or running.
    workers: AtomicUsize,
}

struct Region<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    /// One run of tasks for each thread, so that consecutive operations find their data in the same
    /// core's cache. A thread that finishes its own helps with the others.
    shares: SmallVec<[Share; 4]>,
    seats_taken: AtomicUsize,
    panic: OnceLock<Mutex<Box<dyn Any + Send>>>,
}

#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

thread_local! {
    static TEAM: Arc<Team> = Arc::default();
    static IN_TASK: Cell<bool> = const { Cell::new(false) };
}

pub fn in_task() -> bool {
    IN_TASK.get()
}

pub fn run(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let threads = if tasks > 1 { super::threads().min(tasks) } else { 1 };
    // A thread that is shutting down has no team any more.
    if threads == 1 || TEAM.try_with(|team| team.run(tasks, threads, task)).is_err() {
        (0..tasks).for_each(task);
    }
}

impl Team {
    fn run(self: &Arc<Self>, tasks: usize, threads: usize, task: &(dyn Fn(usize) + Sync)) {
        let edge = |seat: usize| seat * (tasks / threads) + seat.min(tasks % threads);
        let share = |seat| Share { next: edge(seat).into(), end: edge(seat + 1) };
        let shares = (0..threads).map(share).collect();
        let region = Region { task, shares, seats_taken: 1.into(), panic: OnceLock::new() };

        self.region.store(ptr::from_ref(&region).cast_mut().cast(), SeqCst);
        self.opened.fetch_add(1, SeqCst);
        let open = Open(self);
        // A worker that leaves after this count still sees that the region has opened.
        for _ in self.workers.load(SeqCst)..threads - 1 {
            self.workers.fetch_add(1, SeqCst);
            let team = self.clone();
            rayon::spawn(move || team.serve());
        }
        region.work(0);
        drop(open);

        if let Some(panic) = region.panic.into_inner().and_then(|panic| panic.into_inner().ok()) {
            resume_unwind(panic);
        }
    }

    fn serve(&self) {
        loop {
            let seen = self.opened.load(SeqCst);
            self.inside.fetch_add(1, SeqCst);
            // SAFETY: `Open` clears the pointer and then waits for `inside` to be zero before its
            // region ends. So a region read after raising `inside` lives until it is lowered.
            if let Some(region) = unsafe { self.region.load(SeqCst).as_ref() } {
                let seat = region.seats_taken.fetch_add(1, Relaxed);
                if seat < region.shares.len() {
                    region.work(seat);
                }
            }
            self.inside.fetch_sub(1, SeqCst);
            if !self.sees_another(seen) {
                self.workers.fetch_sub(1, SeqCst);
                if self.opened.load(SeqCst) == seen {
                    return;
                }
                self.workers.fetch_add(1, SeqCst);
            }
        }
    }

    /// Whether another region opens soon after the end of the one with the number `seen`.
    fn sees_another(&self, seen: usize) -> bool {
        for _ in 0..PATIENCE {
            let is_over = self.region.load(Relaxed).is_null() && self.inside.load(Relaxed) == 0;
            if wait_until(|| self.opened.load(SeqCst) != seen, Some(LINGER)) {
                return true;
            }
            if is_over {
                break;
            }
        }
        false
    }
}

/// Closes a team's region when it is dropped, and waits for the workers in it.
struct Open<'a>(&'a Team);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.region.store(ptr::null_mut(), SeqCst);
        wait_until(|| self.0.inside.load(SeqCst) == 0, None);
    }
}

impl Region<'_> {
    /// Runs tasks until none is left to start. It does not unwind.
    fn work(&self, seat: usize) {
        IN_TASK.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let (before, from_own) = self.shares.split_at(seat);
            for share in from_own.iter().chain(before) {
                let claim =
                    || Some(share.next.fetch_add(1, Relaxed)).filter(|&index| index < share.end);
                std::iter::from_fn(claim).for_each(self.task);
            }
        }));
        IN_TASK.set(false);
        if let Err(panic) = outcome {
            self.panic.get_or_init(|| Mutex::new(panic));
        }
    }
}

/// Spins until `ready`, giving way to other threads now and then. Returns false after `limit`.
pub fn wait_until(ready: impl Fn() -> bool, limit: Option<Duration>) -> bool {
    let mut start = None;
    loop {
        for _ in 0..128 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if limit.is_some_and(|limit| start.get_or_insert_with(Instant::now).elapsed() > limit) {
            return false;
        }
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_on_any_number_of_threads() {
        for threads in [1, 2, 8] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            for tasks in (0..40).chain([1000]) {
                let runs: Vec<_> = (0..tasks * 3).map(|_| AtomicUsize::new(0)).collect();
                let outer = |i: usize| run(3, &|j| _ = runs[3 * i + j].fetch_add(1, Relaxed));
                pool.install(|| run(tasks, &outer));
                assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
            }
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_team_works_on() {
        assert!(catch_unwind(|| run(64, &|index| assert_ne!(index, 63))).is_err());
        let total = AtomicUsize::new(0);
        run(64, &|index| _ = total.fetch_add(index, Relaxed));
        assert_eq!(total.into_inner(), 2016);
    }
}
