//! A bounded store of spare blocks of memory, for any device.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Result, Usage};

/// What the pool may hold beyond a quarter more than the most that was ever in use.
const SLACK: usize = 64 << 20;

/// Keeps released blocks for reuse, since fresh memory costs a page fault for every page.
///
/// Spare blocks never total more than a fixed limit, nor take the total far past the peak use. The
/// block that has waited longest goes first.
pub(crate) struct Pool<B>(Mutex<Shelves<B>>);

struct Shelves<B> {
    /// For each capacity, its blocks with the time of their release, oldest first.
    spare: BTreeMap<usize, VecDeque<(u64, B)>>,
    clock: u64,
    spare_bytes: usize,
    spare_limit: usize,
    used_bytes: usize,
    peak_bytes: usize,
}

impl<B> Pool<B> {
    pub const fn new(spare_limit: usize) -> Self {
        let spare = BTreeMap::new();
        Self(Mutex::new(Shelves {
            spare,
            clock: 0,
            spare_bytes: 0,
            spare_limit,
            used_bytes: 0,
            peak_bytes: 0,
        }))
    }

    /// A block of at least `bytes`, and its capacity. `create` makes one of a given capacity, which
    /// is at most `largest` unless `bytes` is more.
    pub fn take(
        &self,
        bytes: usize,
        largest: usize,
        create: impl Fn(usize) -> Result<B>,
    ) -> Result<(B, usize)> {
        let capacity = size_class(bytes).min(largest).max(bytes);
        let mut shelves = self.lock();
        let mut near = shelves.spare.range_mut(capacity..=capacity.saturating_add(capacity / 2));
        if let Some((capacity, (_, block))) =
            near.find_map(|(&size, shelf)| Some((size, shelf.pop_back()?)))
        {
            shelves.spare_bytes -= capacity;
            shelves.note_use(capacity);
            return Ok((block, capacity));
        }
        let needed = shelves.used_bytes.saturating_add(capacity);
        let peak = shelves.peak_bytes.max(needed);
        shelves.shrink_to(peak - needed + peak / 4 + SLACK);
        drop(shelves);
        let block = create(capacity).or_else(|_| {
            self.clear();
            create(capacity)
        })?;
        self.lock().note_use(capacity);
        Ok((block, capacity))
    }

    /// Takes back a block that came from [`take`](Self::take).
    pub fn give(&self, block: B, capacity: usize) {
        let mut shelves = self.lock();
        shelves.used_bytes -= capacity;
        Usage::note_given(capacity);
        if let Some(room) = shelves.spare_limit.checked_sub(capacity) {
            shelves.shrink_to(room);
            shelves.clock += 1;
            shelves.spare_bytes += capacity;
            let now = shelves.clock;
            shelves.spare.entry(capacity).or_default().push_back((now, block));
        }
    }

    /// Frees every spare block.
    pub fn clear(&self) {
        self.lock().shrink_to(0);
    }

    fn lock(&self) -> MutexGuard<'_, Shelves<B>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<B> Shelves<B> {
    fn note_use(&mut self, capacity: usize) {
        Usage::note_taken(capacity);
        self.used_bytes += capacity;
        self.peak_bytes = self.peak_bytes.max(self.used_bytes);
    }

    fn shrink_to(&mut self, bytes: usize) {
        while self.spare_bytes > bytes {
            let stocked = self.spare.iter_mut().filter(|(_, shelf)| !shelf.is_empty());
            let Some((capacity, shelf)) = stocked.min_by_key(|(_, shelf)| shelf[0].0) else {
                return;
            };
            shelf.pop_front();
            self.spare_bytes -= capacity;
        }
    }
}

/// Rounds up to one of eight steps between powers of two, so that near sizes share blocks.
fn size_class(bytes: usize) -> usize {
    let step = (1usize << bytes.max(1).ilog2() >> 3).max(64);
    bytes.checked_next_multiple_of(step).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_released_block_serves_a_near_size_but_not_a_far_one() {
        let (pool, made) = (Pool::new(1 << 20), Cell::new(0));
        let take =
            |bytes| pool.take(bytes, usize::MAX, |_| Ok(made.replace(made.get() + 1))).unwrap();
        let (block, capacity) = take(1000);
        pool.give(block, capacity);
        assert_eq!(take(100).0, 1);
        assert_eq!(take(900), (0, 1024));
    }

    #[test]
    fn ever_changing_sizes_keep_the_total_near_the_peak() {
        let pool = Pool::new(usize::MAX);
        for megabytes in 1..2000 {
            let ((), capacity) = pool.take(megabytes << 20, usize::MAX, |_| Ok(())).unwrap();
            pool.give((), capacity);
            assert!(pool.lock().spare_bytes <= capacity + capacity / 4 + SLACK);
        }
    }

    #[test]
    fn spare_blocks_are_freed_before_giving_up() {
        let pool = Pool::new(1 << 20);
        let ((), capacity) = pool.take(4096, usize::MAX, |_| Ok(())).unwrap();
        pool.give((), capacity);
        let create =
            |_| if pool.lock().spare_bytes == 0 { Ok(()) } else { Err(error!(Memory, "full")) };
        assert!(pool.take(64, usize::MAX, create).is_ok());
    }
}
