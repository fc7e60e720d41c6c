//! Connects to the apiserver as kubectl does.

use std::error::Error;
use std::net::IpAddr;
use std::path::Path;

use hyper::Uri;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::problem::Problem;

pub async fn connect(path: Option<&Path>) -> Result<Client, Problem> {
    let unusable = |error: &dyn Error| {
        let problem = Problem::new(format!("cannot use the kubeconfig: {}", with_causes(error)));
        path.into_iter().fold(problem, Problem::in_file)
    };
    let mut config = match path {
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(|error| unusable(&error))?;
            from_file(file).await.map_err(|error| unusable(&*error))?
        }
        None => {
            let from_default = async { from_file(Kubeconfig::read()?).await };
            from_default.await.or_else(|error| {
                Config::incluster().map_err(|not_a_pod| {
                    let (error, not_a_pod) = (with_causes(&*error), with_causes(&not_a_pod));
                    Problem::new(format!(
                        "there is no usable kubeconfig ({error}), and this is not a pod ({not_a_pod})"
                    ))
                    .help("name one with --kubeconfig FILE, or in KUBECONFIG")
                })
            })?
        }
    };
    // Each caller has its own back-off, and a binding is checked anew before it is tried again.
    config.default_retry = false;
    Client::try_from(config).map_err(|error| unusable(&error))
}

async fn from_file(file: Kubeconfig) -> Result<Config, Box<dyn Error>> {
    let context =
        file.contexts.iter().find(|named| Some(&named.name) == file.current_context.as_ref());
    let cluster_name = context.and_then(|named| Some(&named.context.as_ref()?.cluster));
    let cluster = file.clusters.iter().find(|named| Some(&named.name) == cluster_name);
    let stated = cluster.and_then(|named| named.cluster.as_ref()?.proxy_url.clone());
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.proxy_url = proxy_for(&config.cluster_url, stated, config.proxy_url.take())?;
    Ok(config)
}

/// kube has applied `HTTPS_PROXY` and `NO_PROXY`. kubectl also lets the kubeconfig's own proxy beat
/// both, sends only HTTPS through that of the environment and never loopback, and assumes `http://`.
fn proxy_for(
    server: &Uri,
    stated: Option<String>,
    from_environment: Option<Uri>,
) -> Result<Option<Uri>, hyper::http::uri::InvalidUri> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let applies = !is_loopback && server.scheme_str() == Some("https");
    let proxy = stated
        .filter(|proxy| !proxy.is_empty())
        .or(from_environment.filter(|_| applies).map(|proxy| proxy.to_string()));
    let with_scheme =
        |proxy: String| if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    proxy.map(|proxy| with_scheme(proxy).parse()).transpose()
}

pub fn with_causes(error: &dyn Error) -> String {
    let causes =
        std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_is_the_one_that_kubectl_would_use() {
        for (server, stated, from_environment, expected) in [
            ("https://api.example", None, Some("http://proxy:1"), Some("http://proxy:1/")),
            ("https://api.example", None, Some("proxy:1"), Some("http://proxy:1/")),
            ("https://api.example", None, None, None),
            ("http://api.example", None, Some("http://proxy:1"), None),
            ("https://localhost:6443", None, Some("http://proxy:1"), None),
            ("https://[::1]:6443", None, Some("http://proxy:1"), None),
            ("https://127.0.0.1", Some("socks5://own:2"), None, Some("socks5://own:2/")),
        ] {
            let from_environment = from_environment.map(Uri::from_static);
            let proxy =
                proxy_for(&Uri::from_static(server), stated.map(String::from), from_environment);
            assert_eq!(
                proxy.unwrap().map(|proxy| proxy.to_string()).as_deref(),
                expected,
                "{server}"
            );
        }
    }
}
