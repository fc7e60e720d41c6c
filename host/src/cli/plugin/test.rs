//! `berth plugin test`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use clap::Args;
use clap::builder::PossibleValuesParser;
use toml::{Table, Value};

use super::{CommandContext, Loaded};
use crate::cli::print;
use crate::config::{Config, ConfigFile, PluginConfig};
use crate::conformance::{CHECKS, PluginUnderTest};
use crate::failure::{Doing, Failure, Result};
use crate::logging::LogLevel;
use crate::plugin::Kind;
use crate::plugin::store::{Finder, Package, bundled};
use crate::problem::{Problem, printable, suggest};

/// The suite stops after this many failures: one flaw tends to fail every check, and a hang costs
/// ten seconds in each.
const MOST_FAILURES: usize = 3;

#[derive(Args)]
pub struct Test {
    /// A bundled or installed name, NAME@VERSION, oci://…, or the path of a library or bundle. With
    /// --config it can be the name of an instance [default: each instance whose plugin is not bundled]
    #[arg(required_unless_present = "config")]
    plugin: Option<String>,
    /// Run the checks on this config's nodes and workload, with the config that it gives the plugin
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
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

/// A plugin to test.
struct Subject {
    /// What to call it on the command line.
    name: String,
    loaded: Loaded,
    config: Table,
    /// Whose config that is, in words.
    configured: String,
}

impl Test {
    pub(super) fn execute(self, context: &CommandContext) -> Result {
        let Some(path) = &self.config else {
            let name = self.plugin.clone().expect("it is required without a config");
            let loaded = context.load(&context.find(&name, &[])?)?;
            return self.run_checks(
                Subject { name, loaded, config: Table::new(), configured: String::new() },
                None,
                context,
            );
        };
        let (config, problems) = Config::parse(ConfigFile::read(path, &[])?)?;
        Failure::unless_empty(problems)?;
        let mut host = config.host.clone();
        host.plugin_dir = context.host.plugin_dir.clone().or(host.plugin_dir);
        let (context, config) = (&CommandContext { host, ..*context }, Rc::new(config));
        let mut outcome = Ok(());
        for subject in self.subjects(&config, context)? {
            match self.run_checks(subject, Some(Rc::clone(&config)), context) {
                failed @ Err(Failure::Plugins(_)) => outcome = outcome.and(failed),
                other => other?,
            }
        }
        outcome
    }

    /// The instances of the config that the command names.
    fn subjects(&self, config: &Config, context: &CommandContext) -> Result<Vec<Subject>> {
        let find = |instance: &PluginConfig| -> Result<Package> {
            let source = instance.source.as_deref().unwrap_or_default();
            let host = context.host_for(source, &[])?;
            let mut finder = Finder::new(&host, config.document.file.directory());
            let found = finder.find(source, instance.sha256.as_deref());
            Ok(found.map_err(|problem| instance.locate(&config.document, problem))?)
        };
        let subject = |name: &str, package: &Package, instance: Option<&PluginConfig>| {
            let config = instance.map(|instance| Table::try_from(&instance.config)).transpose();
            let configured = instance
                .map_or(", with no config, since no instance has that plugin".into(), |it| {
                    format!(", with the config of `{}`", it.name)
                });
            let (loaded, config) =
                (context.load(package)?, config.doing("read the config")?.unwrap_or_default());
            Ok(Subject { name: name.into(), loaded, config, configured })
        };
        let listed = Vec::from_iter(config.plugins().filter(|instance| instance.source.is_some()));
        let is_wanted = |instance: &&PluginConfig| match &self.plugin {
            Some(name) => instance.name == *name,
            None => instance.source.as_deref().and_then(bundled::find).is_none(),
        };
        let wanted = Vec::from_iter(listed.iter().copied().filter(is_wanted));
        if !wanted.is_empty() {
            let each = wanted.into_iter().map(|it| subject(&it.name, &find(it)?, Some(it)));
            return each.collect();
        }
        let Some(source) = &self.plugin else {
            let problem = Problem::new("every plugin of the config is bundled")
                .in_file(&config.document.file.path);
            return Err(problem.help("name the instance or the plugin to test").into());
        };
        // Another build of a plugin is tested with the config of each instance of that plugin.
        let package = context.find(source, &[]).map_err(|failure| match failure {
            Failure::Refused(problems) if !source.contains(['/', '.', '@']) => {
                let help = suggest(source, listed.iter().map(|instance| &instance.name));
                Vec::from_iter(
                    problems
                        .into_iter()
                        .map(|problem| problem.help(format!("among the instances, {help}"))),
                )
                .into()
            }
            other => other,
        })?;
        let name = context.load(&package)?.description.name;
        let is_same = |instance: &&PluginConfig| match find(instance)
            .and_then(|other| context.load(&other))
        {
            Ok(other) => other.description.name == name,
            // A library may load only from its bundle, which is then the reason to name that.
            Err(_) => instance
                .source
                .as_ref()
                .is_some_and(|it| it.replace('_', "-").contains(&name.replace('_', "-"))),
        };
        let mut instances = Vec::from_iter(listed.iter().copied().filter(is_same).map(Some));
        instances.resize(instances.len().max(1), None);
        instances.into_iter().map(|instance| subject(source, &package, instance)).collect()
    }

    fn run_checks(
        &self,
        subject: Subject,
        own: Option<Rc<Config>>,
        context: &CommandContext,
    ) -> Result {
        let Subject { name, mut loaded, mut config, configured } = subject;
        let settings = self.settings.join("\n").parse::<Table>().map_err(|error| {
            Problem::new(format!("--set is not TOML: {}", error.message()))
                .help("write --set 'reserve = 2', or --set 'name = \"text\"'")
        })?;
        merge(&mut config, settings);
        let observed_policy = match loaded.description.kind {
            Kind::Policy => None,
            Kind::Interceptor | Kind::QueuePolicy => {
                Some(loaded.store.extract(&context.find("spread", &[])?)??)
            }
        };
        let supervisor = context.global.supervisor(&context.host, &loaded.store);
        let supervisor =
            if self.check.is_none() { supervisor.quietly(LogLevel::Error) } else { supervisor };
        let plugin_under_test = PluginUnderTest::new(
            supervisor,
            (&loaded.extracted, &loaded.description),
            observed_policy,
            (config, own),
            self.seed,
        )?;

        let plugin = &loaded.description;
        print(format_args!(
            "{} {}@{}{configured}, seed {}\n",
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
                    let why = match failure {
                        // Their place is in a config that the suite made up.
                        Failure::Refused(problems) => {
                            Vec::from_iter(problems.into_iter().map(|it| it.message)).join("; ")
                        }
                        other => other.to_string(),
                    };
                    let why = why.replace("`subject`", &format!("`{}`", plugin.name));
                    let (why, command) =
                        (printable(&why), self.command_for(&name, check.name, context));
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
            Err(Failure::Plugins(format!("`{name}` failed the checks {}", failed.join(", "))))
        }
    }

    fn command_for(&self, plugin: &str, check: &str, context: &CommandContext) -> String {
        let seed = self.seed.to_string();
        let [plugin_dir, config] = [context.plugin_dir(), self.config.as_deref()]
            .map(|path| path.map(Path::to_string_lossy));
        let mut words = vec!["berth", "plugin", "test", plugin, "--seed", &seed, "--check", check];
        words.extend(self.settings.iter().flat_map(|setting| ["--set", setting]));
        words.extend(config.iter().flat_map(|path| ["--config", path]));
        words.extend(plugin_dir.iter().flat_map(|path| ["--plugin-dir", path]));
        words.extend(context.plain_http.then_some("--plain-http"));
        shlex::try_join(words).expect("an argument holds no NUL")
    }
}

/// A setting replaces one value, and leaves its neighbours in the same table.
fn merge(config: &mut Table, settings: Table) {
    for (key, value) in settings {
        match (config.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(settings)) => merge(inner, settings),
            (_, value) => drop(config.insert(key, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_keeps_the_other_keys_of_its_table() {
        let table = |text: &str| text.parse::<Table>().unwrap();
        let mut config = table("weights = { cpu = 1, gpu = 3 }\nlimit = 5");
        merge(&mut config, table("weights.cpu = 2\nlimit = 6"));
        assert_eq!(config, table("weights = { cpu = 2, gpu = 3 }\nlimit = 6"));
    }
}
