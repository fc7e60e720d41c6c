//! Each rule as a person writes it in a table, and as an explanation shows it.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{
    Effect, HostPort, NAMESPACE_NAME, NODE_NAME, Operator, PodTerm, Requirement, Selector, Spread,
    Taint, Toleration,
};

/// A rule that must hold, or with a weight one that is only preferred.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Preference<T> {
    pub weight: Option<i32>,
    pub rule: T,
}

impl<T: Display> Display for Preference<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.weight.iter().try_for_each(|weight| write!(f, "prefer {weight}: "))?;
        self.rule.fmt(f)
    }
}

impl<T: FromStr<Err = String>> FromStr for Preference<T> {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let split = text
            .split_once(':')
            .and_then(|(head, rule)| Some((head.strip_prefix("prefer")?, rule)));
        let Some((weight, rule)) = split else {
            return Ok(Self { weight: None, rule: text.parse()? });
        };
        let weight = if weight.trim().is_empty() { Some(1) } else { weight.trim().parse().ok() };
        let weight = weight
            .filter(|weight| (1..=100).contains(weight))
            .ok_or("a weight is from 1 to 100")?;
        Ok(Self { weight: Some(weight), rule: rule.trim().parse()? })
    }
}

/// A key or a value, which has none of the marks that the grammar uses.
fn word(text: &str) -> Result<String, String> {
    let is_mark = |c: char| c.is_whitespace() || "=!<>(),:;*".contains(c);
    match text.trim() {
        word if word.contains(is_mark) => Err(format!("`{word}` is no key or value")),
        word => Ok(word.to_owned()),
    }
}

fn key(text: &str) -> Result<String, String> {
    word(text).and_then(|key| if key.is_empty() { Err("a key is missing".into()) } else { Ok(key) })
}

impl Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match &self.operator {
            Operator::In(values) if values.len() == 1 => write!(f, "{key}={}", values[0]),
            Operator::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", values[0]),
            Operator::In(values) => write!(f, "{key} in ({})", values.join(",")),
            Operator::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::GreaterThan(bound) => write!(f, "{key}>{bound}"),
            Operator::LessThan(bound) => write!(f, "{key}<{bound}"),
        }
    }
}

impl FromStr for Requirement {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let number =
            |text: &str| text.trim().parse().map_err(|_| format!("`{text}` is no whole number"));
        let (name, operator) = if let Some((head, list)) = text.split_once('(') {
            let list = list.trim_end().strip_suffix(')').ok_or("a `)` is missing")?;
            let values = list
                .split(',')
                .filter(|_| !list.trim().is_empty())
                .map(word)
                .collect::<Result<_, _>>()?;
            match head.trim().rsplit_once(' ') {
                Some((name, verb)) if verb.eq_ignore_ascii_case("in") => {
                    (name, Operator::In(values))
                }
                Some((name, verb)) if verb.eq_ignore_ascii_case("notin") => {
                    (name, Operator::NotIn(values))
                }
                _ => return Err("a list needs `in` or `notin` before it".into()),
            }
        } else if let Some((name, value)) = text.split_once("!=") {
            (name, Operator::NotIn(vec![word(value)?]))
        } else if let Some((name, value)) = text.split_once("==").or(text.split_once('=')) {
            (name, Operator::In(vec![word(value)?]))
        } else if let Some((name, bound)) = text.split_once('>') {
            (name, Operator::GreaterThan(number(bound)?))
        } else if let Some((name, bound)) = text.split_once('<') {
            (name, Operator::LessThan(number(bound)?))
        } else {
            text.trim()
                .strip_prefix('!')
                .map_or((text, Operator::Exists), |name| (name, Operator::DoesNotExist))
        };
        Ok(Self { key: key(name)?, operator })
    }
}

impl Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.0.iter().map(ToString::to_string).collect();
        f.write_str(&if self.is_empty() { "*".into() } else { parts.join(",") })
    }
}

/// As `kubectl get -l` takes it.
impl FromStr for Selector {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let mut is_in_list = false;
        let parts = text.split(|c| {
            is_in_list = c == '(' || (is_in_list && c != ')');
            c == ',' && !is_in_list
        });
        parts.filter(|_| text.trim() != "*").map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

/// Splits `SELECTOR by KEY REST`.
fn topology(text: &str) -> Result<(Selector, String, &str), String> {
    let (selector, rest) =
        text.split_once(" by ").ok_or("write SELECTOR by LABEL, as in `app=web by zone`")?;
    let (name, rest) = rest.trim().split_once(' ').unwrap_or((rest, ""));
    Ok((selector.parse()?, key(if name.trim() == "node" { NODE_NAME } else { name })?, rest.trim()))
}

/// A label that is really called `node` is quoted, since the bare word means the node itself.
fn topology_name(key: &str) -> &str {
    match key {
        NODE_NAME => "node",
        "node" => "'node'",
        key => key,
    }
}

impl Display for PodTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", self.selector, topology_name(&self.topology_key))?;
        self.namespaces.iter().try_for_each(|namespaces| match &namespaces.0[..] {
            [Requirement { key, operator: Operator::In(names) }]
                if key == NAMESPACE_NAME && !names.is_empty() =>
            {
                write!(f, " from {}", names.join(","))
            }
            [] => write!(f, " from *"),
            _ => write!(f, " from [{namespaces}]"),
        })
    }
}

impl FromStr for PodTerm {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let (selector, topology_key, rest) = topology(text)?;
        let rest = format!(" {rest}");
        let mut parts = rest.split(" from ").map(str::trim);
        if let Some(stray) = parts.next().filter(|stray| !stray.is_empty()) {
            return Err(format!("`{stray}` is not `from NAMESPACES`"));
        }
        let namespaces = parts.map(|part| match part.strip_circumfix('[', ']') {
            Some(selector) => selector.parse(),
            None if part == "*" => Ok(Selector::default()),
            None => format!("{NAMESPACE_NAME} in ({part})").parse(),
        });
        let topology_key = topology_key.trim_matches('\'').to_owned();
        Ok(Self { selector, namespaces: namespaces.collect::<Result<_, _>>()?, topology_key })
    }
}

impl Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", self.selector, topology_name(&self.topology_key))?;
        let counts = [("max_skew", self.max_skew), ("min_domains", self.min_domains)];
        counts
            .iter()
            .filter(|(_, count)| *count != 1)
            .try_for_each(|(name, count)| write!(f, " {name}={count}"))?;
        f.write_str(if self.honours_affinity { "" } else { " affinity=ignore" })?;
        f.write_str(if self.honours_taints { " taints=honor" } else { "" })
    }
}

impl FromStr for Spread {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let (selector, topology_key, options) = topology(text)?;
        let mut spread = Self::over(topology_key.trim_matches('\''), 1, selector);
        for option in options.split_whitespace() {
            let count = |text: &str| {
                text.parse()
                    .ok()
                    .filter(|count| *count > 0)
                    .ok_or(format!("`{option}` needs a count from 1"))
            };
            match option.split_once('=').unwrap_or_default() {
                ("max_skew", value) => spread.max_skew = count(value)?,
                ("min_domains", value) => spread.min_domains = count(value)?,
                ("affinity", value @ ("honor" | "ignore")) => {
                    spread.honours_affinity = value == "honor"
                }
                ("taints", value @ ("honor" | "ignore")) => {
                    spread.honours_taints = value == "honor"
                }
                _ => {
                    return Err(format!(
                        "`{option}` is none of max_skew=N, min_domains=N, affinity=ignore and taints=honor"
                    ));
                }
            }
        }
        Ok(spread)
    }
}

impl FromStr for Effect {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let effects = [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute];
        let found = effects
            .into_iter()
            .find(|effect| format!("{effect:?}").eq_ignore_ascii_case(text.trim()));
        found.ok_or(format!("`{text}` is none of NoSchedule, PreferNoSchedule and NoExecute"))
    }
}

impl Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, effect } = self;
        write!(f, "{key}{}{value}:{effect:?}", if value.is_empty() { "" } else { "=" })
    }
}

impl FromStr for Taint {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let (pair, effect) =
            text.split_once(':').ok_or("write key=value:Effect, as in gpu=true:NoSchedule")?;
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        Ok(Self { key: key(name)?, value: word(value)?, effect: effect.parse()? })
    }
}

impl Display for Toleration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.key.is_empty() { "*" } else { &self.key })?;
        self.value.iter().try_for_each(|value| write!(f, "={value}"))?;
        self.effect.iter().try_for_each(|effect| write!(f, ":{effect:?}"))
    }
}

impl FromStr for Toleration {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let (pair, effect) =
            text.split_once(':').map_or((text, None), |(pair, effect)| (pair, Some(effect)));
        let (name, value) =
            pair.split_once('=').map_or((pair, None), |(name, value)| (name, Some(value)));
        Ok(Self {
            key: if name.trim() == "*" { String::new() } else { key(name)? },
            value: value.map(word).transpose()?,
            effect: effect.map(str::parse).transpose()?,
        })
    }
}

impl Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, protocol, port } = self;
        write!(f, "{address}{}{port}/{protocol}", if address.is_empty() { "" } else { ":" })
    }
}

impl FromStr for HostPort {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let (rest, protocol) = text.split_once('/').unwrap_or((text, "TCP"));
        let (address, port) = rest.rsplit_once(':').unwrap_or(("", rest));
        let is_known =
            ["TCP", "UDP", "SCTP"].iter().any(|known| known.eq_ignore_ascii_case(protocol));
        let port = port
            .strip_suffix(".0")
            .unwrap_or(port)
            .parse()
            .ok()
            .filter(|port| *port > 0 && is_known);
        Ok(Self::new(address, protocol, port.ok_or("write a port as 80, 53/UDP or 10.0.0.1:443")?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check<T: FromStr<Err = String> + Display>(
        same: &[&str],
        respelt: &[(&str, &str)],
        bad: &[&str],
    ) {
        for (text, expected) in
            same.iter().map(|text| (*text, *text)).chain(respelt.iter().copied())
        {
            assert_eq!(text.parse::<T>().map(|rule| rule.to_string()).as_deref(), Ok(expected));
        }
        bad.iter().for_each(|text| assert!(text.parse::<T>().is_err(), "{text}"));
    }

    #[test]
    fn each_rule_reads_back_as_it_is_written() {
        check::<Preference<Selector>>(
            &[
                "*",
                "a",
                "!a",
                "a=",
                "a!=b,c in (d,e),f notin (,g),h>3,i<-4",
                "a in ()",
                "prefer 50: a=b",
                "prefer=x",
            ],
            &[(" a == b , c IN (d, e)", "a=b,c in (d,e)"), ("prefer: a", "prefer 1: a")],
            &[
                "",
                "a b",
                "a=b=c",
                "a (b)",
                "a in (b",
                "a>x",
                "a=b;c=d",
                "prefer 0: a",
                "prefer 101: a",
            ],
        );
        check::<PodTerm>(
            &["app=web by node", "* by 'node' from *", "a by zone from x,y from [team in (a,b)]"],
            &[],
            &["app=web", "a by zone in x", "a by "],
        );
        check::<Spread>(
            &["a=b by zone", "a by zone max_skew=2 min_domains=3 affinity=ignore taints=honor"],
            &[("a by zone max_skew=1", "a by zone")],
            &["a by zone max_skew=0", "a by zone skew=2"],
        );
        check::<Taint>(
            &["a=b:NoExecute", "a:NoSchedule"],
            &[("a:noschedule", "a:NoSchedule")],
            &["a=b", "a:Never", ":NoSchedule"],
        );
        check::<Toleration>(
            &["*", "*:NoExecute", "a", "a=", "a=b:NoSchedule"],
            &[],
            &["a:Never", "a=b,c=d"],
        );
        check::<HostPort>(
            &["::1:53/UDP"],
            &[("80", "80/TCP"), ("0.0.0.0:80/tcp", "80/TCP")],
            &["0", "70000", "80/HTTP", "80,443"],
        );
    }
}
