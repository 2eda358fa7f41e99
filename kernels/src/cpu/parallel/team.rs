//! Shares a region's tasks between the calling thread and rayon's workers.
//!
//! Waking a sleeping worker takes longer than many operations do. So each calling thread has a team
//! of rayon jobs that stay for a moment after a region and watch for the next. The caller works
//! too, and waits only for tasks that have begun, never for a worker that is asleep or busy. It
//! runs no other rayon job meanwhile, so its thread-local state is seen by its own work alone.
//!
//! A worker is a rayon job, which keeps rayon's other jobs from its thread. So every few
//! milliseconds it looks for one, and retires if any was found lately. Otherwise it seldom does:
//! the system often wakes a successor on the caller's core, and leaves the two to share that for a while.
//!
//! Each thread costs a region a fixed number of atomic operations, besides one for each task.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::unfinished::Unfinished;

/// How long a worker watches for another region before it goes back to rayon.
const LINGER: Duration = Duration::from_micros(300);
/// How many times it does so again for a region that other threads are still working on.
const PATIENCE: usize = 16;
/// How long a worker keeps its thread from other jobs, if the region that it is in then has no task left.
const TENURE: Duration = Duration::from_millis(4);
/// How many tenures it has at most. Its thread may have taken it while waiting in a `join`, which must go on.
const MOST_TENURES: usize = 16;
/// How long after another job was seen every worker has one tenure, since such a `join` is then likely.
const COURTESY: Duration = Duration::from_secs(1);

/// A value with cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Default)]
struct Team {
    /// The open region, or null.
    region: AtomicPtr<Region<'static>>,
    /// Counts the regions opened.
    opened: AtomicUsize,
    /// The workers that may be using `region`. Each change of it would otherwise take the line of
    /// `opened` from every worker that is watching that.
    inside: Padded<AtomicUsize>,
    /// The workers that are queued or running.
    workers: AtomicUsize,
    /// When a worker of any team last found another job waiting.
    last_gave_way: Arc<Mutex<Option<Instant>>>,
}

struct Region<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    /// One run of tasks for each thread, so that consecutive operations find their data in the same
    /// core's cache. A thread that finishes its own helps with the others.
    shares: SmallVec<[Share; 4]>,
    unfinished: Unfinished,
    /// The threads that have come, each of which begins with the next share.
    joined: AtomicUsize,
    panic: OnceLock<Mutex<Box<dyn Any + Send>>>,
}

#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

static LAST_GAVE_WAY: LazyLock<Arc<Mutex<Option<Instant>>>> = LazyLock::new(Arc::default);

thread_local! {
    static TEAM: Arc<Team> = Arc::new(Team { last_gave_way: LAST_GAVE_WAY.clone(), ..Team::default() });
    static IN_TASK: Cell<bool> = const { Cell::new(false) };
    static IS_GIVING_WAY: Cell<bool> = const { Cell::new(false) };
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
        let region = Region::new(tasks, threads, task);
        self.region.store(ptr::from_ref(&region).cast_mut().cast(), SeqCst);
        self.opened.fetch_add(1, SeqCst);
        let open = Open(self);
        // A worker that leaves after this count still sees that the region has opened.
        for _ in self.workers.load(SeqCst)..threads - 1 {
            self.workers.fetch_add(1, SeqCst);
            let (team, retirement) = (self.clone(), Instant::now() + TENURE);
            rayon::spawn(move || team.serve(retirement));
        }
        region.work(0);
        drop(open);

        if let Some(panic) = region.panic.into_inner().and_then(|panic| panic.into_inner().ok()) {
            resume_unwind(panic);
        }
    }

    fn serve(&self, mut retirement: Instant) {
        let mut tenures = 1;
        loop {
            let seen = self.opened.load(SeqCst);
            self.inside.0.fetch_add(1, SeqCst);
            // SAFETY: `Open` clears the pointer and then waits for `inside` to be zero before its
            // region ends. So a region read after raising `inside` lives until it is lowered.
            if let Some(region) = unsafe { self.region.load(SeqCst).as_ref() } {
                let share = region.joined.fetch_add(1, Relaxed);
                if share < region.shares.len() {
                    region.work(share);
                }
            }
            self.inside.0.fetch_sub(1, SeqCst);
            if Instant::now() >= retirement {
                self.workers.fetch_sub(1, SeqCst);
                if tenures == MOST_TENURES || self.gives_way() || !self.rejoins() {
                    return;
                }
                (retirement, tenures) = (Instant::now() + TENURE, tenures + 1);
            }
            if !self.sees_another(seen) {
                self.workers.fetch_sub(1, SeqCst);
                if self.opened.load(SeqCst) == seen || !self.rejoins() {
                    return;
                }
            }
        }
    }

    /// Counts a worker in again, unless the caller has replaced it meanwhile.
    fn rejoins(&self) -> bool {
        let with_it = |others: usize| (others + 1 < super::threads()).then_some(others + 1);
        self.workers.fetch_update(SeqCst, SeqCst, with_it).is_ok()
    }

    /// Whether another region opens soon after the end of the one with the number `seen`.
    fn sees_another(&self, seen: usize) -> bool {
        for _ in 0..PATIENCE {
            let is_over = self.region.load(Relaxed).is_null() && self.inside.0.load(Relaxed) == 0;
            if wait_until(|| self.opened.load(SeqCst) != seen, Some(LINGER)) {
                return true;
            }
            if is_over {
                break;
            }
        }
        false
    }

    /// Runs one of rayon's waiting jobs. False means that there was none, now or lately.
    fn gives_way(&self) -> bool {
        // That job may be a worker too. It simply retires, so that the stack stays shallow.
        if IS_GIVING_WAY.replace(true) {
            return true;
        }
        let outcome = rayon::yield_now();
        IS_GIVING_WAY.set(false);
        let mut last = self.last_gave_way.lock().unwrap_or_else(PoisonError::into_inner);
        if outcome == Some(rayon::Yield::Executed) {
            *last = Some(Instant::now());
        }
        outcome.is_none() || last.is_some_and(|last| last.elapsed() < COURTESY)
    }
}

/// Closes a team's region when it is dropped, and waits for the workers in it.
struct Open<'a>(&'a Team);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.region.store(ptr::null_mut(), SeqCst);
        wait_until(|| self.0.inside.0.load(SeqCst) == 0, None);
    }
}

impl<'a> Region<'a> {
    fn new(tasks: usize, threads: usize, task: &'a (dyn Fn(usize) + Sync)) -> Self {
        let edge = |share: usize| share * (tasks / threads) + share.min(tasks % threads);
        let share = |share| Share { next: edge(share).into(), end: edge(share + 1) };
        let (shares, unfinished) = ((0..threads).map(share).collect(), Unfinished::new(threads));
        Self { task, shares, unfinished, joined: 1.into(), panic: OnceLock::new() }
    }

    /// Runs tasks, from those of the share `own` on, until none is left to start. It does not unwind.
    fn work(&self, own: usize) {
        IN_TASK.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for share in self.unfinished.around(own) {
                let Share { next, end } = &self.shares[share];
                while let index = next.fetch_add(1, Relaxed)
                    && index < *end
                {
                    if index + 1 == *end {
                        self.unfinished.remove(share);
                    }
                    (self.task)(index);
                }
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
        for threads in [1, 2, 8, 70] {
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
    fn threads_do_not_ask_finished_shares_for_work() {
        for threads in [64, 200] {
            let region = Region::new(3 * threads, threads, &|_| {});
            (0..threads).rev().for_each(|own| region.work(own));
            let failed = region.shares.iter().map(|share| share.next.load(Relaxed) - share.end);
            assert_eq!(failed.sum::<usize>(), threads);
        }
    }

    #[test]
    fn a_worker_that_is_due_retires_though_another_region_follows() {
        for (tenure, visits) in [(Duration::ZERO, 1), (Duration::from_secs(3600), 2)] {
            let team = Team { workers: 1.into(), ..Team::default() };
            let announce_another = |_| _ = team.opened.fetch_add(1, SeqCst);
            let region = Region::new(2, 2, &announce_another);
            team.region.store(ptr::from_ref(&region).cast_mut().cast(), SeqCst);
            team.serve(Instant::now() + tenure);
            assert_eq!([region.joined.load(Relaxed) - 1, team.workers.load(SeqCst)], [visits, 0]);
        }
    }

    #[test]
    fn a_worker_that_finds_no_other_job_stays_for_some_tenures_only() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        let team = Team { workers: 1.into(), ..Team::default() };
        // The first visit outlasts a tenure, and regions follow without end.
        let task = |_| {
            std::thread::sleep(TENURE);
            team.opened.fetch_add(1, SeqCst);
        };
        let region = Region::new(2, 2, &task);
        team.region.store(ptr::from_ref(&region).cast_mut().cast(), SeqCst);
        let is_over = OnceLock::new();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while is_over.get().is_none() {
                    team.opened.fetch_add(1, SeqCst);
                }
            });
            pool.install(|| team.serve(Instant::now() + TENURE));
            is_over.set(()).unwrap();
        });
        assert!(region.joined.load(Relaxed) > 2 && team.workers.load(SeqCst) == 0);
    }

    #[test]
    fn workers_give_way_for_a_while_after_one_found_another_job() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        let team = Team::default();
        pool.install(|| {
            assert!(!team.gives_way());
            rayon::spawn(|| {});
            let start = Instant::now();
            assert!(team.gives_way());
            assert!(team.gives_way() || start.elapsed() >= COURTESY);
            *team.last_gave_way.lock().unwrap() = Instant::now().checked_sub(COURTESY);
            assert!(!team.gives_way());
        });
    }

    #[test]
    fn other_rayon_jobs_get_a_turn_among_endless_regions() {
        // The caller has one of the two threads, and its worker the other.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        let (has_run, queued) = (Arc::new(OnceLock::new()), std::sync::Once::new());
        let task = |caller| {
            if rayon::current_thread_index() != caller {
                // From outside the pool, as another part of a program would.
                let (pool, has_run) = (&pool, has_run.clone());
                let queue = move || pool.spawn(move || _ = has_run.set(()));
                queued.call_once(|| std::thread::scope(|scope| _ = scope.spawn(queue)));
            }
            std::thread::sleep(Duration::from_micros(100));
        };
        let regions = pool.install(|| {
            let caller = rayon::current_thread_index();
            let regions = (0..5000).take_while(|_| has_run.get().is_none());
            regions.inspect(|_| run(2, &|_| task(caller))).filter(|_| queued.is_completed()).count()
        });
        // A tenure has room for 40 of these regions, however slow the machine is.
        assert!(queued.is_completed() && regions < 1000, "the job waited for {regions} regions");
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_team_works_on() {
        assert!(catch_unwind(|| run(64, &|index| assert_ne!(index, 63))).is_err());
        let total = AtomicUsize::new(0);
        run(64, &|index| _ = total.fetch_add(index, Relaxed));
        assert_eq!(total.into_inner(), 2016);
    }
}
