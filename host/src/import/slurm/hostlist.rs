//! Slurm's short form for many hosts, such as `gpu[01-04,07],login1`.

use super::values::Parsed;

/// A cluster in Berth has no more nodes.
pub const MAX_HOSTS: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 255;
const MALFORMED: &str = "is not a list of hosts such as gpu[01-04,07]";
const TOO_MANY: &str = "names more than a million hosts";

pub fn expand(list: &str) -> Parsed<Vec<String>> {
    let mut is_in_brackets = false;
    let patterns = list.split(|c| {
        is_in_brackets = c == '[' || (is_in_brackets && c != ']');
        c == ',' && !is_in_brackets
    });
    let mut hosts = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        hosts.extend(expand_pattern(pattern, MAX_HOSTS - hosts.len())?);
    }
    Ok(hosts)
}

/// Several brackets, as in `rack[1-2]n[1-4]`, give every combination.
fn expand_pattern(mut rest: &str, room: usize) -> Parsed<Vec<String>> {
    let mut hosts = vec![String::new()];
    loop {
        let (text, bracketed) = rest.split_once('[').unzip();
        let text = text.unwrap_or(rest);
        let is_stray = |c: char| c.is_whitespace() || c == ']';
        if text.contains(is_stray) || hosts[0].len() + text.len() > MAX_NAME_BYTES {
            return Err(MALFORMED);
        }
        hosts.iter_mut().for_each(|host| host.push_str(text));
        let Some(bracketed) = bracketed else {
            return if hosts.len() <= room { Ok(hosts) } else { Err(TOO_MANY) };
        };
        let (ranges, after) = bracketed.split_once(']').ok_or(MALFORMED)?;
        let numbers = numbers(ranges, room / hosts.len())?;
        let each = |host| numbers.iter().map(move |number| format!("{host}{number}"));
        (hosts, rest) = (hosts.iter().flat_map(each).collect(), after);
    }
}

/// The numbers of a range are as wide as its first, with zeros in front.
fn numbers(ranges: &str, room: usize) -> Parsed<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        match (first.parse::<u64>(), last.parse::<u64>()) {
            (Ok(first), Ok(last)) if first <= last && width <= MAX_NAME_BYTES => {
                if last - first >= (room - numbers.len()) as u64 {
                    return Err(TOO_MANY);
                }
                numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
            }
            _ => return Err(MALFORMED),
        }
    }
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostlists() {
        for (list, expected) in [
            ("", Ok("")),
            ("login", Ok("login")),
            ("gpu[01-03,07]", Ok("gpu01 gpu02 gpu03 gpu07")),
            ("n[9-10],m-1,k[099-100]", Ok("n9 n10 m-1 k099 k100")),
            ("r[1-2]n[1,3].ib", Ok("r1n1.ib r1n3.ib r2n1.ib r2n3.ib")),
            ("n[1-", Err(MALFORMED)),
            ("n1]", Err(MALFORMED)),
            ("n[]", Err(MALFORMED)),
            ("n[3-1]", Err(MALFORMED)),
            ("n[a-c]", Err(MALFORMED)),
            ("n[0-18446744073709551615]", Err(TOO_MANY)),
            ("r[1-2000]n[1-2000]", Err(TOO_MANY)),
        ] {
            assert_eq!(
                expand(list).map(|hosts| hosts.join(" ")),
                expected.map(Into::into),
                "{list}"
            );
        }
    }
}
