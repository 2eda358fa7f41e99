//! What rustdoc says about each of the crates.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use serde_json::Value;

/// The version of rustdoc's JSON that the listing was made from, which is that of Rust 1.95.
const FORMAT: u64 = 57;

pub const NAMES: [&str; 3] = ["tensure", "tensure_kernels", "tensure_shapes"];

pub struct Crate {
    pub json: Value,
    /// Each item's declaration.
    pub texts: BTreeMap<u64, String>,
    /// Each item's fields, variants, members and impls.
    pub children: BTreeMap<u64, BTreeSet<u64>>,
}

impl Crate {
    pub fn item(&self, id: u64) -> &Value {
        &self.json["index"][id.to_string()]
    }

    /// Where an item of any crate is defined, starting with that crate.
    pub fn origin(&self, id: &Value) -> Vec<&str> {
        let path = self.json["paths"][id.to_string()]["path"].as_array();
        path.into_iter().flatten().filter_map(Value::as_str).collect()
    }

    fn read(path: &Path) -> Option<Self> {
        let json: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let format = &json["format_version"];
        if format != FORMAT {
            let text = format!("this rustdoc writes format {format}, not Rust 1.95's {FORMAT}");
            // Unlike `eprintln!`, this shows when the test passes.
            _ = writeln!(std::io::stderr(), "SKIPPED: the public API, since {text}");
            return None;
        }
        let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build();
        let mut found = Self { json, texts: BTreeMap::new(), children: BTreeMap::new() };
        for item in api.unwrap().items() {
            let id = item.id().0.into();
            found.texts.entry(id).or_insert_with(|| item.to_string());
            if let Some(parent) = item.parent_id() {
                found.children.entry(parent.0.into()).or_default().insert(id);
            }
        }
        Some(found)
    }
}

/// The crates of [`NAMES`], or `None` if the toolchain's format is another.
pub fn document(root: &Path) -> Option<Vec<Crate>> {
    let cargo = |arguments: &[&str]| {
        let mut cargo = crate::cargo::cargo();
        cargo.current_dir(root).args(arguments).env("RUSTDOC", env!("CARGO_BIN_EXE_json-rustdoc"));
        cargo.env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json --cap-lints=allow");
        let output = cargo.output().expect("cannot run cargo");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    let metadata = cargo(&["metadata", "--no-deps", "--format-version=1"]);
    let metadata: Value = serde_json::from_slice(&metadata).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let tensure = packages.find(|package| package["name"] == "tensure").unwrap();
    // `mpi` needs system libraries, and changes no signature.
    let features = tensure["features"].as_object().unwrap().keys();
    let features = features.filter(|name| *name != "mpi" && !name.starts_with('_'));
    let features = features.cloned().collect::<Vec<_>>().join(",");
    cargo(&["doc", "--workspace", "--lib", "--no-deps", "--features", &features]);

    let folder = Path::new(metadata["target_directory"].as_str().unwrap()).join("doc");
    NAMES.iter().map(|name| Crate::read(&folder.join(format!("{name}.json")))).collect()
}
