//! A job's input files, and where they are cut into shards.

use berth_artifacts::Object;
use berth_model::limits::MAX_SHARDS;
use serde::{Deserialize, Serialize};

use crate::records::Position;

/// Enough that replicas finish close together.
const SHARDS_PER_REPLICA: u64 = 8;
/// Enough that a shard outweighs its entry in the log and its file.
const BATCHES_PER_SHARD: u64 = 32;
/// Unless there are replicas for more.
const USUAL_MOST_SHARDS: u64 = 1000;
const MARKS_KEPT: usize = 16 * MAX_SHARDS as usize;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub files: Vec<File>,
    /// Header rows. Files with the same one share it.
    pub headers: Vec<Vec<String>>,
    /// Where each shard starts.
    pub cuts: Vec<Cut>,
    pub records: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    /// Which of the order's inputs it is in.
    pub input: usize,
    pub object: Object,
    pub header: Option<usize>,
    /// Of its first record.
    pub start: Position,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cut {
    pub file: usize,
    pub at: Position,
    pub records_before: u64,
}

/// A shard's part of one file.
pub struct Stretch<'a> {
    pub file: &'a File,
    pub from: Position,
    pub end: u64,
}

impl Plan {
    pub fn stretches(&self, shard: usize) -> impl Iterator<Item = Stretch<'_>> {
        let (first, next) = (self.cuts[shard], self.cuts.get(shard + 1));
        let last = next.map_or(self.files.len() - 1, |next| next.file);
        (first.file..=last).map(move |index| {
            let file = &self.files[index];
            let next = next.filter(|next| next.file == index);
            Stretch {
                file,
                from: if index == first.file { first.at } else { file.start },
                end: next.map_or(file.object.size, |next| next.at.offset),
            }
        })
    }

    pub fn records_in(&self, shard: usize) -> u64 {
        let end = self.cuts.get(shard + 1).map_or(self.records, |next| next.records_before);
        end - self.cuts[shard].records_before
    }
}

/// Chooses cuts in one pass and in bounded memory, before the number of records is known.
pub struct Cutter {
    batch_size: u64,
    /// Records from one mark to the next.
    stride: u64,
    marks: Vec<Cut>,
    pub records: u64,
}

impl Cutter {
    pub fn new(batch_size: u32) -> Self {
        let batch_size = batch_size.into();
        Self { batch_size, stride: batch_size, marks: Vec::new(), records: 0 }
    }

    pub fn pass(&mut self, file: usize, at: Position) {
        if self.marks.len() == MARKS_KEPT {
            self.stride *= 2;
            self.marks.retain(|mark| mark.records_before.is_multiple_of(self.stride));
        }
        if self.records.is_multiple_of(self.stride) {
            self.marks.push(Cut { file, at, records_before: self.records });
        }
        self.records += 1;
    }

    /// Each shard but the last is made of whole batches.
    pub fn cuts(&self, replicas: u32) -> Vec<Cut> {
        let batches = self.records.div_ceil(self.batch_size);
        let wanted = (batches / BATCHES_PER_SHARD).min(USUAL_MOST_SHARDS);
        let wanted = wanted.max(u64::from(replicas) * SHARDS_PER_REPLICA).min(MAX_SHARDS.into());
        let shards = self.marks.len().min(wanted as usize);
        (0..shards).map(|shard| self.marks[shard * self.marks.len() / shards]).collect()
    }
}
