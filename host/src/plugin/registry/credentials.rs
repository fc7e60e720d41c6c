//! Answers a registry's challenge with the user's Docker credentials.

use std::io::Read;

use docker_credential::{CredentialRetrievalError as Lookup, DockerCredential};
use http_auth::basic::encode_credentials;
use serde::Deserialize;
use ureq::Agent;

use crate::problem::Problem;

const MAX_TOKEN_BYTES: u64 = 1 << 20;

/// What `docker login` has stored for one registry.
pub struct Credentials {
    host: String,
    /// The error is why there are none. A public repository needs none, so that is only told on a refusal.
    found: Result<DockerCredential, String>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

impl Credentials {
    /// It may run the user's credential helper.
    pub fn of(host: &str) -> Self {
        let server = if host == "docker.io" { "https://index.docker.io/v1/" } else { host };
        let found = docker_credential::get_credential(server).map_err(|error| match error {
            Lookup::NoCredentialConfigured => "Docker's config.json has none for it".into(),
            Lookup::ConfigNotFound | Lookup::ConfigReadError => {
                "Docker's config.json is missing or invalid".into()
            }
            // What a helper printed is left out, since it may hold a secret.
            Lookup::HelperFailure { helper, .. } => format!("the helper `{helper}` gave none"),
            other => other.to_string().to_lowercase(),
        });
        Self { host: host.into(), found }
    }

    /// The problem of being turned away.
    pub fn refusal(&self, action: &str) -> Problem {
        let host = &self.host;
        let message = match &self.found {
            Ok(_) => format!("{host} does not let your credentials {action} it"),
            Err(why) => format!("{host} asks for credentials to {action} it, and {why}"),
        };
        Problem::new(message).help(format!(
            "check the name, and run `docker login {host}`; Berth reads config.json in $DOCKER_CONFIG or ~/.docker"
        ))
    }

    /// The `Authorization` header that answers a `WWW-Authenticate` header, if there can be one.
    pub fn answer(
        &self,
        agent: &Agent,
        challenges: &str,
        scope: &str,
    ) -> Result<Option<String>, ureq::Error> {
        let basic = match &self.found {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                Some(encode_credentials(user, password))
            }
            _ => None,
        };
        let challenges = http_auth::parse_challenges(challenges).unwrap_or_default();
        let bearer = challenges.iter().find(|each| each.scheme.eq_ignore_ascii_case("bearer"));
        let Some(bearer) = bearer else { return Ok(basic) };
        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map_or_default(|(_, value)| value.to_unescaped())
        };
        let (realm, service) = (parameter("realm"), parameter("service"));
        let wanted = [("service", &*service), ("scope", scope)];
        let mut response = match (&self.found, basic) {
            (Ok(DockerCredential::IdentityToken(token)), _) => {
                let grant = [("grant_type", "refresh_token"), ("client_id", "berth")];
                let form = grant.into_iter().chain(wanted).chain([("refresh_token", &**token)]);
                agent.post(&realm).send_form(form)?
            }
            (_, Some(basic)) => {
                agent.get(&realm).query_pairs(wanted).header("authorization", basic).call()?
            }
            (_, None) => agent.get(&realm).query_pairs(wanted).call()?,
        };
        if response.status().is_server_error() {
            return Err(ureq::Error::StatusCode(response.status().as_u16()));
        }
        let body = response.body_mut().as_reader().take(MAX_TOKEN_BYTES);
        let token = serde_json::from_reader(body).ok();
        let token = token.and_then(|Token { token, access_token }| token.or(access_token));
        Ok(token.map(|token| format!("Bearer {token}")))
    }
}
