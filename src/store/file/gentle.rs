//! Writes a large file without a burst, which on a virtual machine can stall every thread for longer than Envoy waits.

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

/// With `REST`, about 70 MB a second.
const PIECE_BYTES: usize = 2 << 20;
const REST: Duration = Duration::from_millis(25);

/// Puts each piece on the disk and then rests, for as long as `has_time` holds.
pub struct Gentle<'a, HasTime> {
    file: &'a File,
    has_time: HasTime,
    unsynced: usize,
}

impl<'a, HasTime: Fn() -> bool> Gentle<'a, HasTime> {
    pub fn new(file: &'a File, has_time: HasTime) -> Self {
        Self { file, has_time, unsynced: 0 }
    }
}

impl<HasTime: Fn() -> bool> Write for Gentle<'_, HasTime> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= PIECE_BYTES && (self.has_time)() {
            self.file.sync_data()?;
            self.unsynced = 0;
            std::thread::sleep(REST);
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn every_byte_arrives_and_each_whole_piece_is_a_chance_to_rest() {
        let (file, chances) = (tempfile::NamedTempFile::new().unwrap(), Cell::new(0));
        let bytes: Vec<_> = (0..2 * PIECE_BYTES + 1).map(|place| (place % 251) as u8).collect();
        let mut gentle = Gentle::new(file.as_file(), || chances.replace(chances.get() + 1) < 1);
        bytes.chunks(1 << 16).for_each(|part| gentle.write_all(part).unwrap());
        assert!(std::fs::read(file.path()).unwrap() == bytes);
        assert_eq!(chances.get(), 2);
    }
}
