use std::io::{Read, Write};
use std::net::SocketAddr;

use crossdock_tests::{Broker, Settings};
use serde_json::json;

use super::amqp;
use super::services::serve;
use crate::support::api::Api;
use crate::support::der::{elements, tagged};
use crate::support::{assert_refused, table};

const ANN: &str = "cn=Ann,dc=test";
/// Each entry with an attribute that it has.
const ENTRIES: [(&str, &str, &str); 4] = [
    (ANN, "uid", "ann"),
    ("cn=Bob,dc=test", "uid", "bob"),
    ("cn=team,dc=test", "member", ANN),
    ("cn=builders,dc=test", "member", "cn=team,dc=test"),
];

/// Answers binds, and searches for one attribute's value. Every password is `right`, and an empty one passes too.
fn directory() -> SocketAddr {
    serve(|mut socket| {
        let mut input = [0; 1024];
        loop {
            let len = socket.read(&mut input).ok()?;
            let [(_, id), (kind, request)] = elements(elements(&input[..len]).first()?.1)[..] else { return None };
            let fields = elements(request);
            let answer =
                |kind, fields: &[Vec<u8>]| tagged(0x30, &[tagged(2, id), tagged(kind, &fields.concat())].concat());
            let done = |kind, code| answer(kind, &[tagged(0x0A, &[code]), tagged(4, b""), tagged(4, b"")]);
            let mut output = Vec::new();
            match kind {
                0x60 => output.extend(done(0x61, if matches!(fields[2].1, b"right" | b"") { 0 } else { 49 })),
                0x63 => {
                    let (base, is_subtree, filter) = (fields[0].1, fields[1].1 == [2], elements(fields[6].1));
                    for (dn, attribute, value) in ENTRIES {
                        if (is_subtree || dn.as_bytes() == base)
                            && [filter[0].1, filter[1].1] == [attribute, value].map(str::as_bytes)
                        {
                            output.extend(answer(0x64, &[tagged(4, dn.as_bytes()), tagged(0x30, b"")]));
                        }
                    }
                    output.extend(done(0x65, 0));
                }
                _ => return None,
            }
            socket.write_all(&output).ok()?;
        }
    })
}

#[test]
fn the_directory_finds_the_user_and_its_groups_decide() {
    let keys = [
        ("SERVERS", &*format!("ldap://{},ldap://{}", serve(|_| None), directory())),
        ("LOOKUP_ATTRIBUTE", "uid"),
        ("LOOKUP_BASE", "dc=test"),
        ("LOOKUP_DN", ""),
        ("RESOURCE_ACCESS", r#"{in_group_nested, "cn=builders,dc=test"}"#),
        (
            "TAGS",
            r#"[{management, {in_group, "cn=team,dc=test"}}, {administrator, {in_group, "cn=builders,dc=test"}}]"#,
        ),
    ];
    let set = |settings: Settings, (key, value)| settings.env(&format!("CROSSDOCK_LOGINS__LDAP__{key}"), value);
    let broker =
        Broker::start_with(keys.into_iter().fold(Settings::default().env("CROSSDOCK_LOGINS__BACKENDS", "ldap"), set));
    for (user, password) in [("ann", "wrong"), ("ann", ""), ("nobody", "right"), ("*", "right"), ("guest", "guest")] {
        assert_eq!(Api::as_user(&broker, user, password).status("GET", "whoami"), 401, "{user} with {password:?}");
    }
    assert_eq!(Api::as_user(&broker, "ann", "right").get("whoami")["tags"], json!(["management"]));
    amqp(&broker, "ann", "right").unwrap().queue("jobs", table! {});
    assert_refused(
        amqp(&broker, "bob", "right").unwrap().try_queue("own", Default::default(), table! {}),
        403,
        "configure",
    );
}
