//! `berth plugin test`.

use clap::Args;
use clap::builder::PossibleValuesParser;

use super::CommandContext;
use crate::cli::print;
use crate::conformance::{CHECKS, PluginUnderTest};
use crate::failure::{Failure, Result};
use crate::logging::LogLevel;
use crate::plugin::Kind;
use crate::problem::printable;

/// The suite stops after this many failures: one flaw tends to fail every check, and a hang costs
/// ten seconds in each.
const MOST_FAILURES: usize = 3;

#[derive(Args)]
pub struct Test {
    /// A bundled or installed name, NAME@VERSION, or the path of a library or bundle
    plugin: String,
    /// A line of the plugin's config, as TOML: --set 'reserve = 2'
    #[arg(long = "set", value_name = "KEY = VALUE")]
    settings: Vec<String>,
    /// Makes the clusters and workloads
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Run only this check
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(CHECKS.map(|check| check.name)))]
    check: Option<String>,
}

impl Test {
    pub(super) fn execute(self, context: &CommandContext) -> Result {
        let mut loaded = context.load(&context.find(&self.plugin)?)?;
        let observed_policy = match loaded.description.kind {
            Kind::Policy => None,
            Kind::Interceptor | Kind::QueuePolicy => {
                Some(loaded.store.extract(&context.find("spread")?)??)
            }
        };
        let supervisor = context.global.supervisor(&context.host, &loaded.store);
        let supervisor =
            if self.check.is_none() { supervisor.quietly(LogLevel::Error) } else { supervisor };
        let plugin_under_test = PluginUnderTest::new(
            supervisor,
            &loaded.extracted,
            &loaded.description,
            observed_policy,
            &self.settings,
            self.seed,
        )?;

        let plugin = &loaded.description;
        print(format_args!(
            "{} {}@{}, seed {}\n",
            plugin.kinds(),
            plugin.name,
            plugin.version,
            self.seed
        ))?;
        let mut failed = Vec::new();
        for check in
            CHECKS.iter().filter(|check| self.check.as_ref().is_none_or(|only| only == check.name))
        {
            match (check.run)(&plugin_under_test) {
                Ok(remark) => print(format_args!("  ok    {:<15} {remark}\n", check.name))?,
                Err(Failure::Interrupted) => return Err(Failure::Interrupted),
                Err(failure) => {
                    let (why, command) =
                        (printable(&failure.to_string()), self.command_for(check.name, context));
                    print(format_args!(
                        "  FAIL  {:<15} {why}\n        to repeat it: {command}\n",
                        check.name
                    ))?;
                    failed.push(check.name);
                    if failed.len() == MOST_FAILURES {
                        print("  The other checks were not run.\n")?;
                        break;
                    }
                }
            }
        }
        if failed.is_empty() {
            Ok(())
        } else {
            Err(Failure::Plugins(format!(
                "`{}` failed the checks {}",
                self.plugin,
                failed.join(", ")
            )))
        }
    }

    fn command_for(&self, check: &str, context: &CommandContext) -> String {
        let (seed, plugin_dir) =
            (self.seed.to_string(), context.plugin_dir().map(|path| path.to_string_lossy()));
        let mut words =
            vec!["berth", "plugin", "test", &self.plugin, "--seed", &seed, "--check", check];
        words.extend(self.settings.iter().flat_map(|setting| ["--set", setting]));
        words.extend(plugin_dir.iter().flat_map(|path| ["--plugin-dir", path]));
        shlex::try_join(words).expect("an argument holds no NUL")
    }
}
