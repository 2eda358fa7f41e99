//! Fetching from mirrors that these tests start on loopback. None sends an ETag or a commit.

#[allow(dead_code, reason = "the tests of downloads use the rest")]
#[path = "../download/server.rs"]
mod server;

use std::path::Path;

use server::{Reply, Server, redirect, reply, status, whole};
use tensure::ErrorKind;
use tensure::models::Hub;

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
fn pythons_cache_is_read() {
    let (home, server) = (tempfile::tempdir().unwrap(), Server::start([status("404 Not Found")]));
    for (file, text) in [("refs/main", "abc"), ("snapshots/abc/config.json", CONFIG)] {
        let path = home.path().join("hub/models--us--net").join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let model = hub(&server, home.path()).model("us/net");
    assert!(model.config().is_ok() && server.requests().is_empty());
    assert_error(model.weights(), ErrorKind::Io, &["us/net has no model.safetensors"]);
}

#[test]
fn names_cannot_leave_the_cache() {
    let home = tempfile::tempdir().unwrap();
    let server = Server::start([status("404 Not Found"), index(["../1.safetensors", "b"])]);
    let hub = hub(&server, home.path());
    assert_error(hub.model("us/net").weights(), ErrorKind::Argument, &["../1.safetensors"]);
    for name in ["../net", "/net", "a/b/c", ""] {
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
