//! Fetching from mirrors that these tests start on loopback.

#[allow(dead_code, reason = "the tests of downloads use the rest")]
#[path = "../download/server.rs"]
mod server;

use std::path::Path;
use std::process::Command;

use server::{Reply, Server, redirect, reply, status, whole};
use tensure::ErrorKind;
use tensure::models::{Hub, Source};

use crate::common::assert_error;
use crate::values;

const CONFIG: &str = r#"{"n": 7}"#;

fn hub(server: &Server, home: &Path) -> Hub {
    Hub::from_env().endpoint(server.url("/")).home(home).token("sesame").offline(false)
}

/// A safetensors file, in ASCII, with a tensor of two bytes.
fn shard(name: &str) -> String {
    let header = format!(r#"{{"{name}":{{"dtype":"U8","shape":[2],"data_offsets":[0,2]}}}}"#);
    format!("@\0\0\0\0\0\0\0{header:64}AB")
}

fn index(files: [&str; 2]) -> Reply {
    whole(&format!(r#"{{"weight_map": {{"a": "{}", "b": "{}"}}}}"#, files[0], files[1]))
}

fn write(path: &Path, text: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

fn fill_pythons_cache(cache: &Path) {
    write(&cache.join("models--us--net/refs/main"), "abc");
    write(&cache.join("models--us--net/snapshots/abc/config.json"), CONFIG);
}

fn of_commit(commit: &str, body: &str) -> Reply {
    let fields = format!("X-Repo-Commit: {commit}\r\nContent-Length: {}\r\n", body.len());
    reply("200 OK", &fields, body)
}

fn refusal(status: &str, code: &str) -> Reply {
    reply(status, &format!("X-Error-Code: {code}\r\nContent-Length: 0\r\n"), "")
}

#[test]
fn shards_are_fetched_once_and_then_work_offline() {
    let home = tempfile::tempdir().unwrap();
    let files = ["1.safetensors", "2.safetensors"];
    let server = Server::start([
        status("404 Not Found"),
        index(files),
        whole(&shard("a")),
        whole(&shard("b")),
    ]);
    for offline in [false, false, true] {
        let weights = hub(&server, home.path()).offline(offline).model("us/net").weights().unwrap();
        assert!(weights.names().eq(["a", "b"]));
        assert_eq!(values::<u8>(&weights, "b"), b"AB");
    }
    assert_error(
        hub(&server, home.path()).offline(true).model("us/net").config(),
        ErrorKind::Io,
        &["downloads are off"],
    );
    assert_eq!(server.requests().len(), 4);
    assert!(server.requests()[3].starts_with("get /us/net/resolve/main/2.safetensors "));
}

#[test]
fn the_token_follows_a_relative_redirect_and_stays_off_another_server() {
    let (home, storage) = (tempfile::tempdir().unwrap(), Server::start([whole(CONFIG)]));
    let server = Server::start([redirect("/api/moved"), redirect(&storage.url("/blob"))]);
    let hub = hub(&server, home.path());
    assert_eq!(
        hub.model_at("us/net", "refs/pr/1").config().unwrap().size::<usize>("n").unwrap(),
        7
    );
    assert!(server.requests()[0].starts_with("get /us/net/resolve/refs%2fpr%2f1/config.json "));
    assert!(server.requests()[1].contains("authorization: bearer sesame"));
    assert!(!storage.requests()[0].contains("sesame") && !format!("{hub:?}").contains("sesame"));
}

#[test]
fn a_broken_file_is_not_kept() {
    let (home, good) = (tempfile::tempdir().unwrap(), shard("a"));
    let cut = &good[..good.len() - 1];
    let broken_off = reply("200 OK", &format!("Content-Length: {}\r\n", good.len()), cut);
    let server = Server::start([broken_off, status("403 Forbidden"), whole(cut), whole(&good)]);
    let model = hub(&server, home.path()).model("us/net");
    assert_error(model.weights(), ErrorKind::Io, &["403"]);
    assert_error(model.weights(), ErrorKind::Format, &["model.safetensors"]);
    assert!(model.weights().unwrap().contains("a"));
}

#[test]
fn pytorchs_format_is_the_last_choice_and_is_checked_too() {
    let (home, absent) = (tempfile::tempdir().unwrap(), || status("404 Not Found"));
    let server = Server::start([absent(), absent(), whole("<html>"), whole(&shard("a"))]);
    let model = hub(&server, home.path()).model("us/net");
    assert_error(model.weights(), ErrorKind::Format, &["pytorch_model.bin"]);
    assert!(server.requests()[2].starts_with("get /us/net/resolve/main/pytorch_model.bin "));
    assert!(model.weights().unwrap().contains("a"));
}

#[test]
fn pythons_cache_is_read() {
    let (home, server) = (tempfile::tempdir().unwrap(), Server::start([status("404 Not Found")]));
    fill_pythons_cache(&home.path().join("hub"));
    let model = hub(&server, home.path()).model("us/net");
    assert!(model.config().is_ok() && server.requests().is_empty());
    assert_error(
        model.weights(),
        ErrorKind::Io,
        &["us/net has no model.safetensors", "commit abc"],
    );
    assert!(server.requests()[0].starts_with("get /us/net/resolve/abc/model.safetensors "));
}

#[test]
fn names_cannot_leave_the_cache() {
    let home = tempfile::tempdir().unwrap();
    let server = Server::start([status("404 Not Found"), index(["../1.safetensors", "b"])]);
    let hub = hub(&server, home.path());
    assert_error(hub.model("us/net").weights(), ErrorKind::Argument, &["../1.safetensors"]);
    for name in ["../net", ".cache/net", "/net", "a/b/c", ""] {
        assert_error(hub.model(name).config(), ErrorKind::Argument, &["neither a folder nor"]);
    }
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn the_environment_names_the_server_the_token_and_the_cache() {
    let home = tempfile::tempdir().unwrap();
    let server = Server::start([whole(CONFIG), status("403 Forbidden")]);
    let Some(mut classify) = crate::common::example("classify") else { return };
    classify.args(["--model", "us/net", "no.png"]).env_remove("HF_HUB_OFFLINE");
    classify.env("HF_ENDPOINT", server.url("")).env("HF_TOKEN", "open").env("HF_HOME", home.path());
    assert!(!classify.output().unwrap().status.success());
    assert!(server.requests()[0].contains("authorization: bearer open"));
    assert!(hub(&server, home.path()).offline(true).model("us/net").config().is_ok());
}

#[test]
fn all_files_come_from_the_commit_of_the_first() {
    let (home, storage) = (tempfile::tempdir().unwrap(), Server::start([whole(CONFIG)]));
    let moved = format!("X-Repo-Commit: a1\r\nLocation: {}\r\n", storage.url("/blob"));
    let server = Server::start([
        reply("302 Found", &moved, ""),
        of_commit("b2", &shard("new")),
        of_commit("a1", &shard("old")),
        refusal("404 Not Found", "RevisionNotFound"),
    ]);
    let model = || hub(&server, home.path()).model("us/net");
    model().config().unwrap();
    // Python fetches a later commit into its own cache.
    fill_pythons_cache(&home.path().join("hub"));
    write(&home.path().join("hub/models--us--net/snapshots/abc/model.safetensors"), &shard("new"));
    assert_error(model().weights(), ErrorKind::Io, &["moved to commit b2", "of a1"]);
    assert!(model().weights().unwrap().contains("old"));
    assert!(server.requests()[2].starts_with("get /us/net/resolve/a1/model.safetensors "));
    assert_error(model().file("vocab.txt"), ErrorKind::Io, &["rewritten", "commit a1", "delete"]);
}

#[test]
fn files_of_no_known_commit_work_offline_and_are_checked_before_others_join_them() {
    // The SHA-256 of "abc".
    let hash = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let stating = |hash: &str| {
        reply("302 Found", &format!("X-Linked-Etag: \"{hash}\"\r\nLocation: /blob\r\n"), "")
    };
    for (check, same) in [
        (whole("abc"), true),
        (stating(hash), true),
        (whole("abd"), false),
        (stating(&hash.replace('a', "b")), false),
        (status("404 Not Found"), false),
    ] {
        let home = tempfile::tempdir().unwrap();
        write(&home.path().join("tensure/models--us--net/main/old/vocab.txt"), "abc");
        let server = Server::start([of_commit("a1", CONFIG), check]);
        let hub = hub(&server, home.path());
        let config = hub.model("us/net").config();
        assert!(hub.offline(true).model("us/net").file("old/vocab.txt").is_ok());
        assert_eq!(server.requests().len(), 2);
        assert!(server.requests()[1].starts_with("get /us/net/resolve/a1/old/vocab.txt "));
        match same {
            true => drop(config.unwrap()),
            false => assert_error(config, ErrorKind::Io, &["old/vocab.txt", "a1", "delete"]),
        }
    }
}

#[test]
fn each_refusal_has_its_own_message() {
    for (answer, said) in [
        (refusal("404 Not Found", "RevisionNotFound"), "us/net has no revision `v9`"),
        (refusal("404 Not Found", "EntryNotFound"), "`v9` of the hub's model us/net has no config"),
        (refusal("401 Unauthorized", "RepoNotFound"), "there is no model us/net"),
        (refusal("403 Forbidden", "GatedRepo"), "accept its terms"),
    ] {
        let (home, server) = (tempfile::tempdir().unwrap(), Server::start([answer]));
        let config = hub(&server, home.path()).model_at("us/net", "v9").config();
        assert_error(config, ErrorKind::Io, &[said]);
    }
}

/// Runs the calling test again in `home`, with these variables and no others, where [`is_child`] reads
/// the settings of `text`. Gives what that said.
fn child(server: &Server, home: &Path, text: &str, variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.current_dir(home).env_clear().envs(variables.iter().copied());
    for kept in ["LD_LIBRARY_PATH", "PATH", "SYSTEMROOT"] {
        command.envs(std::env::var_os(kept).map(|value| (kept, value)));
    }
    command.env("HOME", home).env("USERPROFILE", home).env("HF_ENDPOINT", server.url(""));
    crate::common::printed(command.env("TENSURE_TEST_SOURCE", text))
}

fn is_child() -> bool {
    let Ok(text) = std::env::var("TENSURE_TEST_SOURCE") else { return false };
    match Source::from(text).config() {
        Ok(_) => println!("it was read"),
        Err(error) => println!("{error}"),
    }
    true
}

#[test]
fn a_path_never_leaves_the_machine() {
    if is_child() {
        return;
    }
    let (home, server) = (tempfile::tempdir().unwrap(), Server::start([whole(CONFIG)]));
    write(&home.path().join("runs/secret"), "");
    write(&home.path().join("notes"), "");
    for (text, said) in [
        ("runs/secret", "is a file"),
        ("notes", "is a file"),
        ("runs/mistyped", "Hub::model"),
        ("absent.safetensors", "no folder"),
        ("absent/best.PT", "no folder"),
        ("./absent", "neither a folder nor"),
        ("~/absent", "neither a folder nor"),
    ] {
        let printed = child(&server, home.path(), text, &[]);
        assert!(printed.contains(said) && server.requests().is_empty(), "{text}: {printed}");
    }
    for name in ["gpt2", "timm/resnet18.a1_in1k"] {
        assert!(child(&server, home.path(), name, &[]).contains("it was read"));
    }
}

#[test]
fn the_stored_token_is_sent_unless_another_is_given() {
    if is_child() {
        return;
    }
    let cases: [(&[_], _); 5] = [
        (&[], Some("default")),
        (&[("HF_HOME", "~/hf")], Some("moved")),
        (&[("HF_TOKEN_PATH", "~/hf/token")], Some("moved")),
        (&[("HF_TOKEN", "given")], Some("given")),
        (&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")], None),
    ];
    let logged_in = || {
        let home = tempfile::tempdir().unwrap();
        write(&home.path().join(".cache/huggingface/token"), "default\n");
        write(&home.path().join("hf/token"), "moved");
        home
    };
    let token = |request: &str| {
        request
            .lines()
            .find_map(|line| line.strip_prefix("authorization: bearer "))
            .map(String::from)
    };
    for (variables, expected) in cases {
        let server = Server::start([whole(CONFIG)]);
        child(&server, logged_in().path(), "us/net", variables);
        assert_eq!(token(&server.requests()[0]).as_deref(), expected, "{variables:?}");
    }
    let expired = Server::start([status("401 Unauthorized"), whole(CONFIG)]);
    assert!(child(&expired, logged_in().path(), "us/net", &[]).contains("it was read"));
    assert_eq!(token(&expired.requests()[1]), None);
}

#[test]
fn the_variables_move_the_caches_and_older_places_are_still_read() {
    if is_child() {
        return;
    }
    let (folder, server) = (tempfile::tempdir().unwrap(), Server::start([whole(CONFIG)]));
    let (home, variables) = (folder.path(), [("HF_HOME", "~/hf"), ("HF_HUB_CACHE", "~/disk")]);
    fill_pythons_cache(&home.join("disk"));
    write(&home.join("hf/tensure/models--us--old/main/config.json"), CONFIG);
    write(&home.join("~/hf/tensure/models--us--literal/main/config.json"), CONFIG);
    for name in ["us/net", "us/old", "us/literal", "us/new"] {
        assert!(child(&server, home, name, &variables).contains("it was read"), "{name}");
    }
    assert_eq!(server.requests().len(), 1);
    assert!(home.join("disk/tensure/models--us--new/main/config.json").is_file());
}

#[test]
fn every_part_of_a_gguf_file_is_fetched_once() {
    let home = tempfile::tempdir().unwrap();
    let server = Server::start([whole("first"), whole("second"), whole("<html>an error page")]);
    let source = |name| hub(&server, home.path()).model("us/net").with_gguf(name);
    for _ in 0..2 {
        let path = source("q4/net-00001-of-00002.gguf").gguf().unwrap().unwrap();
        let other = path.with_file_name("net-00002-of-00002.gguf");
        assert_eq!(
            [path, other].map(|it| std::fs::read_to_string(it).unwrap()),
            ["first", "second"]
        );
    }
    assert!(
        server.requests()[1].starts_with("get /us/net/resolve/main/q4/net-00002-of-00002.gguf ")
    );
    assert_error(source("net.gguf").gguf(), ErrorKind::Format, &["<html>"]);
    assert_eq!(Source::from("hf://us/net/q4/net.gguf").to_string(), "the hub's model us/net");
}
