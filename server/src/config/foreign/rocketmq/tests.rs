use super::*;

fn translated(text: &str) -> Result<Translation> {
    let mut out = Translation::default();
    translate_text(text, Path::new("broker.conf"), "conf".into(), &mut out).map(|()| out)
}

fn setting(out: &Translation, key: &str) -> String {
    out.settings.get(key).map_or("unset".into(), |(value, _)| value.to_string())
}

#[test]
fn file_is_read_as_java_reads_it() {
    let text = "! C:\\users\\\nbrokerName=old\n  brokerName : shop\\u002Da  \nlistenPort 10921\nautoCreateTopicEnable=FALSE\n\
                deleteWhen=04\nmessageDelayLevel=1s \\\n    2m\\";
    let out = translated(text).unwrap();
    let keys = ["rocketmq.broker_name", "rocketmq.advertise", "topics.auto_create", "topics.delay_levels"];
    assert_eq!(keys.map(|key| setting(&out, key)), ["shop-a", ":10921", "false", "1s 2m"]);
    assert_eq!(out.settings["rocketmq.broker_name"].1, "broker.conf:3");
    assert_eq!((out.ignored, out.warnings), (vec!["deleteWhen".to_owned()], vec![]));
}

#[test]
fn value_that_rocketmq_passes_over_is_passed_over_with_a_warning() {
    let out = translated("fileReservedTime=48 # hours\nautoCreateTopicEnable=true # handy\nbrokername=a").unwrap();
    assert_eq!(["topics.retention", "topics.auto_create"].map(|key| setting(&out, key)), ["unset", "false"]);
    assert_eq!(out.warnings.len(), 3);
}

#[test]
fn doubt_about_access_or_durability_stops_the_start_and_names_the_key() {
    let lines = [
        "aclEnable=yes",
        "aclEnable=",
        "aclenable=true",
        "aclEnable＝true",
        "aclEnable=true # on",
        "authenticationEnabled=True",
        "brokerPermission=4",
        "flushDiskType=SYNC",
        "brokerRole=SLAVE",
        "bindAddress=127.0.0.1 # here",
        "messageDelayLevel=1s,5s",
    ];
    for line in lines {
        let problem = translated(line).err().expect(line).to_string();
        assert!(problem.contains(line), "{problem}");
    }
    for (line, needs_cluster) in [("brokerRole=SYNC_MASTER", true), ("brokerRole=ASYNC_MASTER # or SLAVE", false)] {
        assert_eq!(translated(line).unwrap().needs_cluster.is_some(), needs_cluster);
    }
}
