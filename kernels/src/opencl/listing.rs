//! Writing out the source of each kernel that is launched, for compilers other than the driver's.

use std::path::Path;
use std::{fs, io};

use super::program::Function;
use super::{OpenCl, cache};

impl OpenCl {
    /// Writes a program that builds by itself, under a header that `tests/gpu_compilers` reads.
    pub(super) fn list(
        &self,
        folder: &Path,
        function: &Function,
        group: &[usize],
        local_bytes: usize,
    ) -> io::Result<()> {
        let Function { name, source, types, defines, .. } = function;
        let (text, options) = self.translation(source, types, defines);
        let types = Vec::from_iter(types.iter().map(ToString::to_string)).join(" ");
        let defines = Vec::from_iter(defines.iter().filter_map(|define| define.brief())).join(" ");
        let items: usize = group.iter().product();
        let header = format!(
            "// kernel: {name}\n// files: {source}\n// types: {types}\n// defines: {defines}\n\
             // options: {options}\n// work-group: {items}\n// local arguments: {local_bytes}\n"
        );
        fs::create_dir_all(folder)?;
        fs::write(folder.join(format!("{name}-{:016x}.cl", cache::hash(&text))), header + &text)
    }
}
