//! Sharing out a host's cores among its ranks.

use std::env;

use tensure_kernels::cpu::sharing;

use super::launcher;
use super::link::Link;
use crate::error::Result;

/// Open MPI binds each of one or two ranks to a single core. If it has left cores idle, given those
/// that the host's ranks have `taken`, this lets the thread run on all, and returns them.
pub(super) fn unbind(taken: &[Vec<usize>]) -> Option<Vec<usize>> {
    let offered = sharing::parent_cores().filter(|_| launcher::bound_by_default())?;
    offered.iter().find(|core| taken.iter().all(|cores| !cores.contains(core)))?;
    sharing::run_on(&offered);
    Some(offered)
}

/// Gives rayon's pool this rank's share of the cores. `neighbours` are the ranks on this host.
pub(super) fn share_out(link: &Link, neighbours: &[usize], seat: usize) -> Result<()> {
    let gather = || -> Result<Vec<Vec<usize>>> {
        let cores = sharing::cores().into_iter();
        let own = Vec::from_iter(cores.flat_map(|core| (core as u32).to_le_bytes()));
        let all = link.run(move |wire| Ok(wire.gather_bytes(&own)))?;
        let cores_of = |&rank: &usize| {
            let words = all[rank].as_chunks::<4>().0.iter();
            Vec::from_iter(words.map(|&word| u32::from_le_bytes(word) as usize))
        };
        Ok(Vec::from_iter(neighbours.iter().map(cores_of)))
    };
    if let Some(cores) = unbind(&gather()?) {
        link.run(move |_| {
            sharing::run_on(&cores);
            Ok(())
        })?;
    }

    let allowed = gather()?;
    let mut threads = deal(&allowed)[seat];
    // A container's quota of processor time is for all of its ranks.
    if let Ok(quota) = std::thread::available_parallelism()
        && quota.get() < allowed[seat].len()
    {
        threads = threads.min(quota.get() / neighbours.len());
    }
    if neighbours.len() > 1 && env::var_os("RAYON_NUM_THREADS").is_none() {
        // It fails if the program has made its own pool, which then stands.
        _ = rayon::ThreadPoolBuilder::new().num_threads(threads.max(1)).build_global();
    }
    Ok(())
}

/// How many cores each rank gets, given those that it may run on. A core goes to the rank that has
/// the fewest so far.
fn deal(allowed: &[Vec<usize>]) -> Vec<usize> {
    let mut counts = vec![0; allowed.len()];
    for core in 0..=allowed.iter().flatten().copied().max().unwrap_or(0) {
        let takers = (0..allowed.len()).filter(|&rank| allowed[rank].contains(&core));
        if let Some(rank) = takers.min_by_key(|&rank| counts[rank]) {
            counts[rank] += 1;
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::deal;

    #[test]
    fn each_core_goes_to_one_rank_that_may_use_it() {
        let dealt = |ranges: &[(usize, usize)]| {
            deal(&Vec::from_iter(ranges.iter().map(|&(start, end)| Vec::from_iter(start..end))))
        };
        assert_eq!(dealt(&[(0, 16); 3]), [6, 5, 5]);
        assert_eq!(dealt(&[(0, 8), (8, 16), (0, 8)]), [4, 8, 4]);
        assert_eq!(dealt(&[(0, 1), (1, 2)]), [1, 1]);
        assert_eq!(dealt(&[(0, 2); 3]), [1, 1, 0]);
    }
}
