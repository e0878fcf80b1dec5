//! Finds the function, the file and the line of each call site, with `addr2line`.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::os::world::System;
use jobtile_schedulers::command::{CommandLine, World};
use jobtile_skew::trace::totals::{Place, Site};

/// A function's name without its parameters, and without the marks that Fortran compilers add.
fn plain_name(symbol: &str, is_fortran: bool) -> String {
    if let Some((module, procedure)) = symbol
        .strip_prefix("__")
        .and_then(|rest| rest.split_once("_MOD_"))
    {
        return format!("{module}::{procedure}");
    }
    if symbol.starts_with("__pyx_") && symbol.contains("mpi4py") {
        return "mpi4py".into();
    }
    if symbol == "MAIN__" {
        return "the main program".into();
    }
    let name = symbol.replace("(anonymous namespace)::", "");
    let name = name.split('(').next().unwrap_or_default();
    name.strip_suffix('_')
        .filter(|_| is_fortran)
        .unwrap_or(name)
        .into()
}

/// Reads the two lines that `addr2line -f` prints for an address.
fn place(symbol: &str, position: &str) -> Place {
    let position = position.split(" (discriminator").next().unwrap_or_default();
    let (file, line) = position.rsplit_once(':').unwrap_or_default();
    let line = line.parse().ok().filter(|line| *line > 0 && file != "??");
    let extension = Path::new(file).extension().unwrap_or_default();
    let is_fortran = extension.to_string_lossy().starts_with(['f', 'F']);
    Place {
        caller: (!symbol.starts_with("??")).then(|| plain_name(symbol, is_fortran)),
        line: line.map(|line| (file.into(), line)),
    }
}

/// Fills in the places of the sites of one program or library. The error says why they cannot be known.
fn resolve_module(mut sites: Vec<&mut Site>) -> Result<(), String> {
    let Site {
        module,
        module_bytes,
        module_modified,
        ..
    } = sites[0].clone();
    let metadata = Path::new(&module)
        .metadata()
        .ok()
        .filter(|metadata| metadata.is_file() && module.starts_with('/'));
    let metadata = metadata.ok_or_else(|| format!("{module} is not on this machine"))?;
    if (metadata.len(), metadata.mtime()) != (module_bytes, module_modified) {
        return Err(format!("{module} has changed since the run"));
    }
    // A return address may belong to the line after the call.
    let addresses = sites.iter().map(|site| format!("{:#x}", site.address - 1));
    let line = CommandLine::new(["addr2line", "-f", "-C", "-e", &module]).args(addresses);
    let reply = System.run(&line).ok().filter(|reply| reply.succeeded);
    let reply = reply.ok_or("`addr2line`, which is part of binutils, is missing or failed")?;
    let lines: Vec<&str> = reply.stdout.lines().collect();
    for (site, pair) in sites.iter_mut().zip(lines.chunks_exact(2)) {
        site.place = place(pair[0], pair[1]);
    }
    Ok(())
}

/// Fills in the sites' places, and returns advice on those that stay unknown.
pub fn resolve(sites: &mut [Site]) -> Vec<Diagnostic> {
    let mut by_module: BTreeMap<_, Vec<&mut Site>> = BTreeMap::new();
    for site in sites.iter_mut().filter(|site| !site.module.is_empty()) {
        by_module
            .entry((site.module.clone(), site.module_bytes, site.module_modified))
            .or_default()
            .push(site);
    }
    let mut reasons: Vec<String> = by_module
        .into_values()
        .filter_map(|sites| resolve_module(sites).err())
        .collect();
    reasons.dedup();
    let advice = |reason| {
        Diagnostic::advice(format!(
            "some calls are shown by their addresses, since {reason}"
        ))
    };
    reasons.into_iter().map(advice).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_for_c_and_its_kin_and_fortran_are_read() {
        for (symbol, position, caller, line) in [
            (
                "solve",
                "/src/a.c:12 (discriminator 3)",
                Some("solve"),
                Some(("/src/a.c", 12)),
            ),
            (
                "md::Comm::forward(int)",
                "??:?",
                Some("md::Comm::forward"),
                None,
            ),
            (
                "__ocean_MOD_step",
                "/src/ocean.f90:212",
                Some("ocean::step"),
                Some(("/src/ocean.f90", 212)),
            ),
            (
                "halo_",
                "/src/halo.F:7",
                Some("halo"),
                Some(("/src/halo.F", 7)),
            ),
            ("??", "??:0", None, None),
        ] {
            let found = place(symbol, position);
            assert_eq!(found.caller.as_deref(), caller);
            assert_eq!(found.line, line.map(|(file, line)| (file.to_owned(), line)));
        }
    }
}
