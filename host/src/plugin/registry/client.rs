//! The five calls of the OCI distribution API that Berth needs, each under a limit of size and time.

use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy, ResponseExt};

use super::artifact::{MANIFEST_TYPE, check_digest};
use super::credentials::Credentials;
use super::{Artifact, Digest, Reference};
use crate::problem::{Problem, printable};
use crate::text::from_json;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// A call has so long, and a second more for each `SLOWEST_BYTES_A_SECOND` that it moves.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const SLOWEST_BYTES_A_SECOND: u64 = 256 << 10;
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
/// A registry that is asked for only our own type says that anything else is missing.
const OTHER_MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";

/// Downloads and checks an artifact. `is_plain` turns TLS off.
pub fn pull(reference: &Reference, is_plain: bool) -> Result<Artifact, Problem> {
    let mut repository = Repository::open(reference, is_plain, "pull")?;
    let manifest = repository.manifest()?;
    Artifact::assemble(manifest, |digest, size| repository.blob(digest, size))
}

/// Uploads an artifact under the reference's tag. The tag moves last, so a failure changes nothing.
pub fn push(
    reference: &Reference,
    is_plain: bool,
    artifact: &Artifact,
    config: &[u8],
) -> Result<(), Problem> {
    let mut repository = Repository::open(reference, is_plain, "push")?;
    for blob in [config, &artifact.bundle].into_iter().chain(artifact.signature.as_deref()) {
        repository.upload(blob)?;
    }
    let url = repository.manifest_url();
    let response =
        repository.call(Method::PUT, &url, Some((MANIFEST_TYPE, &artifact.manifest)), 0)?;
    repository.expect_success(response).map(drop)
}

struct Repository<'a> {
    reference: &'a Reference,
    /// "pull" or "push".
    action: &'static str,
    agent: Agent,
    /// The scheme, host and port.
    origin: String,
    /// They are looked up only if the registry asks.
    credentials: Option<Credentials>,
    authorization: Option<String>,
}

fn agent(reference: &Reference, is_plain: bool) -> Agent {
    #[allow(
        deprecated,
        reason = "the Kubernetes client brings ring, and another provider would double the build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider);
    let config = Agent::config_builder()
        .http_status_as_error(false)
        // No redirect or token service may take credentials or code off TLS.
        .https_only(!is_plain)
        .tls_config(tls.build())
        .proxy(Proxy::try_from_env().filter(|_| !reference.is_loopback()))
        .user_agent(concat!("berth/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(SILENCE_TIMEOUT))
        .timeout_per_write(Some(SILENCE_TIMEOUT))
        .timeout_global(Some(CALL_TIMEOUT));
    config.build().into()
}

impl<'a> Repository<'a> {
    fn open(
        reference: &'a Reference,
        is_plain: bool,
        action: &'static str,
    ) -> Result<Self, Problem> {
        let host =
            if reference.host == "docker.io" { "registry-1.docker.io" } else { &reference.host };
        let over = |is_plain: bool| Self {
            reference,
            action,
            agent: agent(reference, is_plain),
            origin: format!("{}://{host}", if is_plain { "http" } else { "https" }),
            credentials: None,
            authorization: None,
        };
        if is_plain || !reference.is_loopback() {
            return Ok(over(is_plain));
        }
        // As for Docker, a registry on loopback may have TLS or not. One that has it answers plain
        // HTTP with 400, or with no HTTP at all.
        let plain = over(true);
        match plain.agent.get(format!("{}/v2/", plain.origin)).call() {
            Ok(response) if response.status() != StatusCode::BAD_REQUEST => Ok(plain),
            Err(error @ ureq::Error::Timeout(_)) => Err(plain.unreachable(error)),
            _ => Ok(over(false)),
        }
    }

    fn url(&self, path: impl std::fmt::Display) -> String {
        format!("{}/v2/{}/{path}", self.origin, self.reference.repository)
    }

    fn manifest_url(&self) -> String {
        let Reference { tag, digest, .. } = self.reference;
        let name = digest.as_ref().map(Digest::to_string).or(tag.clone());
        self.url(format_args!("manifests/{}", name.expect("the reference is exact")))
    }

    fn manifest(&mut self) -> Result<Vec<u8>, Problem> {
        let response = self.call(Method::GET, &self.manifest_url(), None, 0)?;
        let Reference { host, repository, tag, digest } = self.reference;
        if response.status() == StatusCode::NOT_FOUND {
            let what = tag.as_ref().map_or("such digest".into(), |tag| format!("tag `{tag}`"));
            return Err(Problem::new(format!("{host} has no {what} in `{repository}`"))
                .help("check it against what `berth plugin push` printed"));
        }
        // Some registries answer 500 when they are asked for a layer as if it were a manifest.
        let is_puzzled = response.status() == StatusCode::INTERNAL_SERVER_ERROR && digest.is_some();
        let response = self.expect_success(response).map_err(|problem| match is_puzzled {
            true => problem.help("after @ goes the digest of the reference that `push` printed, and not the bundle's sha256"),
            false => problem,
        })?;
        let manifest = read(response, MAX_MANIFEST_BYTES + 1)?;
        if manifest.len() as u64 > MAX_MANIFEST_BYTES {
            let limit = MAX_MANIFEST_BYTES >> 20;
            return Err(Problem::new(format!("its manifest is over the limit of {limit} MiB")));
        }
        digest.iter().try_for_each(|digest| check_digest("manifest", &manifest, digest))?;
        Ok(manifest)
    }

    fn blob(&mut self, digest: &Digest, size: u64) -> Result<Vec<u8>, Problem> {
        let response =
            self.call(Method::GET, &self.url(format_args!("blobs/{digest}")), None, size)?;
        let bytes = read(self.expect_success(response)?, size + 1)?;
        match bytes.len() as u64 >= size {
            true => Ok(bytes),
            false => Err(cut_short(bytes.len(), format_args!("it should have {size}"))),
        }
    }

    fn upload(&mut self, blob: &[u8]) -> Result<(), Problem> {
        const BYTES: &str = "application/octet-stream";
        let digest = Digest::of(blob);
        let url = self.url(format_args!("blobs/{digest}"));
        if self.call(Method::HEAD, &url, None, 0)?.status().is_success() {
            return Ok(());
        }
        let started =
            self.call(Method::POST, &self.url("blobs/uploads/"), Some((BYTES, &[])), 0)?;
        let started = self.expect_success(started)?;
        let location = header(&started, "location");
        let origin = if location.starts_with('/') { &*self.origin } else { "" };
        let separator = if location.contains('?') { '&' } else { '?' };
        let url = format!("{origin}{location}{separator}digest={digest}");
        let response = self.call(Method::PUT, &url, Some((BYTES, blob)), blob.len() as u64)?;
        self.expect_success(response).map(drop)
    }

    /// Calls, and calls again with credentials if the registry asks for them. `body` comes with its
    /// media type, and `size` is how much will move either way.
    fn call(
        &mut self,
        method: Method,
        url: &str,
        body: Option<(&str, &[u8])>,
        size: u64,
    ) -> Result<Response<Body>, Problem> {
        let response = self.send(method.clone(), url, body, size)?;
        // Only the registry itself may say where credentials go, and not a host that it redirects to.
        if response.status() != StatusCode::UNAUTHORIZED || !self.is_own(response.get_uri()) {
            return Ok(response);
        }
        let Reference { host, repository, .. } = self.reference;
        let actions = if self.action == "push" { "pull,push" } else { "pull" };
        let answer = self.credentials.get_or_insert_with(|| Credentials::of(host)).answer(
            &self.agent,
            header(&response, "www-authenticate"),
            &format!("repository:{repository}:{actions}"),
        );
        self.authorization = answer
            .map_err(|error| Problem::new(format!("cannot get a token for {host}: {error}")))?;
        if self.authorization.is_some() { self.send(method, url, body, size) } else { Ok(response) }
    }

    fn send(
        &self,
        method: Method,
        url: &str,
        body: Option<(&str, &[u8])>,
        size: u64,
    ) -> Result<Response<Body>, Problem> {
        let mut request = Request::builder()
            .method(method)
            .uri(url)
            .header("accept", format!("{MANIFEST_TYPE}, {OTHER_MANIFEST_TYPES}, */*"));
        let is_own = request.uri_ref().is_some_and(|uri| self.is_own(uri));
        if let Some(authorization) = self.authorization.as_ref().filter(|_| is_own) {
            request = request.header("authorization", authorization);
        }
        let timeout = CALL_TIMEOUT + Duration::from_secs(size / SLOWEST_BYTES_A_SECOND);
        let response = match body {
            Some((media_type, bytes)) => {
                self.run(request.header("content-type", media_type).body(bytes), timeout)
            }
            None => self.run(request.body(()), timeout),
        };
        response.map_err(|error| self.unreachable(error))
    }

    fn run(
        &self,
        request: ureq::http::Result<Request<impl ureq::AsSendBody>>,
        timeout: Duration,
    ) -> Result<Response<Body>, ureq::Error> {
        self.agent.run(self.agent.configure_request(request?).timeout_global(Some(timeout)).build())
    }

    fn is_own(&self, uri: &Uri) -> bool {
        let place = |uri: &Uri| {
            let usual_port = if uri.scheme_str() == Some("http") { 80 } else { 443 };
            (uri.host().map(str::to_lowercase), uri.port_u16().unwrap_or(usual_port))
        };
        self.origin.parse().is_ok_and(|origin| place(&origin) == place(uri))
    }

    fn expect_success(&self, response: Response<Body>) -> Result<Response<Body>, Problem> {
        let (status, host) = (response.status(), &self.reference.host);
        match (status, &self.credentials) {
            _ if status.is_success() => Ok(response),
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, Some(credentials)) => {
                Err(credentials.refusal(self.action))
            }
            _ => {
                let body = read(response, 1 << 16).unwrap_or_default();
                let body: Value = from_json(&body).unwrap_or_default();
                let said = body["errors"][0]["message"].as_str();
                let said = said.map(|words| format!(": {:.200}", printable(words)));
                Err(Problem::new(format!("{host} answered {status}{}", said.unwrap_or_default())))
            }
        }
    }

    fn unreachable(&self, error: ureq::Error) -> Problem {
        let host = &self.reference.host;
        let problem = Problem::new(format!("cannot reach {host}: {error}"));
        match &error {
            ureq::Error::Timeout(_) => problem.reworded(format!("{host} did not answer in time")),
            ureq::Error::Io(error) if error.kind() != ErrorKind::InvalidData => problem,
            ureq::Error::Io(_) | ureq::Error::Rustls(_) => problem.help(
                "for a private certificate authority, set SSL_CERT_FILE; for a registry without TLS, \
                 use --plain-http or `host.plain_http_registries`",
            ),
            _ => problem,
        }
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> &'a str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Reads no more than `limit` bytes of a body.
fn read(response: Response<Body>, limit: u64) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    match response.into_body().into_reader().take(limit).read_to_end(&mut bytes) {
        Ok(_) => Ok(bytes),
        Err(error) => Err(cut_short(bytes.len(), error)),
    }
}

fn cut_short(bytes: usize, why: impl std::fmt::Display) -> Problem {
    Problem::new(format!("the download was cut short after {bytes} bytes ({why})"))
        .help("try again")
}
