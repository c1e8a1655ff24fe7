//! `rabbitmq.conf`, `mosquitto.conf`, and the listeners' own rules that they need.

use std::fs;
use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use crossdock_tests::{Broker, CommandLine, Settings, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::configuration::assert_refused;
use crate::logins::amqp;
use crate::mqtt::device::*;
use crate::support::api::Api;
use crate::support::pki::{Authority, TlsClient};
use crate::support::stomp::{Stomp, dial, frame};

struct Folder(TempDir);

impl Folder {
    /// In a text, `<etc>` stands for the folder.
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        fs::create_dir(folder.path("conf.d")).unwrap();
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text.replace("<etc>/", &self.path(""))).unwrap();
    }

    fn settings(&self, product: &str) -> Settings {
        Settings::default().flag(&format!("--{product}-config"), self.path(&format!("{product}.conf")))
    }

    /// The settings that the file gives, without their sources.
    fn translated(&self, product: &str) -> Value {
        let arguments = ["config", "--json", &format!("--{product}-config"), &self.path(&format!("{product}.conf"))];
        let all: Value = serde_json::from_str(&CommandLine::new(&arguments).succeed()).unwrap();
        let own = all.as_object().unwrap().iter().filter(|(_, it)| it["source"] != "default");
        own.map(|(key, it)| (key, it["value"].clone())).collect()
    }
}

/// Mosquitto takes port 0 for a Unix socket, so the port is changed afterwards.
fn mosquitto(folder: &Folder) -> Broker {
    let settings = folder.settings("mosquitto").flag("--mqtt", "off");
    Broker::start_with(settings.env("CROSSDOCK_LISTENERS__MOSQUITTO_1__LISTEN", "127.0.0.1:0"))
}

fn password_line(user: &str, password: &str) -> String {
    let mut hash = [0; 64];
    ring::pbkdf2::derive(
        ring::pbkdf2::PBKDF2_HMAC_SHA512,
        101.try_into().unwrap(),
        b"twelve bytes",
        password.as_bytes(),
        &mut hash,
    );
    format!("{user}:$7$101${}${}\r\n", BASE64.encode("twelve bytes"), BASE64.encode(hash))
}

fn as_user(user: &str, password: &'static str) -> Connect {
    Connect { username: Some(user.into()), password: Some(password.into()), ..clean(user) }
}

#[test]
fn rabbitmq_conf_is_translated_and_later_files_win() {
    let main = "\u{feff}# The shop\r\nheartbeat = 9\r\nlisteners.tcp.a = ::1:5673\r\nloopback_users = none\r\n\
                consumer_timeout = 2000 # ms\r\nlog.console = true\r\nmqtt.listeners.tcp.1 = 1884\r\nmqtt.allow_anonymous = false";
    let folder = Folder::with(&[("rabbitmq.conf", main), ("conf.d/1.conf", "heartbeat = 17"), ("conf.d/2.bak", "x")]);
    let settings = folder.translated("rabbitmq");
    let expected = json!({
        "amqp.heartbeat": "17s", "amqp.listen": ["[::1]:5673"], "http.listen": ["0.0.0.0:15672"], "stomp.listen": "off",
        "limits.consumer_timeout": "2000ms", "logins.local_users": [], "listeners.mqtt.allow_anonymous": false,
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&settings[key], value, "{key}"));
}

#[test]
fn the_variables_of_rabbitmqs_image_name_the_first_user() {
    let folder = Folder::with(&[(
        "rabbitmq.conf",
        "default_user = old\ndefault_pass = 'p#ss'\nvm_memory_high_watermark.relative = 0.6",
    )]);
    let broker = Broker::start_with(folder.settings("rabbitmq").env("RABBITMQ_DEFAULT_USER", "app"));
    broker.await_log(&["Server startup complete"]);
    broker.await_log(&["ignoring", "vm_memory_high_watermark.relative"]);
    assert_eq!(
        [("app", "p%23ss"), ("guest", "guest")].map(|(user, password)| amqp(&broker, user, password).is_ok()),
        [true, false]
    );
}

#[test]
fn a_key_that_is_mistyped_or_would_widen_access_stops_the_start() {
    let cases = [
        ("rabbitmq", "ssl_options.verfy = verify_peer", "ssl_options.verfy"),
        ("rabbitmq", "ssl_options.verify = verify-peer", "ssl_options.verify"),
        ("rabbitmq", "ssl_options.crl_check = peer", "crl_check"),
        ("rabbitmq", "loopback_users.guest = flase", "loopback_users.guest"),
        ("rabbitmq", "auth_backends.1 = kerberos", "auth_backends.1"),
        ("rabbitmq", "default_permissions.read = ^a", "default_permissions.read"),
        ("rabbitmq", "cluster_formation.peer_discovery_backend = k8s", "cluster.peers"),
        (
            "rabbitmq",
            "cluster_formation.classic_config.nodes.a = a\ncluster_formation.classic_config.nodes.b = b",
            "nodes.b",
        ),
        ("mosquitto", "pasword_file passwords", "pasword_file"),
        ("mosquitto", "listener 1883\nmount_point a/", "mount_point"),
        ("mosquitto", "listener 1883\nrequire_certificate true", "require_certificate"),
        ("mosquitto", "acl_file <etc>/mislaid", "mislaid"),
    ];
    for (product, text, named) in cases {
        assert_refused(Folder::with(&[(&format!("{product}.conf"), text)]).settings(product), &[named]);
    }
}

#[test]
fn mosquittos_acl_drops_messages_and_filters_deliveries_until_it_is_reloaded() {
    let passwords = ["hub", "panel", "guest"].map(|user| password_line(user, "secret")).concat();
    let folder = Folder::with(&[
        ("mosquitto.conf", "listener 1883\npassword_file <etc>/passwords\nacl_file <etc>/acl"),
        ("passwords", &passwords),
        ("acl", "user hub\ntopic #\nuser panel\ntopic read house/#\ntopic deny house/safe\npattern readwrite end"),
    ]);
    let mut broker = mosquitto(&folder);
    for refused in [clean("a"), as_user("hub", "wrong"), as_user("guest", "guest")] {
        assert_ne!(Device::try_connect(&broker, refused).connack.reason_code as u8, 0);
    }
    let mut hub = Device::connect(&broker, as_user("hub", "secret"));
    hub.retain("garden", "retained");
    let mut panel = Device::listening(&broker, as_user("panel", "secret"), "#", QoS::AtMostOnce);
    panel.send(Packet::Publish(Box::new(message("house/door", "forbidden", QoS::AtMostOnce))));
    panel.ping();
    for topic in ["house/safe", "garden", "house/door"] {
        hub.publish(topic, topic, QoS::AtLeastOnce);
    }
    assert_eq!(text(&panel.take()), "house/door");

    let leaving = Device::connect(&broker, as_user("guest", "secret"));
    folder.write("passwords", &["hub", "panel"].map(|user| password_line(user, "secret")).concat());
    folder.write("acl", "user hub\ntopic #\nuser panel\ntopic read garden");
    broker.hang_up();
    broker.await_log(&["reloaded the password"]);
    leaving.dismissal();
    for topic in ["house/door", "garden"] {
        hub.publish(topic, topic, QoS::AtLeastOnce);
    }
    assert_eq!(text(&panel.take()), "garden");
}

#[test]
fn an_acl_sees_the_client_id_that_replaces_the_claimed_one() {
    let conf = "listener 1883\nallow_anonymous true\nuse_username_as_clientid true\nacl_file <etc>/acl";
    let folder = Folder::with(&[("mosquitto.conf", conf), ("acl", "pattern write dev/%c")]);
    let broker = mosquitto(&folder);
    let mut ann = Device::connect(&broker, Connect { client_id: "bob".into(), ..as_user("ann", "any") });
    assert_eq!(["dev/bob", "dev/ann"].map(|topic| ann.offer(message(topic, "x", QoS::AtLeastOnce))), [0x87, 0x10]);
}

#[test]
fn an_unfinished_delivery_is_not_repeated_to_another_user_with_the_same_client_id() {
    let conf = "listener 1883\nallow_anonymous true\nacl_file <etc>/acl";
    let folder = Folder::with(&[("mosquitto.conf", conf), ("acl", "user ann\ntopic #\nuser bob\ntopic open")]);
    let broker = mosquitto(&folder);
    let session_of = |user: &str| Connect { username: Some(user.into()), ..kept("shared") };
    let mut ann = Device::listening(&broker, session_of("ann"), "#", QoS::ExactlyOnce);
    let mut sender = Device::connect(&broker, as_user("ann", "any"));
    sender.publish("private", "private", QoS::ExactlyOnce);
    assert_eq!(text(&ann.receive()), "private");
    ann.disconnect();
    let mut bob = Device::connect(&broker, session_of("bob"));
    sender.publish("open", "open", QoS::AtLeastOnce);
    assert_eq!(text(&bob.receive()), "open");
}

#[test]
fn a_device_without_an_account_reaches_only_topics_whatever_it_calls_itself() {
    let folder = Folder::with(&[("mosquitto.conf", "listener 1883\nallow_anonymous true")]);
    let broker = mosquitto(&folder);
    let client = amqp(&broker, "guest", "guest").unwrap();
    client.bound_queue("all", "amq.topic", "#");
    let mut device = Device::connect(&broker, as_user("guest", "guest"));
    device.publish("door", "topic", QoS::AtLeastOnce);
    assert_eq!(device.offer(message("$reply-queue/all", "direct", QoS::AtLeastOnce)), 0x87);
    assert_eq!(client.drain("all"), ["topic"]);
}

/// The CONNACK's code, or `None` if the handshake has failed.
fn connect_by_tls(broker: &Broker, client: &TlsClient) -> Option<u8> {
    let (mut stream, mut connack) = (client.dial(broker, "mqtt+tls"), [0; 4]);
    stream.write_all(b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01c").and_then(|()| stream.read_exact(&mut connack)).ok()?;
    Some(connack[3])
}

#[test]
fn a_certificate_of_either_version_is_a_login_that_needs_no_account() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    authority.revoke(3);
    let files = [("cafile", "ca"), ("certfile", "certificate"), ("keyfile", "key"), ("crlfile", "revoked")];
    let files =
        files.map(|(key, name)| format!("{key} {}\n", authority.path(&format!("{name}.pem")).display())).concat();
    let conf = format!("listener 8883\n{files}require_certificate true\nuse_identity_as_username true");
    let folder = Folder::with(&[("mosquitto.conf", &conf)]);
    let broker = mosquitto(&folder);
    let (meter, revoked) = (authority.issue("meter", "meter", 2), authority.issue("stolen", "stolen", 3));
    let clients = [
        authority.client(Some(&meter)),
        authority.version_1_client(&meter, &authority),
        authority.version_1_client(&meter, &stranger),
        authority.version_1_client(&revoked, &authority),
        authority.client(None),
    ];
    assert_eq!(clients.each_ref().map(|client| connect_by_tls(&broker, client)), [Some(0), Some(0), None, None, None]);
}

#[test]
fn a_proxy_header_is_required_and_gives_the_clients_address() {
    let toml = "[listeners.balanced]\nprotocol = 'stomp'\nlisten = '127.0.0.1:0'\nproxy_protocol = true\nanonymous_user = 'app'";
    let folder = Folder::with(&[("own.toml", toml)]);
    let broker =
        Broker::start_with(Settings::default().flag("--config", folder.path("own.toml")).flag("--stomp", "off"));
    let api = Api::of(&broker);
    api.add_user("app", "");
    api.permit("app", [".*"; 3]);
    let connect = |header: &[u8], login: &str| {
        let mut stomp = Stomp::over(dial(&broker, "stomp"));
        stomp.write([header, &frame(&format!("CONNECT\naccept-version:1.2{login}"), "")].concat());
        (stomp.read().map(|frame| frame.command), stomp)
    };
    let text = b"PROXY TCP4 198.51.100.1 198.51.100.9 40001 61613\r\n";
    let binary = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc6\x33\x64\x02\xc6\x33\x64\x09\x9c\x42\xf0\xad";
    let open = [connect(text, ""), connect(binary, "")];
    assert!(open.iter().all(|(command, _)| command.as_deref() == Some("CONNECTED")));
    eventually("both addresses", || {
        (api.column("connections", "peer_host") == json!(["198.51.100.1", "198.51.100.2"])).then_some(())
    });
    assert_eq!(connect(text, "\nlogin:guest\npasscode:guest").0.as_deref(), Some("ERROR"));
    let mut direct = dial(&broker, "stomp");
    direct.write_all(&frame("CONNECT", "")).unwrap();
    broker.await_log(&["needs a PROXY header"]);
    assert_eq!(direct.read(&mut [0]).unwrap_or(0), 0);
}
