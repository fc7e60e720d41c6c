use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use berth_plugin_api::prelude::*;
use berth_plugin_api::serde_json::json;

/// Appends each decision to a file, as a line of JSON.
#[derive(Deserialize, JsonSchema)]
struct Audit {
    /// The file, relative to the config.
    #[serde(default = "default_output")]
    output: PathBuf,
    #[serde(skip)]
    file: Option<File>,
}

fn default_output() -> PathBuf {
    "audit.jsonl".into()
}

impl Interceptor for Audit {
    fn start(&mut self, start: &Start) -> Result {
        self.output = start.config_dir().join(&self.output);
        Ok(())
    }

    // Not in `start`, which `berth check` calls too.
    fn pre_application(&mut self, _: &Context) -> Result {
        let opened = File::options().create(true).append(true).open(&self.output);
        self.file = Some(
            opened.map_err(|error| Error::new(format!("{}: {error}", self.output.display())))?,
        );
        Ok(())
    }

    fn post_iteration(&mut self, context: &Context) -> Result {
        let lines = context.decisions().map(|decision| {
            let line = json!({
                "application": context.application_id(),
                "iteration": context.iteration(),
                "time": context.now().seconds(),
                "decision": format!("{:?}", decision.kind()).to_lowercase(),
                "request": decision.request().name(),
                "namespace": decision.request().namespace(),
                "node": decision.node_id().map(|id| context.cluster().node(id).name()),
                "devices": decision.devices(),
                "policy": decision.policy(),
                "plugin_sha256": decision.plugin_sha256(),
                "fallback": decision.is_fallback(),
                "shadow": decision.is_shadow(),
            });
            format!("{line}\n")
        });
        // One write and no buffer, so that another plugin's crash loses no line.
        let text: String = lines.collect();
        Ok(self.file.as_mut().map_or(Ok(()), |file| file.write_all(text.as_bytes()))?)
    }
}

export_interceptor!(Audit);
