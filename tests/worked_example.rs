//! The manual's excerpts of the source are still in the source.

use std::fs::read_to_string;
use std::path::Path;

#[test]
fn each_excerpt_is_in_the_file_that_it_names() {
    let read = |path| read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap();
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let page = read("docs/architecture.md");
    let blocks = page.split("```").filter_map(|block| block.strip_prefix("text"));
    let excerpts = Vec::from_iter(blocks.filter_map(|block| block.trim().strip_prefix("// ")));
    assert!(!excerpts.is_empty());
    for excerpt in excerpts {
        let (path, lines) = excerpt.split_once('\n').unwrap();
        assert!(words(&read(path.trim())).contains(&words(lines)), "{path} lacks:\n{lines}");
    }
}
