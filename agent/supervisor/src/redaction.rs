//! Keeps secrets out of a server's log, even when one arrives in pieces.

use std::io::{self, Read};

const MASK: &[u8] = b"[secret]";

/// Shorter lines of a secret, such as a lone brace, would mask too much else.
const SHORTEST_LINE: usize = 8;

pub struct Redacted<R> {
    source: R,
    /// Longest first, so that one which begins another does not leave its end showing.
    secrets: Vec<Vec<u8>>,
    /// Read, but possibly the start of a secret.
    held: Vec<u8>,
    ready: io::Cursor<Vec<u8>>,
}

impl<R: Read> Redacted<R> {
    pub fn new(source: R, mut secrets: Vec<Vec<u8>>) -> Self {
        // A shell's `echo $KEY` prints a key's lines with spaces between them.
        let lines = secrets
            .iter()
            .flat_map(|secret| secret.split(|byte| *byte == b'\n'))
            .map(<[u8]>::trim_ascii);
        let lines: Vec<_> =
            lines.filter(|line| line.len() >= SHORTEST_LINE).map(Vec::from).collect();
        secrets.extend(lines);
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { source, secrets, held: Vec::new(), ready: io::Cursor::default() }
    }

    fn release(&mut self, ended: bool) {
        let (mut shown, mut rest) = (Vec::new(), &self.held[..]);
        while let [first, after @ ..] = rest {
            let unfinished = |secret: &[u8]| !ended && secret.starts_with(rest);
            match self.secrets.iter().find(|secret| rest.starts_with(secret) || unfinished(secret))
            {
                Some(secret) if secret.len() > rest.len() => break,
                Some(secret) => {
                    shown.extend(MASK);
                    rest = &rest[secret.len()..];
                }
                None => {
                    shown.push(*first);
                    rest = after;
                }
            }
        }
        (self.held, self.ready) = (rest.to_vec(), io::Cursor::new(shown));
    }
}

impl<R: Read> Read for Redacted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.secrets.is_empty() {
            return self.source.read(buffer);
        }
        let mut ended = false;
        loop {
            let size = self.ready.read(buffer)?;
            if size > 0 || ended {
                return Ok(size);
            }
            let size = self.source.read(buffer)?;
            self.held.extend(&buffer[..size]);
            ended = size == 0;
            self.release(ended);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_line_of_a_secret_is_masked_by_itself() {
        let (secret, mut shown) = (b"{\n  first-line\r\nsecond-line\n}".to_vec(), String::new());
        Redacted::new(&b"{ first-line second-line }"[..], vec![secret])
            .read_to_string(&mut shown)
            .unwrap();
        assert_eq!(shown, "{ [secret] [secret] }");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn secrets_are_masked_wherever_the_output_is_cut(text in "[xyz ]{0,40}", cut in 0..40usize) {
            let (first, second) = text.as_bytes().split_at(cut.min(text.len()));
            let mut shown = String::new();
            Redacted::new(first.chain(second), vec![b"xy".into(), b"xyzz".into()]).read_to_string(&mut shown)?;
            prop_assert_eq!(shown, text.replace("xyzz", "[secret]").replace("xy", "[secret]"));
        }
    }
}
