//! `oci://HOST/NAME:TAG`, and `oci://HOST/NAME@sha256:…`.

use std::fmt::{self, Display};
use std::net::IpAddr;

use ureq::http::uri::Authority;

use super::Digest;
use crate::problem::Problem;

pub const SCHEME: &str = "oci://";

/// Each part has been checked to be safe in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    /// With its port, if it has one.
    pub host: String,
    pub repository: String,
    /// Absent beside a digest, which alone decides.
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl Reference {
    /// The result can have neither a tag nor a digest.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let refuse = |why: &str| {
            Problem::new(why).help("write oci://HOST/NAME:TAG, or oci://HOST/NAME@sha256:DIGEST")
        };
        let rest =
            text.strip_prefix(SCHEME).ok_or_else(|| refuse("it is no registry's address"))?;
        let (host, path) = rest.split_once('/').ok_or_else(|| refuse("it names no repository"))?;
        if host.contains('@') {
            return Err(
                Problem::new("an address cannot hold a password").help("use `docker login`")
            );
        }
        let (path, digest) = path.split_once('@').map_or((path, None), |(a, b)| (a, Some(b)));
        let (repository, tag) = path.split_once(':').map_or((path, None), |(a, b)| (a, Some(b)));
        let has_only = |text: &str, is_letter: fn(&u8) -> bool| {
            text.bytes().all(|byte| is_letter(&byte) || b"0123456789._-".contains(&byte))
        };
        let is_component = |part: &str| {
            part.starts_with(char::is_alphanumeric)
                && part.ends_with(char::is_alphanumeric)
                && has_only(part, u8::is_ascii_lowercase)
        };
        let is_tag = |tag: &str| {
            (1..=128).contains(&tag.len())
                && !tag.starts_with(['.', '-'])
                && has_only(tag, u8::is_ascii_alphabetic)
        };
        let is_host = host.parse::<Authority>().is_ok_and(|authority| {
            !authority.host().is_empty() && (authority.host() == host || authority.port().is_some())
        });
        if !is_host {
            return Err(refuse("its host is not a name or an address, with or without a port"));
        }
        if repository.len() > 255 || !repository.split('/').all(is_component) {
            return Err(refuse(
                "a repository's name has lower-case letters and digits, with . _ - or / between them",
            ));
        }
        if !tag.is_none_or(is_tag) {
            return Err(refuse("a tag is 1 to 128 letters, digits, _ . and -"));
        }
        let digest = digest.map(|digest| Digest::try_from(digest.to_owned()).map_err(refuse));
        let digest = digest.transpose()?;
        Ok(Self {
            host: host.to_lowercase(),
            repository: repository.into(),
            tag: tag.filter(|_| digest.is_none()).map(str::to_owned),
            digest,
        })
    }

    /// Like `parse`, for a reference to fetch.
    pub fn parse_exact(text: &str) -> Result<Self, Problem> {
        let reference = Self::parse(text)?;
        match (&reference.tag, &reference.digest) {
            (None, None) => Err(Problem::new("it has no tag or digest")
                .help("end it with a tag such as :1.0.0, or with @sha256:DIGEST")),
            _ => Ok(reference),
        }
    }

    /// The same repository, at a digest.
    pub fn at(&self, digest: Digest) -> Self {
        Self { tag: None, digest: Some(digest), ..self.clone() }
    }

    pub(super) fn is_loopback(&self) -> bool {
        let authority: Authority = self.host.parse().expect("it was checked");
        let host = authority.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

impl Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}", self.host, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_is_read_or_refused_with_its_cause() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        for (text, expected) in [
            (
                "oci://Reg.example:5000/team/a_b-c:V1.0",
                Ok("oci://reg.example:5000/team/a_b-c:V1.0"),
            ),
            ("oci://[::1]:5000/a:1", Ok("oci://[::1]:5000/a:1")),
            ("oci://h/a@DIGEST", Ok("oci://h/a@DIGEST")),
            ("oci://h/a:1@DIGEST", Ok("oci://h/a@DIGEST")),
            ("oci://h/a", Err("no tag")),
            ("oci://h", Err("no repository")),
            ("oci:///a:1", Err("its host")),
            ("oci://h:port/a:1", Err("its host")),
            ("oci://me:secret@h/a:1", Err("password")),
            ("oci://h/Upper:1", Err("lower-case")),
            ("oci://h/a/../b:1", Err("lower-case")),
            ("oci://h/a?b:1", Err("lower-case")),
            ("oci://h/a:1+2", Err("a tag is")),
            ("oci://h/a@sha256:abc", Err("64")),
        ] {
            let read = Reference::parse_exact(&text.replace("DIGEST", &digest));
            match (read, expected) {
                (Ok(read), Ok(shown)) => {
                    assert_eq!(read.to_string(), shown.replace("DIGEST", &digest))
                }
                (Err(problem), Err(why)) => assert!(problem.message.contains(why), "{problem}"),
                (read, _) => panic!("{text} gave {read:?}"),
            }
        }
    }
}
