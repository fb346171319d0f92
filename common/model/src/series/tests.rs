use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const PAGE: &str = r#"# HELP queue Requests that wait. queue 100
# TYPE queue gauge
queue{engine="0",model="a"} 3.0
queue{engine="1",model="a",} 1.5e1 1700000000000
  queue { model = "b \"} 9\\" }	2 # {trace="x"} 7
queue_seconds_sum 1000
running 4
broken{ 1
"#;

fn sum_of(page: &str, selectors: &[&str]) -> Result<f64, String> {
    let selectors: Vec<_> = selectors.iter().map(ToString::to_string).collect();
    sum(page, &selectors).map(Amount::as_f64)
}

#[test]
fn vllms_cache_is_read_once_under_either_of_its_names() {
    let (new, old) = (format!("{} 0.5\n", RENAMED.0), format!("{} 0.5\n", RENAMED.1));
    for page in [old.clone() + &new, new, old] {
        assert_eq!(sum_of(&page, &[RENAMED.0]), Ok(0.5), "{page}");
    }
}

#[test]
fn series_add_up_over_all_labels_or_those_selected() {
    assert_eq!(sum_of(PAGE, &["queue"]), Ok(20.0));
    assert_eq!(sum_of(PAGE, &[r#"queue{model="a"}"#, "running"]), Ok(22.0));
    assert_eq!(sum_of(PAGE, &[r#"queue{model="a", engine="1"}"#]), Ok(15.0));
    assert_eq!(sum_of(PAGE, &[r#"queue{engine=""}"#]), Ok(2.0));
    assert_eq!(sum_of(PAGE, &["queue", r#"queue{model="a"}"#]), Ok(20.0));
    assert_eq!(sum_of("\u{feff}q{a=\"1\"} 1\r\n\r\nq{a=\"2\"} 2", &["q"]), Ok(3.0));
    assert_eq!(sum_of("q 1e-9", &["q"]), Ok(0.001));
}

#[test]
fn a_missing_garbled_or_impossible_number_is_unknown_with_its_cause() {
    for (page, cause) in [
        ("", "it has no series q"),
        ("<html>q 1</html>\nq_total 1\nq.x 1", "it has no series q"),
        ("q NaN", "q: NaN is not a number from 0 to 1e12"),
        ("q +Inf", "q: inf is not a number from 0 to 1e12"),
        ("q{a=\"1\"} 5\nq{a=\"2\"} -1", "q: -1.0 is not a number from 0 to 1e12"),
        ("\nq 1,5", "line 2, of q, is not in Prometheus's format"),
        ("q+1", "line 1, of q, is not in Prometheus's format"),
        ("q 1\rq 2", "line 1, of q, is not in Prometheus's format"),
        ("q{a=\"1\" b=\"2\"} 1", "line 1, of q, is not in Prometheus's format"),
    ] {
        assert_eq!(sum_of(page, &["q"]), Err(cause.into()), "{page:?}");
    }
    assert_eq!(sum_of(PAGE, &["running", "qeue"]), Err("it has no series qeue".into()));
}

#[test]
fn other_promql_is_refused_as_a_selector() {
    for text in ["", "sum(q)", "a + b", "q{a!=\"b\"}", "q{a=~\"b\"}", "q{a=b}", "q{a=\"\u{1b}\"}"] {
        assert!(Selector::parse(text).unwrap_err().contains("is not a series"), "{text}");
    }
}

fn quoted(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_printed_page_sums_to_what_was_printed_whatever_its_labels_hold(
        lines in prop::collection::vec(("q|q_sum|qq", r#"[n"\\\n{},# é]{0,3}"#, 0..1000u32), 1..20),
    ) {
        let series = |name: &str, label: &str| format!("{name}{{l=\"{}\"}}", quoted(label));
        let page: String =
            lines.iter().map(|(name, label, n)| format!("{} {n}\n", series(name, label))).collect();
        let (name, label, _) = &lines[0];
        let named = lines.iter().filter(|it| it.0 == *name);
        let all: u32 = named.clone().map(|it| it.2).sum();
        let labelled: u32 = named.filter(|it| it.1 == *label).map(|it| it.2).sum();
        prop_assert_eq!(sum_of(&page, &[name]), Ok(all.into()));
        prop_assert_eq!(sum_of(&page, &[&series(name, label)]), Ok(labelled.into()));
    }

    #[test]
    fn no_page_panics_or_is_quoted(page in r#"(q|q |[{}"\\=,# \n\r]|[1-]|NaN|é|\x1b){0,30}"#) {
        if let Err(cause) = sum_of(&page, &["q"]) {
            prop_assert!(cause.chars().all(|c| c == ' ' || c.is_ascii_graphic()), "{}", cause);
        }
    }
}
