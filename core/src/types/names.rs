//! Well-known names, and the limits on names.

pub(crate) const GUEST: &str = "guest";

pub(crate) const DEAD_LETTERS_OF: &str = "%DLQ%";

/// The name of a consumer group's dead-letter topic.
pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTERS_OF}{group}")
}

/// The name of the topic for half messages whose transactions no check has decided.
pub fn undecided_topic(topic: &str) -> String {
    let name = format!("%UNDECIDED%{topic}");
    name[..name.floor_char_boundary(MAX_NAME_LEN)].to_owned()
}

pub(crate) const MAX_NAME_LEN: usize = 255;
