//! Finds the records in a file that arrives in blocks. A record is a line, or a row of CSV.

use berth_model::batch::Format;
use bytes::{Buf, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

pub const BOM: &[u8] = b"\xef\xbb\xbf";

/// Where a record starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub offset: u64,
    pub line: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub at: Position,
    /// Without its line's end.
    pub text: Bytes,
    /// It was over the limit, and this is only its start.
    pub is_cut: bool,
}

/// Where in a row of CSV a byte falls.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cell {
    Start,
    Plain,
    Quoted,
    /// Just after a quote that ends the cell, unless another follows.
    Closing,
}

pub struct Splitter {
    format: Format,
    limit: usize,
    start: Position,
    /// Of the first byte in `block`.
    next: Position,
    block: Bytes,
    /// What earlier blocks held of the record.
    carried: BytesMut,
    cell: Cell,
    after_return: bool,
}

impl Splitter {
    pub fn new(format: Format, from: Position, limit: usize) -> Self {
        Self {
            format,
            limit,
            start: from,
            next: from,
            block: Bytes::new(),
            carried: BytesMut::new(),
            cell: Cell::Start,
            after_return: false,
        }
    }

    /// Only once [`Self::record`] has given `None`.
    pub fn feed(&mut self, block: Bytes) {
        self.block = block;
    }

    /// The next that ends in this block. Blank lines are passed over.
    pub fn record(&mut self) -> Option<Record> {
        while !self.block.is_empty() {
            let end = self.find_end();
            let piece = self.block.split_to(end.unwrap_or(self.block.len()));
            self.next.offset += piece.len() as u64;
            if end.is_none() {
                self.carry(&piece);
                break;
            }
            self.block.advance(1);
            self.next.offset += 1;
            if let Some(record) = self.close(piece) {
                return Some(record);
            }
        }
        None
    }

    /// The last, if no newline ends it.
    pub fn finish(&mut self) -> Option<Record> {
        self.close(Bytes::new())
    }

    /// The line of a row that the blocks so far leave inside quotes.
    pub fn open_quote(&self) -> Option<u64> {
        (self.cell == Cell::Quoted).then_some(self.start.line)
    }

    /// Passes every byte up to the record's end, and that too.
    fn find_end(&mut self) -> Option<usize> {
        let mut from = 0;
        loop {
            let rest = &self.block[from..];
            let found = memchr::memchr2(b'\n', b'\r', rest);
            let line = &rest[..found.unwrap_or(rest.len())];
            if self.format == Format::Csv {
                self.cell = line.iter().fold(self.cell, Cell::after);
            }
            self.after_return &= line.is_empty();
            let end = from + found?;
            let is_return = self.block[end] == b'\r';
            self.next.line += u64::from(is_return || !self.after_return);
            self.after_return = is_return;
            if self.cell != Cell::Quoted {
                self.cell = Cell::Start;
                return Some(end);
            }
            from = end + 1;
        }
    }

    /// One byte past the limit shows that it was passed.
    fn carry(&mut self, piece: &[u8]) {
        let room = self.limit + 1 - self.carried.len();
        self.carried.extend_from_slice(&piece[..piece.len().min(room)]);
    }

    fn close(&mut self, mut text: Bytes) -> Option<Record> {
        if !self.carried.is_empty() {
            self.carry(&text);
            text = std::mem::take(&mut self.carried).freeze();
        }
        let (at, is_cut) = (std::mem::replace(&mut self.start, self.next), text.len() > self.limit);
        text.truncate(self.limit);
        // Files that were joined keep theirs.
        text.advance(if text.starts_with(BOM) { BOM.len() } else { 0 });
        (is_cut || !text.trim_ascii_start().is_empty()).then_some(Record { at, text, is_cut })
    }
}

impl Cell {
    fn after(self, byte: &u8) -> Self {
        match (self, byte) {
            (Self::Quoted, b'"') => Self::Closing,
            (Self::Quoted, _) | (Self::Start | Self::Closing, b'"') => Self::Quoted,
            (_, b',') | (Self::Start, b' ') => Self::Start,
            _ => Self::Plain,
        }
    }
}
