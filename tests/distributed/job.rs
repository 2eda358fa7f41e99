//! Starting the running test as the ranks of a job.

use std::ffi::OsStr;
use std::process::{Command, Output, Stdio};

use tensure::distributed::World;

use crate::common::{printed, skip};

/// Tells a rank which part of its test to play.
const SCENE: &str = "TENSURE_TEST_SCENE";

/// In a rank, runs `program` with the job's scene and exits. In the test itself, does nothing.
pub fn as_rank(program: impl FnOnce(&World, &str) -> tensure::Result<()>) {
    if let Ok(scene) = std::env::var(SCENE) {
        World::run(|world| program(world, &scene)).unwrap();
        println!("\nthe rank has ended well");
        std::process::exit(0);
    }
}

/// Runs `program` as the only rank, and then as each of these numbers of ranks.
pub fn on_ranks(counts: &[usize], program: impl Fn(&World)) {
    let program = |world: &World| -> tensure::Result<()> {
        program(world);
        Ok(())
    };
    as_rank(|world, _| program(world));
    World::run(program).unwrap();
    for &ranks in counts {
        let Some(job) = Job::new(ranks, "") else { return };
        // So small that most tensors take several, and no multiple of eight bytes.
        job.env("TENSURE_MPI_CHUNK", "1004").succeeds();
    }
}

/// `mpirun` with this many ranks, on this machine alone. The program comes next.
pub fn mpirun(ranks: usize) -> Option<Command> {
    let version = Command::new("mpirun").arg("--version").output();
    let found = version.is_ok_and(|output| output.stdout.starts_with(b"mpirun (Open MPI)"));
    if !(found && cfg!(feature = "mpi")) {
        let reason = "it needs Open MPI and the feature `mpi`";
        assert!(std::env::var_os("TENSURE_REQUIRE_MPI").is_none(), "{reason}");
        skip(reason);
        return None;
    }
    let mut command = Command::new("mpirun");
    command.args(["--oversubscribe", "--timeout", "300", "-n", &ranks.to_string()]);
    command.stdin(Stdio::null()).env_remove("RAYON_NUM_THREADS").envs([
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("OMPI_MCA_oob_tcp_if_include", "127.0.0.0/8"),
        ("OMPI_MCA_btl_tcp_if_include", "127.0.0.0/8"),
        ("OMPI_MCA_pml", "ob1"),
        ("OMPI_MCA_btl", "self,vader"),
        // Other tests run meanwhile.
        ("OMPI_MCA_mpi_yield_when_idle", "1"),
        ("OMPI_MCA_odls_base_sigkill_timeout", "0"),
    ]);
    Some(command)
}

pub struct Job {
    command: Command,
    ranks: usize,
}

impl Job {
    pub fn new(ranks: usize, scene: &str) -> Option<Self> {
        Some(Self { command: mpirun(ranks)?, ranks }.env(SCENE, scene))
    }

    /// One process, whose variables are to say what a launcher's would.
    pub fn without_launcher(scene: &str) -> Self {
        Self { command: Command::new("env"), ranks: 1 }.env(SCENE, scene)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Gives `mpirun` more options.
    pub fn options(mut self, options: &[&str]) -> Self {
        self.command.args(options);
        self
    }

    /// What the ranks printed, all of which must end well.
    pub fn succeeds(mut self) -> String {
        let output = printed(this_test(&mut self.command));
        assert_eq!(output.matches("the rank has ended well").count(), self.ranks, "{output}");
        output
    }

    /// Asserts that the job fails by itself, with each of `parts` in its standard error.
    #[track_caller]
    pub fn fails(mut self, parts: &[&str]) {
        let Output { status, stderr, .. } = this_test(&mut self.command).output().unwrap();
        let message = String::from_utf8_lossy(&stderr);
        assert!(!status.success() && !message.contains("time limit"), "{status}: {message}");
        assert!(parts.iter().all(|part| message.contains(part)), "not all of {parts:?}: {message}");
    }
}

/// Makes `launcher` start the running test.
fn this_test(launcher: &mut Command) -> &mut Command {
    launcher.arg(std::env::current_exe().unwrap());
    launcher.args(["--exact", "--nocapture", "--include-ignored"]);
    launcher.arg(std::thread::current().name().unwrap())
}
