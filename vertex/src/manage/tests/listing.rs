use berth_model::units::Timestamp;
use proptest::prelude::*;
use serde_json::json;

use super::world::{ENDPOINT, PARENT, World, refused, seeded};
use crate::error::Result;
use crate::manage::listing::{Query, Row, page};
use crate::manage::{list_endpoints, list_models};

const FIELDS: [&str; 2] = ["model", "display_name"];

fn row(number: u64, display_name: &str, labels: &[(&str, &str)]) -> Row<u64> {
    Row {
        id: number.to_string(),
        texts: vec![number.to_string(), display_name.into()],
        labels: labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        created: Timestamp(number / 2 * 1000),
        updated: Timestamp(0),
        item: number,
    }
}

fn same(number: &u64) -> Result<u64> {
    Ok(*number)
}

fn list(query: Query) -> Result<Vec<u64>> {
    let rows = [
        row(2, "plain", &[("team", "a")]),
        row(4, "say \"hi\" AND go", &[("team", "b"), ("a key", "")]),
        row(6, "推論", &[]),
    ];
    Ok(page(query, &FIELDS, rows.into_iter(), same)?.0)
}

#[test]
fn filters_take_googles_grammar() {
    for (filter, expected) in [
        (" ", &[6, 4, 2][..]),
        ("model=4", &[4]),
        ("display_name:\"pl*\"", &[2]),
        ("display_name:a*", &[]),
        ("display_name:*o", &[4]),
        ("display_name:a", &[4, 2]),
        ("display_name = plain", &[2]),
        ("displayName!='推論'", &[4, 2]),
        (r#"display_name="say \"hi\" AND go""#, &[4]),
        ("labels.team=\"a\"", &[2]),
        ("labels.team:*", &[4, 2]),
        ("labels:team AND model!=2", &[4]),
        ("labels.\"a key\":*", &[4]),
        ("-labels.team:*", &[6]),
        ("model=2 AND model=4 OR model=6", &[]),
        ("NOT (model=2 OR model=4)", &[6]),
        ("create_time>=\"1970-01-01T09:00:02+09:00\" createTime<'1970-01-01T00:00:03Z'", &[4]),
    ] {
        assert_eq!(list(Query { filter, ..Query::default() }).unwrap(), expected, "{filter}");
    }
}

#[test]
fn what_is_not_understood_is_refused() {
    let deep = "(".repeat(2000);
    for filter in [
        "plain",
        "colour=red",
        "display_name:pl*in",
        "display_name>a",
        "display_name=a b",
        "display_name=\"open",
        "labels=a",
        "labels.a<b",
        "model=",
        "model=2 AND",
        "(model=2",
        "model=2)",
        "model==2",
        "create_time>yesterday",
        &deep,
    ] {
        assert_eq!(refused(list(Query { filter, ..Query::default() })), "filter", "{filter}");
    }
    for order_by in ["size", "model sideways", "model,", "model, model"] {
        assert_eq!(refused(list(Query { order_by, ..Query::default() })), "orderBy");
    }
    assert_eq!(refused(list(Query { page_size: -1, ..Query::default() })), "pageSize");
    let rows = [row(1, "", &[]), row(2, "", &[])].into_iter();
    let (_, token) = page(Query { page_size: 1, ..Query::default() }, &FIELDS, rows, same).unwrap();
    for page_token in ["junk", &token] {
        assert_eq!(
            refused(list(Query { page_token, order_by: "model", ..Query::default() })),
            "pageToken"
        );
    }
}

#[test]
fn a_page_of_large_items_ends_early_and_the_next_goes_on() {
    let ask = |page_token: &str| {
        let (query, rows) =
            (Query { page_token, ..Query::default() }, (0..3).map(|it| row(it, "", &[])));
        let (items, token) = page(query, &FIELDS, rows, |_| Ok("x".repeat(600_000))).unwrap();
        (items.len(), token)
    };
    let (first, token) = ask("");
    assert_eq!((first, ask(&token)), (2, (1, String::new())));
}

#[tokio::test]
async fn a_read_mask_keeps_only_its_fields() {
    let world = World::new().await;
    world.deploy(json!({})).await;
    let list = async |mask: &str| {
        world.ask(list_endpoints, json!({"parent": PARENT, "readMask": mask})).await
    };
    let expected = json!({"endpoints": [{"name": ENDPOINT, "deployedModels": [{"id": "7"}]}]});
    assert_eq!(list("name,deployedModels.id").await.unwrap(), expected);
    assert_eq!(refused(list("name.first").await), "readMask");
    let endless = format!("metadata{}", ".listValue.values".repeat(50_000));
    let request = json!({"parent": PARENT, "readMask": endless});
    assert_eq!(refused(world.ask(list_models, request).await), "readMask");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_filter_is_answered_or_refused(
        filter in r#"(model|labels|create_time|\.|=|!|:|<|-|\*|"|'|\\|\(|\)| AND | OR |NOT |é|2| ){0,12}"#,
    ) {
        let outcome = list(Query { filter: &filter, ..Query::default() });
        prop_assert!(outcome.is_ok() || refused(outcome) == "filter");
    }

    #[test]
    fn what_stays_is_listed_once_and_in_order_whatever_comes_and_goes_between_pages(
        stay in prop::collection::btree_set(0..40u64, 0..20),
        others in prop::collection::vec(prop::collection::btree_set(0..40u64, 0..10), 1..5),
        order_by in prop::sample::select(&["", "display_name desc, create_time", "updateTime"][..]),
        page_size in 1..5,
    ) {
        let row = |number: &u64| row(*number, &(number % 3).to_string(), &[]);
        let (mut seen, mut token) = (Vec::new(), String::new());
        for others in others.iter().cycle() {
            let query = Query { filter: "", order_by, page_size, page_token: &token };
            let (items, next) = page(query, &FIELDS, stay.union(others).map(row), same).unwrap();
            seen.extend(items.into_iter().filter(|it| stay.contains(it)));
            token = next;
            if token.is_empty() {
                break;
            }
        }
        let whole = page(Query { order_by, ..Query::default() }, &FIELDS, stay.iter().map(row), same);
        prop_assert_eq!(seen, whole.unwrap().0);
    }
}
