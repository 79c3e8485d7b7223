//! Keeps a step's secrets out of its output. A shell quotes its whole command line in some errors, and under `set -x`.

use memchr::memmem;

use crate::model::Secret;

/// A shorter one would match all over ordinary text.
const SHORTEST_BYTES: usize = 4;
const MASK: &[u8] = b"***";

pub struct Mask {
    /// The longest first, since one may hold another.
    secrets: Vec<Vec<u8>>,
    /// The end of the output so far, while it may be the start of a secret.
    held: Vec<u8>,
}

impl Mask {
    pub fn new(secrets: &[Secret]) -> Self {
        // A secret is kept as it was typed, with the quotes that the shell takes off.
        let unquoted = secrets.iter().map(|secret| secret.0.trim_matches(['\'', '"']).as_bytes().to_vec());
        let mut secrets: Vec<Vec<u8>> = unquoted.filter(|secret| secret.len() >= SHORTEST_BYTES).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets, held: Vec::new() }
    }

    /// What can be shown, now that `chunk` has arrived.
    pub fn pass(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut text = [&self.held, chunk].concat();
        for secret in &self.secrets {
            let (mut masked, mut from) = (Vec::new(), 0);
            for found in memmem::find_iter(&text, secret) {
                masked.extend([&text[from..found], MASK].concat());
                from = found + secret.len();
            }
            text.splice(..from, masked);
        }
        let begun = |secret: &Vec<u8>| (1..secret.len()).rfind(|length| text.ends_with(&secret[..*length]));
        let held = self.secrets.iter().filter_map(begun).max().unwrap_or(0);
        self.held = text.split_off(text.len() - held);
        text
    }

    pub fn finish(self) -> Vec<u8> {
        self.held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_the_output_is_cut() {
        let output = b"+ mysql -phunter2 hunter2; ab hunt";
        for size in 1..=output.len() {
            let mut mask = Mask::new(&[Secret("'hunter2'".into()), Secret("ab".into())]);
            let mut shown: Vec<u8> = output.chunks(size).flat_map(|chunk| mask.pass(chunk)).collect();
            shown.extend(mask.finish());
            assert_eq!(String::from_utf8(shown).unwrap(), "+ mysql -p*** ***; ab hunt");
        }
    }
}
