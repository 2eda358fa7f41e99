//! The thread that makes every call of MPI.
//!
//! A non-blocking call advances only while something calls MPI. This thread does, so a bucket of
//! gradients travels while the backward pass computes the next. It never blocks in a collective,
//! so it can end the job at any time.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::launcher::Launch;
use super::wire::{Alone, Wire};
use crate::error::Result;

pub(super) type Job = Box<dyn FnOnce(&dyn Wire) + Send>;

/// What the program tells the thread while that is in the middle of a job.
#[derive(Default)]
pub(super) struct Signals {
    /// The program has nothing to do but wait, so the thread may have its core.
    pub waiting: AtomicBool,
    /// The program has ended well, and waits for the other ranks however long they take.
    pub finished: AtomicBool,
    /// The program has failed.
    pub failed: AtomicBool,
}

/// Runs jobs in order: on the thread, or for a rank on its own when their results are asked for.
#[derive(Default)]
pub(super) struct Link {
    thread: Option<(Sender<Job>, JoinHandle<()>)>,
    signals: Arc<Signals>,
}

/// The result of a job, once it has run.
pub(super) enum Pending<'a, T> {
    Sent(&'a Link, Receiver<Result<T>>),
    Kept(Box<dyn FnOnce(&dyn Wire) -> Result<T>>),
}

impl Link {
    /// Starts MPI, which returns once every rank has.
    pub fn open(launch: Launch) -> Result<Self> {
        let ((jobs, queue), (opened, outcome)) = (channel(), channel());
        let signals = Arc::<Signals>::default();
        let shared = signals.clone();
        let thread = thread::Builder::new()
            .name("tensure-mpi".into())
            .spawn(move || serve(&launch, &shared, &opened, queue))
            .map_err(|cause| error!(Memory, "cannot start a thread for MPI: {cause}"))?;
        outcome.recv().unwrap_or_else(|_| Err(stopped()))?;
        Ok(Self { thread: Some((jobs, thread)), signals })
    }

    pub fn start<T: Send + 'static>(
        &self,
        job: impl FnOnce(&dyn Wire) -> Result<T> + Send + 'static,
    ) -> Pending<'_, T> {
        let Some((jobs, _)) = &self.thread else { return Pending::Kept(Box::new(job)) };
        let (sender, receiver) = channel();
        // If the thread has gone, `wait` says so.
        _ = jobs.send(Box::new(move |wire| _ = sender.send(job(wire))));
        Pending::Sent(self, receiver)
    }

    /// Lifts the time limit, for the last wait.
    pub fn finish(&self) {
        self.signals.finished.store(true, SeqCst);
    }

    /// Leaves MPI in good order. All ranks must be doing the same.
    pub fn close(self) {
        if let Some((jobs, thread)) = self.thread {
            drop(jobs);
            _ = thread.join();
        }
    }

    /// Prints a message, and ends the process of every rank.
    pub fn abort(self, message: &str) -> ! {
        report(message);
        self.signals.failed.store(true, SeqCst);
        drop(self.thread);
        // The thread ends the process. Should it not, the launcher sees this rank's status.
        thread::sleep(Duration::from_secs(10));
        std::process::exit(1)
    }
}

impl<T> Pending<'_, T> {
    pub fn wait(self) -> Result<T> {
        match self {
            Self::Kept(job) => job(&Alone),
            Self::Sent(link, receiver) => {
                link.signals.waiting.store(true, SeqCst);
                link.thread.iter().for_each(|(_, thread)| thread.thread().unpark());
                let outcome = receiver.recv();
                link.signals.waiting.store(false, SeqCst);
                outcome.unwrap_or_else(|_| Err(stopped()))
            }
        }
    }
}

/// Prints a line in one write, so that the launcher does not mix it with another rank's.
pub(super) fn report(message: &str) {
    _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
}

fn stopped() -> crate::Error {
    error!(Distributed, "the thread that calls MPI has stopped")
}

#[cfg(feature = "mpi")]
use super::mpi::serve;

#[cfg(not(feature = "mpi"))]
fn serve(_: &Launch, _: &Signals, opened: &Sender<Result<()>>, _: Receiver<Job>) {
    _ = opened.send(Err(error!(
        Distributed,
        "this program was started as one of several ranks, but was built without Tensure's \
         feature `mpi`"
    )));
}
