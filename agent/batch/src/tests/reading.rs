use berth_model::batch::Format;
use berth_model::limits::MAX_SHARDS;
use bytes::Bytes;
use proptest::prelude::*;

use super::seeded;
use crate::csv;
use crate::plan::Cutter;
use crate::records::{Position, Record, Splitter};

const START: Position = Position { offset: 0, line: 1 };

fn split(format: Format, text: &[u8], from: Position, block: usize, limit: usize) -> Vec<Record> {
    let (mut splitter, mut records) = (Splitter::new(format, from, limit), Vec::new());
    for block in text[from.offset as usize..].chunks(block) {
        splitter.feed(Bytes::copy_from_slice(block));
        records.extend(std::iter::from_fn(|| splitter.record()));
    }
    records.extend(splitter.finish());
    records
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_bytes_give_the_same_records_for_any_cut_and_any_blocks(
        pieces in prop::collection::vec(
            prop::sample::select(&["a", "bc", "\"", ",", " ", "\n", "\r", "\r\n", "\u{feff}"][..]),
            0..40,
        ),
        format in prop::sample::select(&[Format::Jsonl, Format::Csv][..]),
        (block, limit) in (1..9usize, 4..12usize),
    ) {
        let text = pieces.concat().into_bytes();
        let whole = split(format, &text, START, 1000, limit);
        for Record { at, text: record, .. } in &whole {
            let mut parts = split(format, &text[..at.offset as usize], START, block, limit);
            parts.extend(split(format, &text, *at, block, limit));
            prop_assert_eq!(&parts, &whole);
            prop_assert!(record.len() <= limit);
            let _ = csv::columns(record);
        }
    }

    #[test]
    fn lines_keep_their_numbers_however_they_end(
        lines in prop::collection::vec("[a\" ]{0,8}", 0..20),
        (end, block) in (prop::sample::select(&["\n", "\r\n", "\r"][..]), 1..9usize),
    ) {
        let found = split(Format::Jsonl, lines.join(end).as_bytes(), START, block, 6);
        let found: Vec<_> = found.iter().map(|it| (it.at.line, &it.text[..], it.is_cut)).collect();
        let kept = (1..).zip(&lines).filter(|(_, line)| !line.trim().is_empty() || line.len() > 6);
        let kept = kept.map(|(number, it)| (number, &it.as_bytes()[..it.len().min(6)], it.len() > 6));
        prop_assert_eq!(found, kept.collect::<Vec<_>>());
    }

    #[test]
    fn cells_read_back_as_the_csv_crate_wrote_them(
        rows in prop::collection::vec(prop::array::uniform3("[aé,\"\r\n]{0,5}"), 0..8),
        style in prop::sample::select(&[::csv::QuoteStyle::Always, ::csv::QuoteStyle::Necessary][..]),
        block in 1..9usize,
    ) {
        let mut writer = ::csv::WriterBuilder::new().quote_style(style).from_writer(Vec::new());
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
        let records = split(Format::Csv, &writer.into_inner().unwrap(), START, block, 1000);
        prop_assert_eq!(records.len(), rows.len());
        for (record, row) in records.iter().zip(&rows) {
            let cells = csv::cells(str::from_utf8(&record.text).unwrap()).unwrap();
            prop_assert_eq!(cells.into_iter().map(|cell| cell.text).collect::<Vec<_>>(), row);
        }
    }
}

#[test]
fn shards_are_even_and_bounded_in_number() {
    for (records, batch_size, replicas, shards) in [
        (0, 64, 1, 0),
        (65, 64, 4, 2),
        (10_000, 64, 4, 32),
        (100_000, 64, 2, 48),
        (300_001, 1, 1, 1000),
        (300_001, 1, 1000, MAX_SHARDS as usize),
    ] {
        let mut cutter = Cutter::new(batch_size);
        (0..records).for_each(|offset| cutter.pass(0, Position { offset, line: 0 }));
        let starts: Vec<_> = cutter.cuts(replicas).iter().map(|cut| cut.records_before).collect();
        assert_eq!((starts.len(), starts.first()), (shards, (records > 0).then_some(&0)));
        let sizes = || starts.windows(2).map(|pair| pair[1] - pair[0]);
        assert!(sizes().all(|size| size > 0 && size % u64::from(batch_size) == 0));
        assert!(sizes().max().unwrap_or(0) <= 2 * sizes().min().unwrap_or(0));
    }
}
