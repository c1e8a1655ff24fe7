//! Parses and matches the patterns of SQL's `LIKE`.

use super::FilterError;

#[derive(Clone)]
pub(super) struct Pattern(Vec<Symbol>);

#[derive(Clone, Copy)]
enum Symbol {
    Exactly(char),
    AnyOne,
    AnyRun,
}

impl Pattern {
    pub(super) fn parse(pattern: &str, escape: Option<char>) -> Result<Self, FilterError> {
        let mut symbols = Vec::new();
        let mut chars = pattern.chars();
        while let Some(ch) = chars.next() {
            symbols.push(match ch {
                _ if Some(ch) == escape => match chars.next() {
                    Some(next) if next == '%' || next == '_' || next == ch => Symbol::Exactly(next),
                    _ => return Err(FilterError::new(format!("in this pattern, {ch} must come before %, _ or {ch}"))),
                },
                '%' => Symbol::AnyRun,
                '_' => Symbol::AnyOne,
                _ => Symbol::Exactly(ch),
            });
        }
        Ok(Self(symbols))
    }

    /// Only the latest `%` is ever retried, because it can absorb whatever an earlier one could. That bounds the work
    /// by the product of the two lengths.
    pub(super) fn matches(&self, text: &str) -> bool {
        let mut symbols = self.0.iter();
        let mut chars = text.chars();
        let mut latest_run = None;
        loop {
            let fits = match symbols.next() {
                Some(Symbol::AnyRun) if symbols.len() == 0 => return true,
                Some(Symbol::AnyRun) => {
                    latest_run = Some((symbols.clone(), chars.clone()));
                    true
                }
                Some(Symbol::AnyOne) => chars.next().is_some(),
                Some(Symbol::Exactly(wanted)) => chars.next() == Some(*wanted),
                None if chars.as_str().is_empty() => return true,
                None => false,
            };
            if !fits {
                let Some((after_run, unabsorbed)) = &mut latest_run else { return false };
                if unabsorbed.next().is_none() {
                    return false;
                }
                symbols = after_run.clone();
                chars = unabsorbed.clone();
            }
        }
    }
}
