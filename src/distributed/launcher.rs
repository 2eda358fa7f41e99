//! What the environment says about how this process was started.

use std::env;
use std::time::Duration;

use crate::error::Result;

/// How a process that is one of several ranks is to talk to the others.
#[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only MPI has settings"))]
pub(super) struct Launch {
    /// The number of ranks, if the launcher tells.
    pub size: Option<usize>,
    /// The most bytes in one call of MPI.
    pub chunk: usize,
    /// How long to wait for the other ranks.
    pub timeout: Option<Duration>,
}

/// `None` for a process on its own, which then need not start MPI.
pub(super) fn detect() -> Result<Option<Launch>> {
    // Open MPI's, MPICH's and Slurm's. Under `mpirun`, Slurm's counts hosts, so it comes last.
    let size = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"]
        .iter()
        .find_map(|name| env::var(name).ok()?.parse::<usize>().ok());
    if size.map_or(env::var_os("PMIX_RANK").is_none(), |size| size <= 1) {
        return Ok(None);
    }
    // MPI copies what it reduces, and larger calls are no faster.
    let chunk = setting("TENSURE_MPI_CHUNK", 16 << 20)?;
    ensure!(
        (8..=i32::MAX as u64).contains(&chunk),
        Argument,
        "TENSURE_MPI_CHUNK must be from 8 to {} bytes, not {chunk}",
        i32::MAX
    );
    let seconds = setting("TENSURE_MPI_TIMEOUT", 1800)?;
    let timeout = (seconds > 0).then(|| Duration::from_secs(seconds));
    Ok(Some(Launch { size, chunk: chunk as usize, timeout }))
}

fn setting(name: &str, default: u64) -> Result<u64> {
    let Some(text) = env::var_os(name).filter(|text| !text.is_empty()) else { return Ok(default) };
    let value = text.to_str().and_then(|text| text.trim().parse().ok());
    value.ok_or_else(|| error!(Argument, "{name} must be a whole number, not {text:?}"))
}

/// Whether Open MPI 4 bound this process to some cores without having been asked to.
pub(super) fn bound_by_default() -> bool {
    let asked = env::vars_os().any(|(name, value)| {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy().to_lowercase());
        name.strip_prefix("OMPI_MCA_").is_some_and(|name| {
            let signs = ["binding_policy", "bind_to", "_cpu_", "_cpus_", "rankfile", "rank_file"];
            signs.iter().any(|sign| name.contains(sign))
                || name.ends_with("mapping_policy") && value.contains("pe=")
        })
    });
    env::var_os("OMPI_MCA_orte_bound_at_launch").is_some() && !asked
}
