//! Tests of parsing and evaluating filters.

use fastrand::Rng;

use super::{Filter, MAX_DEPTH, MAX_LENGTH};
use crate::types::message::{Table, Value};

fn selects(text: &str, headers: &Table) -> bool {
    let filter = Filter::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    filter.matches(&|name| headers.get(name).cloned())
}

/// Tells false from unknown by asking for the negation too.
fn truth(text: &str, headers: &Table) -> Option<bool> {
    match (selects(text, headers), selects(&format!("NOT ({text})"), headers)) {
        (true, true) => panic!("{text} is both true and false"),
        (false, false) => None,
        (truth, _) => Some(truth),
    }
}

fn item() -> Table {
    let headers = [
        ("weight", Value::Int(12)),
        ("price", Value::Decimal { scale: 2, digits: 1999 }),
        ("ratio", Value::Float(0.5)),
        ("nan", Value::Float(f64::NAN)),
        ("id", Value::Int(i64::MAX)),
        ("sent", Value::Timestamp(1_700_000_000)),
        ("fragile", Value::Bool(true)),
        ("city", "Besançon".into()),
        ("shop", "Joe's 100%".into()),
        ("floor", "9".into()),
        ("insured", "False".into()),
        ("label", Value::Bytes(b"red".to_vec())),
        ("stops", Value::List(vec![])),
        ("note", Value::Null),
        ("x-zone", "north".into()),
        ("geo.country", "FR".into()),
        ("user", "ann".into()),
        ("select", Value::Int(1)),
        ("in", Value::Int(2)),
    ];
    headers.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

#[track_caller]
fn assert_all(expected: Option<bool>, conditions: &[&str]) {
    for text in conditions {
        assert_eq!(truth(text, &item()), expected, "{text}");
    }
}

#[test]
fn numbers_of_every_kind_compare_by_value() {
    assert_all(Some(true), &["weight = 12.0", "weight > -1", "price = 19.99", "ratio <= .5", "sent >= 1.7e9"]);
    assert_all(Some(true), &["weight BETWEEN 12 AND 12", "weight NOT BETWEEN 1 AND 11", "ratio < weight"]);
    assert_all(Some(false), &["weight <> 12", "weight != 12", "weight < 12", "id = 9223372036854775806"]);
}

#[test]
fn text_is_read_as_a_number_or_boolean_only_when_it_meets_one() {
    assert_all(Some(true), &["floor < 10", "floor > '10'", "floor IN (8, 9.0)", "insured = FALSE", "NOT insured"]);
    assert_all(None, &["city > 1", "city = TRUE", "'inf' > 1"]);
}

#[test]
fn missing_and_incomparable_values_are_unknown() {
    assert_all(None, &["absent = 1", "absent", "note = NULL", "stops = 1", "nan = 1", "fragile = 1"]);
    assert_all(None, &["absent IN (1)", "weight IN (1, NULL)", "absent LIKE '%'", "weight LIKE '%'"]);
    assert_all(Some(true), &["absent IS NULL", "note is null", "stops IS NOT NULL", "weight IN (NULL, 12)"]);
    assert_all(Some(true), &["absent = 1 IS UNKNOWN", "absent IS NOT TRUE", "fragile IS TRUE", "insured IS FALSE"]);
}

#[test]
fn not_binds_tighter_than_and_which_binds_tighter_than_or() {
    assert_all(Some(true), &["TRUE OR TRUE AND FALSE", "NOT weight = 1 AND fragile", "NOT TRUE OR TRUE"]);
    assert_all(Some(false), &["(TRUE OR TRUE) AND FALSE", "NOT FALSE AND FALSE"]);
}

#[test]
fn arithmetic_without_a_result_is_unknown() {
    assert_all(Some(true), &["2 + weight * 2 = 26", "weight-2 - 1 = 9", "weight / 5 = 2", "-weight + 2 = -10"]);
    assert_all(Some(true), &["floor % 2 = 1", "weight * ratio = 6"]);
    assert_all(None, &["weight / 0 = 1", "ratio % 0 = 1", "id * id * id > 0", "city + 1 > 0"]);
}

#[test]
fn text_is_searched_by_character_and_case() {
    assert_all(Some(true), &["city LIKE 'Besan_on'", "city NOT LIKE 'b%'", "shop LIKE 'Joe''s%!%' ESCAPE '!'"]);
    assert_all(Some(true), &["city contains 'san' AND city STARTSWITH 'Be'", "city NOT ENDSWITH 'Be'"]);
    assert_all(Some(true), &["label = 'red'", r"'a\b' LIKE 'a\\b' ESCAPE '\'", "NOT city CONTAINS 'x'"]);
    assert_all(Some(false), &["city LIKE '%!%' ESCAPE '!'", "city CONTAINS '%'", "city = 'besançon'"]);
}

#[test]
fn every_header_name_can_be_reached() {
    assert_all(Some(true), &[r#""x-zone" = 'north'"#, r#""geo.country" = 'FR'"#, "geo.country = 'FR'"]);
    assert_all(Some(true), &["user = 'ann'", "1 IN (select)", r#""in" = 2"#, "date IS NULL", "WEIGHT IS NULL"]);
}

#[test]
fn refusal_says_what_is_wrong() {
    for (text, hint) in [
        ("", "a header's name or a value"),
        ("age >= AND", "found: AND"),
        ("city = 'Oslo", "Unterminated"),
        ("(age > 1", "Expected: )"),
        ("age > 1 city", "found: city"),
        ("age > 1; DROP TABLE t", "unexpected ;"),
        ("lower(city) = 'oslo'", "found: ("),
        ("age IN (SELECT 1)", "found: 1"),
        ("x-zone = 'north'", "\"x-zone\""),
        ("age + 1", "not a condition"),
        ("1 < age < 9", "AND or OR"),
        ("age > 1e999", "1e999"),
        ("city LIKE other", "single quotes"),
        ("city LIKE 'a' ESCAPE '!!'", "one character"),
        ("city LIKE 'a!' ESCAPE '!'", "must come before"),
    ] {
        let reason = Filter::parse(text).expect_err(text).to_string();
        assert!(reason.contains(hint), "{text}: {reason}");
    }
}

#[test]
fn filters_are_equal_by_their_text() {
    assert_eq!(Filter::parse("a = 1").unwrap().text(), "a = 1");
    assert_eq!(Filter::parse("a = 1"), Filter::parse("a = 1"));
    assert_ne!(Filter::parse("a = 1"), Filter::parse("a=1"));
}

/// An eighth of a worker thread's stack.
fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(256 << 10).spawn(test).unwrap().join().unwrap();
}

fn longest(start: &str, link: &str, end: &str) -> String {
    format!("{start}{}{end}", link.repeat((MAX_LENGTH - start.len() - end.len()) / link.len()))
}

#[test]
fn chains_may_fill_the_length_limit_but_not_pass_it() {
    on_a_small_stack(|| {
        for text in [longest("", "a OR ", "fragile"), longest("", "1=1 AND ", "TRUE"), longest("2 IN (", "1,", "2)")] {
            assert!(selects(&text, &item()));
            let reason = Filter::parse(&format!("{text}        ")).unwrap_err().to_string();
            assert!(reason.contains("the limit is 4096"), "{reason}");
        }
    });
}

#[test]
fn deep_nesting_is_refused_without_exhausting_the_stack() {
    on_a_small_stack(|| {
        let allowed = MAX_DEPTH - 2;
        assert!(selects(&format!("{}weight = 12{}", "(".repeat(allowed), ")".repeat(allowed)), &item()));
        assert!(selects(&format!("{}fragile", "NOT ".repeat(allowed)), &item()));
        assert!(Filter::parse(&longest("a IN ", "(", "")).is_err());

        let nests = ["(", "NOT ", "- ", "a OR (", "a IN (", "a BETWEEN (", "a LIKE (", "a CONTAINS ("];
        let chains = [("1", "+1", "=1"), ("a", " IS TRUE", "")];
        let texts = nests.map(|link| longest("", link, "a"));
        for text in texts.into_iter().chain(chains.map(|(start, link, end)| longest(start, link, end))) {
            let reason = Filter::parse(&text).unwrap_err().to_string();
            assert!(reason.contains("levels deep"), "{}: {reason}", &text[..20]);
        }
        for (link, end) in [("=1", ""), ("+1", "+"), ("+1", " CONTAINS 'a'"), ("+1", " IS a")] {
            assert!(Filter::parse(&longest("1", link, end)).is_err(), "{link}{end}");
        }
    });
}

#[test]
fn like_with_many_wildcards_finishes() {
    let headers = Table::from([("s".to_owned(), "a".repeat(10_000).into())]);
    assert!(!selects(&format!("s LIKE '{}b'", "%a".repeat(1000)), &headers));
}

fn random_text(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

#[test]
fn like_agrees_with_trying_every_split() {
    fn fits(pattern: &[char], text: &[char]) -> bool {
        match pattern {
            [] => text.is_empty(),
            ['%', rest @ ..] => (0..=text.len()).any(|cut| fits(rest, &text[cut..])),
            [symbol, rest @ ..] => text.first().is_some_and(|ch| ['_', *ch].contains(symbol) && fits(rest, &text[1..])),
        }
    }
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let pattern = random_text(rng, &["a", "é", "%", "_"], 6);
        let text = random_text(rng, &["a", "é"], 7);
        let expected = fits(&Vec::from_iter(pattern.chars()), &Vec::from_iter(text.chars()));
        assert_eq!(selects(&format!("'{text}' LIKE '{pattern}'"), &Table::new()), expected, "seed {seed}");
    }
}

/// A condition on [`item`] and its rank: 0 for false, 1 for unknown, 2 for true. `AND` is then the minimum.
fn random_condition(rng: &mut Rng, depth: u32) -> (String, usize) {
    if depth == 0 {
        let rank = rng.usize(..3);
        return (["weight > 12", "absent = 1", "floor IN (9)"][rank].to_owned(), rank);
    }
    let (left, a) = random_condition(rng, depth - 1);
    let (right, b) = random_condition(rng, depth - 1);
    match rng.u8(..3) {
        0 => (format!("NOT {left}"), 2 - a),
        1 => (format!("({left} AND {right})"), a.min(b)),
        _ => (format!("({left} OR {right})"), a.max(b)),
    }
}

#[test]
fn random_conditions_follow_three_valued_logic() {
    for seed in 0..500 {
        let (text, rank) = random_condition(&mut Rng::with_seed(seed), seed as u32 % 5);
        assert_eq!(truth(&text, &item()), [Some(false), None, Some(true)][rank], "seed {seed}: {text}");
    }
}

#[test]
fn random_text_is_refused_with_a_reason_or_evaluated() {
    let words = "weight city a.b \"q\" 'é%' ' \" 1 2.5 . e ( ) , = <> < - + * / % NOT AND OR IN IS NULL TRUE LIKE \
                 ESCAPE BETWEEN CONTAINS SELECT $ @ \\ [ :";
    let pieces: Vec<_> = words.split_inclusive(' ').chain(words.split(' ')).collect();
    let mut accepted = 0;
    for seed in 0..5000 {
        let text = random_text(&mut Rng::with_seed(seed), &pieces, 7);
        match Filter::parse(&text) {
            Ok(filter) => accepted += usize::from(filter.matches(&|_| Some(true.into()))),
            Err(error) => assert!(!error.to_string().is_empty(), "seed {seed}: {text}"),
        }
    }
    assert!(accepted > 0, "the generator never made a true condition");
}
