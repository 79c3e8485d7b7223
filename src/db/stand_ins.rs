//! What a row holds in place of a value that cannot travel. It equals no real value, and is never written.

use super::Kind;

/// As for text that production's character set cannot hold.
pub const UNCONVERTIBLE: &[u8] = b"\xff\x00stowdeck: not convertible\x00\xff";
/// For a document that the server would not send.
pub const UNPRINTABLE: &[u8] = b"\xff\x00stowdeck: not printable\x00\xff";

/// Why `cell`, of a column with this name and kind, cannot be written anywhere.
pub fn stand_in_cause(cell: Option<&[u8]>, name: &str, kind: Kind) -> Option<String> {
    Some(match (cell?, kind) {
        (UNPRINTABLE, _) => {
            format!("the JSON in '{name}' is longer than max_allowed_packet on the server that has it; raise that")
        }
        (UNCONVERTIBLE, Kind::Choice) => {
            format!("'{name}' has a value that is none of its labels; give it one, where {name} + 0 = 0")
        }
        (UNCONVERTIBLE, _) => format!("the character set of '{name}' cannot store the value"),
        _ => return None,
    })
}
