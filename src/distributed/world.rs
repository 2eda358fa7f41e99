//! The ranks of a job, from its start to its end.

use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, MutexGuard, TryLockError};

use tensure_kernels::cpu::sharing;
use tensure_macros::operation;

use super::agreement::agree;
use super::link::Link;
use super::wire::Wire;
use super::{cores, launcher};
use crate::error::{Error, Result};

/// This process's place among the ranks of a job, and the collectives between them.
///
/// A collective is a call that every rank must make, in the same order. If the ranks make different
/// calls, or one of them fails in a call, all get an error, and can go on to the next.
pub struct World {
    pub(super) link: Link,
    rank: usize,
    size: usize,
    local_rank: usize,
    local_size: usize,
    /// Held for the length of a collective, so a panic in the middle of one poisons it.
    turn: Mutex<()>,
}

impl World {
    /// Runs `program` as one rank of a job, and returns when every rank's has.
    ///
    /// Among several ranks, a `program` that returns an error or panics ends the whole job: this
    /// prints its message, and does not return. A process that no launcher started is the only
    /// rank, and gets the error or the panic as from any call.
    ///
    /// Ranks on one host share out its cores and OpenCL devices, so call this before opening a device
    /// or computing anything. One of several ranks can call it only once.
    ///
    /// ```
    /// use tensure::distributed::World;
    ///
    /// fn main() -> tensure::Result<()> {
    ///     World::run(|world| {
    ///         assert_eq!((world.rank(), world.size()), (0, 1));
    ///         Ok(())
    ///     })
    /// }
    /// ```
    pub fn run<T, E: From<Error> + Display>(
        program: impl FnOnce(&World) -> Result<T, E>,
    ) -> Result<T, E> {
        let world = Self::join().map_err(|error| error.during("World::run"))?;
        let outcome = catch_unwind(AssertUnwindSafe(|| program(&world)));
        world.leave(match &outcome {
            Ok(Ok(_)) => None,
            Ok(Err(error)) => Some(format!("{error:#}")),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                Some(text.or(panic.downcast_ref().copied()).unwrap_or("it panicked").into())
            }
        });
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// This process's number among the ranks on its host, from 0.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// The number of ranks on this host.
    pub fn local_size(&self) -> usize {
        self.local_size
    }

    /// Waits until every rank has come here.
    #[operation]
    pub fn try_barrier(&self) -> Result<()> {
        self.agree(Ok("`barrier`".into()), [0; 2]).map(drop)
    }

    fn join() -> Result<Self> {
        let link = launcher::detect()?.map(Link::open).transpose()?.unwrap_or_default();
        let survey = link.start(|wire| Ok((wire.rank(), wire.gather_words(&[wire.host() as u64]))));
        let (rank, hosts) = survey.wait()?;
        let size = hosts.len();
        let neighbours = Vec::from_iter((0..size).filter(|&other| hosts[other] == hosts[rank]));
        let local_rank = neighbours.partition_point(|&other| other < rank);
        sharing::take_seat(local_rank);
        cores::share_out(&link, &neighbours, local_rank)?;
        let local_size = neighbours.len();
        Ok(Self { link, rank, size, local_rank, local_size, turn: Mutex::default() })
    }

    /// Ends the job if this rank has failed, or if another is still in its program and needs this one.
    fn leave(self, failure: Option<String>) {
        let failure = failure.or_else(|| {
            self.link.finish();
            let end = self.agree(Ok("the end of the program".into()), [0; 2]);
            end.err().map(|error| error.to_string())
        });
        match failure {
            Some(message) if self.size > 1 => {
                self.link.abort(&format!("rank {} of {} failed: {message}", self.rank, self.size))
            }
            _ => self.link.close(),
        }
    }

    /// The right to make a collective.
    pub(super) fn turn(&self) -> Result<MutexGuard<'_, ()>> {
        self.turn.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => error!(
                Distributed,
                "another collective is under way on this rank; make them one after the other, \
                 and none inside a backward pass"
            ),
            TryLockError::Poisoned(_) => {
                error!(Distributed, "this rank panicked in the middle of an earlier collective")
            }
        })
    }

    /// A collective that only [compares descriptions](agree), and gives every rank's words.
    pub(super) fn agree(
        &self,
        description: Result<String>,
        words: [u64; 2],
    ) -> Result<Vec<[u64; 2]>> {
        let _turn = self.turn()?;
        self.link.start(move |wire| agree(wire, description, words)).wait()
    }

    /// Runs `job` on what was prepared, if every rank has prepared and describes its call alike.
    pub(super) fn collective<P: Send + 'static, T: Send + 'static>(
        &self,
        prepared: Result<(String, P)>,
        job: impl FnOnce(&dyn Wire, P) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.turn()?;
        let pending = self.link.start(move |wire| {
            let description = prepared.as_ref().map(|(text, _)| text.clone());
            agree(wire, description.map_err(Error::clone), [0; 2])?;
            job(wire, prepared?.1)
        });
        pending.wait()
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "World(rank={}, size={})", self.rank, self.size)
    }
}
