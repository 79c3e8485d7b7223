//! A log file as lines that are found by their offsets, so that its size does not matter.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::store::if_present;

/// A block with no line break ends a line, so that any line's ends are found near it.
const BLOCK: u64 = 4096;
const CHUNK: u64 = 16 * BLOCK;

pub struct LogFile {
    file: File,
    pub size: u64,
}

/// The offsets at which lines start after the first byte of `bytes`, which begins at a block's start.
fn line_starts(bytes: &[u8], base: u64) -> impl Iterator<Item = u64> {
    (base..).step_by(BLOCK as usize).zip(bytes.chunks(BLOCK as usize)).flat_map(|(start, block)| {
        let is_unbroken = block.len() == BLOCK as usize && memchr::memchr(b'\n', block).is_none();
        memchr::memchr_iter(b'\n', block)
            .map(move |at| start + at as u64 + 1)
            .chain(is_unbroken.then_some(start + BLOCK))
    })
}

impl LogFile {
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        if_present(File::open(path))?.map(|file| Ok(Self { size: file.metadata()?.len(), file })).transpose()
    }

    /// Gives `visit` the offset of each line that starts in `from..until`, and its bytes, in order or backwards.
    pub fn visit(
        &self,
        (from, until): (u64, u64),
        backwards: bool,
        mut visit: impl FnMut(u64, &[u8]) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let until = until.min(self.size);
        let mut bytes = Vec::new();
        let mut chunks = from / CHUNK..until.div_ceil(CHUNK);
        while let Some(chunk) = if backwards { chunks.next_back() } else { chunks.next() } {
            // The block before tells whether a line starts with the chunk, and the two after hold its last line's end.
            let base = (chunk * CHUNK).saturating_sub(BLOCK);
            let end = ((chunk + 1) * CHUNK + 2 * BLOCK).min(self.size);
            bytes.resize((end - base) as usize, 0);
            self.file.read_exact_at(&mut bytes, base)?;
            let edges: Vec<u64> = [base].into_iter().chain(line_starts(&bytes, base)).chain([end]).collect();
            let wanted = from.max(chunk * CHUNK)..until.min((chunk + 1) * CHUNK);
            let mut lines = edges.windows(2).filter(|line| wanted.contains(&line[0]) && line[0] < line[1]);
            while let Some(line) = if backwards { lines.next_back() } else { lines.next() } {
                if visit(line[0], &bytes[(line[0] - base) as usize..(line[1] - base) as usize]).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_from_either_end_and_hold_every_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let mut content = Vec::new();
            for _ in 0..random.usize(..60) {
                let length = [0, 1, 80, 4095, 4096, 30_000][random.usize(..6)];
                content.extend(std::iter::repeat_n(b'x', length).chain((random.u8(..9) > 0).then_some(b'\n')));
            }
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(file.path(), &content).unwrap();
            let [forwards, mut backwards] = [false, true].map(|backwards| {
                let mut lines = Vec::new();
                let collect = |_, line: &[u8]| {
                    lines.push(line.to_vec());
                    ControlFlow::Continue(())
                };
                LogFile::open(file.path()).unwrap().unwrap().visit((0, u64::MAX), backwards, collect).unwrap();
                lines
            });
            backwards.reverse();
            assert!(forwards.concat() == content && forwards == backwards);
            assert!(forwards.iter().all(|line| line.len() <= 2 * BLOCK as usize));
            assert!(forwards.iter().all(|line| !line[..line.len() - 1].contains(&b'\n')));
        }
    }
}
