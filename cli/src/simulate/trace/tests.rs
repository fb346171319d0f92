use clap::Parser;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// 2024-05-01T09:00:00Z.
const MAY: u64 = 1_714_554_000;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    hints: Hints,
}

fn try_read(text: impl AsRef<[u8]>, flags: &[&str]) -> Result<Arrivals, (usize, String)> {
    let Flags { hints } = Flags::parse_from(["berth"].iter().chain(flags));
    parse(text.as_ref(), &hints, TimeZone::UTC).map(|trace| trace.arrivals)
}

#[track_caller]
fn sums(text: &str, flags: &[&str], width: usize) -> Vec<u32> {
    let arrivals = try_read(text, flags).unwrap_or_else(|error| panic!("{text:?}: {error:?}"));
    arrivals.counts().chunks(width).map(|bucket| bucket.iter().sum()).collect()
}

#[test]
fn an_export_reads_like_a_clean_trace() {
    for text in [
        "seconds,requests\n0,60\n60,1200\n120,0\n",
        "\u{feff}Seconds;Requests\r\n0;60\r\n\r\n;\r\n60;1 200\r\n120;0\r\nTotal;1260\r\n",
        "Requests, by time\nExported,2024-05-02\n\nTIME\tCount\r0\t60\r60\t1200\r120\t0",
        "sep=;\nZeit;Anfragen\n0;60,0\n60;1.200,0\n120;0,0\n;1260\n",
        "\"seconds\", \"requests\",\n\"0\", \"60\",\n60,\"1,200\",\n120,0,\n(3 rows)\n",
        "120,0\n60,1.2e3\n0,60\n",
        "host,requests,error_count,minute\na,60,1,0\nb,1200,2,1\nc,0,3,2\n",
        "time_ms,req/s\n0,1\n60040,20\ntime_ms,req/s\n119990,0\n",
        "Time,requests\n0,59.6\n60,1200.3\n120,0.1\n",
    ] {
        assert_eq!(sums(text, &[], 60), [60, 1200, 0], "{text:?}");
    }
}

#[test]
fn counters_rates_and_columns_that_only_look_like_counts_are_refused() {
    let rising = |header: &str| {
        let rows = (0..40).map(|row| format!("{},{}\n", 60 * row, row % 25 * 100));
        format!("time,{header}\n{}", rows.collect::<String>())
    };
    for (text, cause) in [
        (&*rising("http_requests_total"), "running total"),
        (&rising("Value"), "running total"),
        ("Time,sum(increase(x[5m]))\n0,5\n60,4\n", "are increases"),
        ("Time,Value\n0,5.25\n60,4\n", "may be rates"),
        ("Time,Total,Failed requests\n0,50,1\n60,40,0\n", "--count-column"),
        ("Minuten,requests\n0,5\n1,4\n", "may not count seconds"),
        ("hour,requests\n2024050100,5\n2024050101,4\n", "neither a time from 0"),
        (
            "time,requests,of\n0,5,Sum\n60,4,Sum\nx,1,Sum\nx,2,Sum\nx,3,Sum\nx,4,Sum\n",
            "is not a time",
        ),
    ] {
        let (_, message) = try_read(text, &[]).expect_err(text);
        assert!(message.contains(cause), "{text:?}: {message}");
    }
    assert_eq!(sums(&rising("requests"), &[], 60)[..3], [0, 100, 200]);
    assert_eq!(sums("Time,Value\n0,5.5\n60,4\n", &["--rate-per=1s"], 60), [330, 240]);
    assert_eq!(sums("Time,req_s\n0,5\n60,4\n", &[], 60), [300, 240]);
}

#[test]
fn every_way_to_write_a_time_gives_the_same_instant() {
    let none = &[][..];
    for (header, first, second, flags) in [
        ("time", "1714554000", "1714554060", none),
        ("time", "1714554000000", "1714554060000", none),
        ("time", "1714554000000000000", "1714554060000000000", none),
        ("time", "2024-05-01T09:00:00Z", "2024-05-01T18:01:00.000+09:00", none),
        ("time", "2024-05-01 09:00:00 UTC", "2024-05-01 05:01:00 -0400", none),
        ("time", "1 May 2024 09:00", "2024/5/1 9:01", none),
        ("time", "01.05.2024 11:00", "01.05.2024 11:01:00", &["--time-zone=Europe/Berlin"]),
        ("time", "5/1/2024 9:00", "5/1/2024 9:01", &["--time-format=%m/%d/%Y %H:%M"]),
        ("Date,Time", "2024-05-01,09:00", "2024-05-01,09:01", none),
    ] {
        let arrivals = try_read(format!("{header},count\n{first},1\n{second},2"), flags).unwrap();
        assert_eq!((arrivals.start().0, arrivals.counts().len()), (MAY * 1000, 120), "{first}");
    }
}

#[test]
fn a_log_has_one_row_for_each_request() {
    assert_eq!(sums("timestamp\n0.5\n3.25\n0.75\n", &[], 1), [2, 0, 0, 1]);
    let log = "TIMESTAMP,ContextTokens,GeneratedTokens\n1714554000,9,9\n1714554002,8,8\n";
    assert_eq!(sums(log, &["--row-per-request"], 1), [1, 0, 1]);
}

#[test]
fn flags_settle_what_a_trace_leaves_open() {
    let gappy = "time,count\n0,10\n10,10\n30,NaN\n40,10\n";
    assert_eq!(sums(gappy, &["--missing=zero"], 10), [10, 10, 0, 0, 10]);
    assert_eq!(try_read(gappy, &["--missing=unknown"]).unwrap().unknown_seconds(), 20);
    assert_eq!(sums("t;count\n0;1.200\n1;7\n", &["--decimal=comma"], 1), [1200, 7]);
    assert_eq!(sums("t,rate(x[5m])\n0,2\n10,3\n", &["--rate-per=1s"], 10), [20, 30]);
    assert_eq!(sums("a,b,c\n7,8,0\n9,1,1\n", &["--time-column=3", "--count-column=B"], 1), [8, 1]);
}

#[test]
fn what_is_wrong_or_could_mean_two_things_is_refused_with_its_line() {
    for (text, line, cause) in [
        ("", 1, "found no rows"),
        ("seconds,requests\n", 1, "found no rows"),
        ("s\0e\0c\0", 1, "save the file as CSV in UTF-8"),
        ("t,count\n0,1\n", 2, "one row"),
        ("t,count\r\n0,1\r\n\r\n1,many\r\n", 4, "\"many\" is not a count"),
        ("t,count\n0,1\n1,-2\n", 3, "0 or more"),
        ("t,count\nx,5\n1,1\n2,1\n", 2, "\"x\" is not a time"),
        ("t,count\n0,1\nTotal,1\n1,1\n", 3, "\"Total\" is not a time"),
        ("t,count\n0,1\n1,1\n,7\n", 4, "is not a time"),
        ("t,count\n0,1\n1,1,200\n", 3, "has 3 cells"),
        ("t,count,note\n0,1,\"a\n1,1,b\n", 2, "close it"),
        ("t;count\n0;7\n1;1.200\n", 3, "--decimal"),
        ("t;count\n0;0,5\n1;0.5\n", 3, "same decimal mark"),
        ("t,count\n01/02/2024 09:00,1\n", 2, "--time-format"),
        ("t,count\n0,1\n1714554000,1\n", 3, "another kind of time"),
        ("t,count\n0,1\n60,1\n60,2\n", 4, "same time"),
        ("t,count\n0,1\n60,1\n120,1\n205,1\n", 5, "evenly spaced"),
        ("t,count\n45413.375,1\n45413.376,1\n", 3, "day numbers"),
        ("seconds\n0\n60\n120\n", 2, "no counts"),
        ("t,count\n0,1\n60,1\n240,1\n", 4, "the 2m before this one: give --missing"),
        ("t,count\n0,1\n60,\n", 3, "has no count"),
        ("t,a,b\n0,1,1\n1,1,1\n", 1, "--count-column"),
        ("t,hits,calls\n0,1,1\n1,1,1\n", 1, "either \"hits\" or \"calls\""),
        ("requests\n5\n7\n", 1, "--time-column"),
        ("t,request_rate\n0,1\n60,1\n", 1, "--rate-per"),
        ("t,requests_total\n0,5\n60,9\n", 1, "running total"),
        ("t,count\n0,1\n86400,1\n", 3, "by 1h or less"),
        ("t,count\n0,1\n1,1\n9000000,1\n", 4, "can span 62"),
        ("t,count\n0,1\n1,1e300\n", 3, "1000000 requests a second"),
    ] {
        let (found, message) = try_read(text, &[]).map(|_| text).unwrap_err();
        assert!(found == line && message.contains(cause), "{text:?}: {found}: {message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_mix_of_habits_gives_the_same_counts(
        counts in prop::collection::vec(0..900_000u32, 2..12),
        width in prop::sample::select(&[1u64, 15, 60][..]),
        delimiter in prop::sample::select(&[",", ";", "\t"][..]),
        line_end in prop::sample::select(&["\n", "\r\n", "\n\n"][..]),
        (thousands, fraction) in prop::sample::select(
            &[("", ""), (" ", ""), (",", ".00"), (".", ",0"), ("'", ".0")][..],
        ),
        time_style in 0..4usize,
        [titled, headed, totalled, reversed] in any::<[bool; 4]>(),
    ) {
        let row = |(index, count): (usize, &u32)| {
            let at = MAY + index as u64 * width;
            let iso = berth_model::units::Timestamp(at * 1000).to_string();
            let time = &[(at - MAY).to_string(), at.to_string(), format!("{at}000"), iso][time_style];
            let count = match count / 1000 {
                0 => count.to_string(),
                high => format!("{high}{thousands}{:03}", count % 1000),
            };
            format!("{time}{delimiter}\"{count}{fraction}\"")
        };
        let mut lines: Vec<_> = counts.iter().enumerate().map(row).collect();
        if reversed {
            lines.reverse();
        }
        let header = headed.then(|| format!("Timestamp{delimiter}REQUESTS"));
        lines.splice(0..0, titled.then(|| "API load".into()).into_iter().chain(header));
        lines.extend(totalled.then(|| format!("Total{delimiter}1")));
        prop_assert_eq!(sums(&lines.join(line_end), &[], width as usize), counts);
    }

    #[test]
    fn a_damaged_trace_is_read_or_refused_at_one_of_its_lines(
        edits in prop::collection::vec(
            (0..60usize, prop::sample::select(&b"\n\r,;\". -:e09T\xff\xc3"[..])),
            1..5,
        ),
    ) {
        let mut bytes = b"time,requests\n2024-05-01 09:00,12\n2024-05-01 09:01,3.5\nTotal,15.5".to_vec();
        edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        match try_read(&bytes, &[]) {
            Ok(arrivals) => prop_assert!(!arrivals.counts().is_empty()),
            Err((line, _)) => prop_assert!((1..=8).contains(&line)),
        }
    }
}
