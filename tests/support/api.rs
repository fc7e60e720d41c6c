//! Plain HTTP to the apiserver through `kubectl proxy`, since a kubectl for each call is too slow.

use serde_json::Value;

use super::kube::Kube;
use super::{Running, eventually};

pub struct Api {
    _proxy: Running,
    address: String,
    client: ureq::Agent,
}

impl Api {
    pub fn of(kube: &Kube) -> Self {
        // It prints its port to stdout, and the log of a running process is its stderr.
        let line = "exec kubectl --kubeconfig cluster/kubeconfig proxy --port 0 >&2";
        let proxy = Running::start(kube.sandbox.command("sh").args(["-c", line]));
        let address = eventually("the proxy listens", || {
            Some(proxy.log().split_once("serve on ")?.1.split_once('\n')?.0.to_owned())
        });
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        Self { _proxy: proxy, address, client: config.build().into() }
    }

    fn call(&self, method: &str, path: &str, body: String) -> Value {
        let format = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address))
            .header("Content-Type", format!("application/{format}"));
        let mut response = self.client.run(request.body(&body).unwrap()).unwrap();
        let answer = response.body_mut().read_to_string().unwrap();
        assert!(response.status().is_success(), "{method} {path} {body}: {answer}");
        serde_json::from_str(&answer).unwrap()
    }

    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, String::new())
    }

    pub fn patch(&self, path: &str, patch: Value) {
        self.call("PATCH", path, patch.to_string());
    }

    pub fn delete(&self, path: &str, grace_seconds: u32) {
        self.call("DELETE", &format!("{path}?gracePeriodSeconds={grace_seconds}"), String::new());
    }

    /// Deletes those of a collection that a field selector matches.
    pub fn delete_where(&self, path: &str, fields: &str) {
        self.call(
            "DELETE",
            &format!("{path}?gracePeriodSeconds=0&fieldSelector={fields}"),
            String::new(),
        );
    }

    /// Creates an object in the state that it describes, and returns its path.
    pub fn create(&self, object: &Value) -> String {
        let [kind, name] =
            [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap());
        let collection = collection(kind, object["metadata"]["namespace"].as_str());
        self.call("POST", &format!("{collection}?fieldValidation=Strict"), object.to_string());
        let path = format!("{collection}/{name}");
        // Creating an object discards its phase and its deletion time.
        if let Some(phase) = object["status"].get("phase") {
            let patch = format!(r#"{{"status":{{"phase":{phase}}}}}"#);
            self.call("PATCH", &format!("{path}/status"), patch);
        }
        if object["metadata"].get("deletionTimestamp").is_some() {
            self.delete(&path, 3600);
        }
        path
    }
}

pub fn collection(kind: &str, namespace: Option<&str>) -> String {
    let within = namespace.map_or_default(|name| format!("/namespaces/{name}"));
    format!("/api/v1{within}/{}s", kind.to_lowercase())
}
