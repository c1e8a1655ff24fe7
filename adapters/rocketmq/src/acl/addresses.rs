//! The address patterns of the ACL files: `10.1.*.*`, `10.1.2.3-9`, `10.1.2.{3,9}`, and lists of them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

#[derive(Debug, Default)]
pub(super) struct Addresses(Vec<RangeInclusive<IpAddr>>);

impl Addresses {
    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|range| range.contains(&address.to_canonical()))
    }

    /// An empty pattern adds nothing.
    pub(super) fn add(&mut self, pattern: &str) -> Result<(), String> {
        let unreadable =
            || format!("{pattern:?} is not an address, or a pattern like 10.1.*.*, 10.1.2.3-9 or 10.1.2.{{3,9}}");
        let mut in_braces = false;
        let is_separator = |sign| {
            in_braces = (in_braces || sign == '{') && sign != '}';
            sign == ',' && !in_braces
        };
        for one in pattern.split(is_separator).map(str::trim).filter(|one| !one.is_empty()) {
            match one.strip_suffix('}').and_then(|rest| rest.split_once('{')) {
                Some((head, ends)) if head.ends_with(['.', ':']) => {
                    for end in ends.split(',') {
                        self.0.push(range(&format!("{head}{}", end.trim())).ok_or_else(unreadable)?);
                    }
                }
                _ => self.0.push(range(one).ok_or_else(unreadable)?),
            }
        }
        Ok(())
    }
}

/// As in RocketMQ, the parts after the first `*` or span do not count.
fn range(pattern: &str) -> Option<RangeInclusive<IpAddr>> {
    if ["*", "*.*.*.*", "*:*:*:*:*:*:*:*"].contains(&pattern) {
        return Some(Ipv4Addr::UNSPECIFIED.into()..=Ipv6Addr::from_bits(u128::MAX).into());
    }
    let (separator, count, highest) = if pattern.contains(':') { (":", 8, "ffff") } else { (".", 4, "255") };
    let parts: Vec<_> = pattern.split(separator).map(str::trim).collect();
    let Some(open) = parts.iter().position(|part| part.contains(['*', '-'])) else {
        return pattern.parse().ok().map(|address: IpAddr| address.to_canonical()..=address.to_canonical());
    };
    let (low, high) = if parts[open] == "*" { ("0", highest) } else { parts[open].split_once('-')? };
    // After `::` the parts that are written are the last ones.
    let len = if pattern.contains("::") { parts.len() } else { count };
    let bound = |part, rest| -> Option<IpAddr> {
        let mut parts = [&parts[..open], &[part]].concat();
        parts.resize(len.max(open + 1), rest);
        parts.join(separator).parse().ok()
    };
    Some(bound(low.trim(), "0")?..=bound(high.trim(), highest)?).filter(|range| open > 0 && !range.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pattern_has_its_own_addresses_and_no_others() {
        let cases = [
            ("10.1.*.*", "10.1.0.0 10.1.255.9 ::ffff:10.1.2.3", "10.10.0.0 10.2.0.0 ::1"),
            ("10.1.*", "10.1.7.7", "10.0.7.7"),
            ("10.1.2.3-9", "10.1.2.3 10.1.2.9", "10.1.2.2 10.1.2.10 10.1.2.30"),
            ("10.1.2-3.*", "10.1.3.200", "10.1.4.0"),
            ("10.1.2.{3, 9}", "10.1.2.3 10.1.2.9", "10.1.2.4 10.1.2.39"),
            ("10.1.2.{3,9}, 10.0.0.1", "10.1.2.9 10.0.0.1", "10.0.0.10"),
            ("fd00::1:5-a", "fd00::1:a", "fd00::1:b 10.0.0.1"),
            ("fd00:1:*", "fd00:1::9", "fd00:2::9"),
            ("*", "10.0.0.1 fd00::1", ""),
            ("", "", "127.0.0.1"),
        ];
        for (pattern, inside, outside) in cases {
            let mut addresses = Addresses::default();
            addresses.add(pattern).unwrap();
            let has = |address: &str| addresses.contains(address.parse().unwrap());
            assert!(inside.split_whitespace().all(has) && !outside.split_whitespace().any(has), "{pattern}");
        }
    }

    #[test]
    fn what_is_no_pattern_is_refused() {
        for pattern in
            ["10.1.2", "10.1.2.9-3", "10.1.2.3-300", "*.1.2.3", "10.0.0.0/8", "10.1.2.{3", "10.1.2.1*", "host"]
        {
            assert!(Addresses::default().add(pattern).is_err(), "{pattern}");
        }
    }
}
