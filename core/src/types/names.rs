pub(crate) const GUEST: &str = "guest";

pub(crate) const DEAD_LETTERS_OF: &str = "%DLQ%";

/// The topic to which a group's messages go when it gives up on them.
pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTERS_OF}{group}")
}

/// The topic that keeps a topic's half messages when no check has decided them.
pub fn undecided_topic(topic: &str) -> String {
    let name = format!("%UNDECIDED%{topic}");
    name[..name.floor_char_boundary(MAX_NAME_LEN)].to_owned()
}

pub(crate) const MAX_NAME_LEN: usize = 255;
