//! Running a test again in a process of its own, to kill it, limit it or measure it.
#![allow(dead_code, reason = "each test target uses a part")]

use std::path::{Path, PathBuf};
use std::process::Command;

const FOLDER: &str = "TENSURE_TEST_CHILD_FOLDER";

/// The folder to work in, if this process is such a child.
pub fn child_folder() -> Option<PathBuf> {
    std::env::var_os(FOLDER).map(PathBuf::from)
}

/// A command that runs the current test as a child.
pub fn child(folder: &Path) -> Command {
    this_test(Command::new(std::env::current_exe().unwrap()), folder)
}

/// A child whose files cannot pass 4 MiB, or 8 MiB under some shells. A longer write fails as on a
/// full disk if the child `survives`, and otherwise kills it there and then.
#[cfg(unix)]
pub fn child_on_small_disk(folder: &Path, survives: bool) -> Command {
    let trap = if survives { "trap '' XFSZ" } else { "ulimit -c 0" };
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{trap}; ulimit -f 8192; exec \"$0\" \"$@\"")]);
    shell.arg(std::env::current_exe().unwrap());
    this_test(shell, folder)
}

fn this_test(mut command: Command, folder: &Path) -> Command {
    let test = std::thread::current();
    command.args([test.name().unwrap(), "--exact", "--nocapture"]).env(FOLDER, folder);
    command
}

/// Asserts that a child runs its one test, and passes.
#[track_caller]
pub fn assert_passes(mut child: Command) {
    let output = child.output().unwrap();
    let (out, err) = (output.stdout.escape_ascii(), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && out.to_string().contains("1 passed"), "{out}\n{err}");
}

/// The sorted names in a folder.
pub fn listing(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
