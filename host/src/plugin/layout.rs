//! Compares the types that a Rust plugin was built with against ours.

use abi_stable::StableAbi;
use abi_stable::abi_stability::abi_checking::{
    AbiInstability, AbiInstabilityErrors, CheckingGlobals, check_layout_compatibility_with_globals,
};
use abi_stable::library::{AbiHeaderRef, ROOT_MODULE_LOADER_NAME_WITH_NUL};
use abi_stable::type_layout::TLFieldOrFunction;
use berth_plugin_api::abi;

use crate::problem::Problem;

const FIX: &str = "rebuild it with an unchanged SDK; `berth plugin new` writes a copy";

/// Checks a Rust plugin's type layout, and returns whether the plugin is in Rust. A plugin in
/// another language has no abi_stable root module, so it passes unchecked.
pub(super) fn check(library: &libloading::Library, plugin_minor: u32) -> Result<bool, Problem> {
    // SAFETY: abi_stable gives this name only to its header, whose first part never changes.
    let Ok(header) = (unsafe { library.get::<AbiHeaderRef>(ROOT_MODULE_LOADER_NAME_WITH_NUL) })
    else {
        return Ok(false);
    };
    let header = header.upgrade().map_err(|_| {
        Problem::new("it was built with another version of abi_stable than 0.11").help(FIX)
    })?;
    let theirs = header
        .layout()
        .ok_or_else(|| Problem::new("it was built without a type layout to check").help(FIX))?;
    let ours = abi::Plugin_Ref::LAYOUT;
    // The check lets its second layout have extra fields, so the newer ABI must go second.
    let plugin_is_newer = plugin_minor.cmp(&abi::ABI_MINOR).is_ge();
    let (older, newer) = if plugin_is_newer { (ours, theirs) } else { (theirs, ours) };
    // Fresh globals: shared ones remember other plugins, and make the result depend on load order.
    check_layout_compatibility_with_globals(older, newer, &CheckingGlobals::new()).map_err(
        |errors| {
            tracing::debug!("the whole layout report: {errors}");
            let difference = first_difference(&errors, plugin_is_newer);
            Problem::new(format!(
                "its layout differs from ABI {}.{}: {difference}",
                abi::ABI_MAJOR,
                abi::ABI_MINOR
            ))
            .help(FIX)
        },
    )?;
    Ok(true)
}

/// Picks the most useful difference from abi_stable's report, which has hundreds of lines.
fn first_difference(report: &AbiInstabilityErrors, ours_is_expected: bool) -> String {
    let is_renamed = |kind: &AbiInstability| {
        matches!(kind, AbiInstability::UnexpectedField(_) | AbiInstability::Name(_))
    };
    let all =
        || report.errors.iter().flat_map(|error| error.errs.iter().map(move |kind| (error, kind)));
    // Prefer a changed field or type name to the size changes that it causes in enclosing types.
    let Some((error, kind)) = all().find(|(_, kind)| is_renamed(kind)).or_else(|| all().next())
    else {
        return "see --log-level debug".to_owned();
    };
    let (what, expected, found) = match kind {
        AbiInstability::UnexpectedField(pair) => {
            ("field", pair.expected.name().to_owned(), pair.found.name().to_owned())
        }
        AbiInstability::Name(pair) => ("type", pair.expected.to_string(), pair.found.to_string()),
        AbiInstability::Size(pair) => ("size", pair.expected.to_string(), pair.found.to_string()),
        AbiInstability::FieldCountMismatch(pair) => {
            ("field count", pair.expected.to_string(), pair.found.to_string())
        }
        AbiInstability::Package(pair) => {
            ("crate", pair.expected.to_string(), pair.found.to_string())
        }
        AbiInstability::PackageVersion(pair) => {
            ("crate version", pair.expected.to_string(), pair.found.to_string())
        }
        _ => return "see --log-level debug".to_owned(),
    };
    let (ours, theirs) = if ours_is_expected { (expected, found) } else { (found, expected) };
    let steps = error.stack_trace.iter().filter_map(|step| match step.found {
        TLFieldOrFunction::Field(field) if field.name() != "0" => Some(field.name()),
        _ => None,
    });
    let path = std::iter::once("plugin").chain(steps).collect::<Vec<_>>().join(".");
    format!("at `{path}` it has the {what} `{theirs}`, where Berth has `{ours}`")
}
