//! Filtering, ordering and paging of any list, and the fields that it shows.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use berth_model::units::Timestamp;
use prost::Name;
use prost_reflect::{DynamicMessage, MessageDescriptor, ReflectMessage, Value};

use super::filter::Filter;
use crate::error::{Error, Result};
use crate::{pb, schema};

const USUAL_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;
/// A page ends early once it has this much, since it takes far more while it is written.
const FULL_PAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
pub struct Query<'a> {
    pub filter: &'a str,
    /// By default, the newest comes first.
    pub order_by: &'a str,
    pub page_size: i32,
    pub page_token: &'a str,
}

pub struct Row<T> {
    /// Unique in the list. It settles ties.
    pub id: String,
    /// One for each of the list's fields.
    pub texts: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub created: Timestamp,
    pub updated: Timestamp,
    pub item: T,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Column {
    Text(usize),
    Created,
    Updated,
}

impl Column {
    /// In snake_case or camelCase.
    pub(super) fn named(name: &str, fields: &[&str]) -> std::result::Result<Self, String> {
        let texts = fields.iter().enumerate().map(|(index, field)| (*field, Self::Text(index)));
        let all = texts.chain([("create_time", Self::Created), ("update_time", Self::Updated)]);
        let plain = |name: &str| name.replace('_', "").to_ascii_lowercase();
        let found = all.clone().find(|(field, _)| plain(field) == plain(name));
        found.map(|(_, column)| column).ok_or_else(|| {
            let known: Vec<_> = all.map(|(field, _)| field).collect();
            format!("there is no field {name:?}; this list has {}", known.join(", "))
        })
    }

    /// Text that sorts as the value does.
    fn key<T>(self, row: &Row<T>) -> String {
        match self {
            Self::Text(index) => row.texts[index].clone(),
            Self::Created => format!("{:020}", row.created.0),
            Self::Updated => format!("{:020}", row.updated.0),
        }
    }
}

/// Columns, each with whether it descends.
struct Order(Vec<(Column, bool)>);

impl Order {
    fn parse(text: &str, fields: &[&str]) -> std::result::Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self(vec![(Column::Created, true)]));
        }
        let mut columns = Vec::new();
        for part in text.split(',') {
            let (name, descends) = match part.split_whitespace().collect::<Vec<_>>()[..] {
                [name] => (name, false),
                [name, way] if way.eq_ignore_ascii_case("asc") => (name, false),
                [name, way] if way.eq_ignore_ascii_case("desc") => (name, true),
                _ => return Err("write it like \"display_name, create_time desc\"".into()),
            };
            let column = Column::named(name, fields)?;
            if columns.iter().any(|(earlier, _)| *earlier == column) {
                return Err(format!("names {name} twice"));
            }
            columns.push((column, descends));
        }
        Ok(Self(columns))
    }

    fn position<T>(&self, row: &Row<T>) -> Vec<String> {
        self.0.iter().map(|(column, _)| column.key(row)).chain([row.id.clone()]).collect()
    }

    fn compare(&self, a: &[String], b: &[String]) -> Ordering {
        let descents = self.0.iter().map(|(_, descends)| *descends).chain([false]);
        let each = a.iter().zip(b).zip(descents);
        let mut each = each.map(|((a, b), descends)| if descends { b.cmp(a) } else { a.cmp(b) });
        each.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

/// One page, and the next one's token. A token holds the last row's place in the order, so rows
/// that come and go between pages shift no others.
pub fn page<T, M: prost::Message>(
    query: Query,
    fields: &[&str],
    rows: impl Iterator<Item = Row<T>>,
    show: impl Fn(&T) -> Result<M>,
) -> Result<(Vec<M>, String)> {
    let filter = Filter::parse(query.filter, fields).map_err(|it| Error::invalid("filter", it))?;
    let order = Order::parse(query.order_by, fields).map_err(|it| Error::invalid("orderBy", it))?;
    let size = match super::values::count("pageSize", query.page_size)? {
        None => USUAL_PAGE_SIZE,
        Some(size) => MAX_PAGE_SIZE.min(size as usize),
    };
    let list = crc32fast::hash(format!("{:?}", (query.filter, query.order_by, fields)).as_bytes());
    let after = read_token(query.page_token, list)?;

    let rows = rows.filter(|row| filter.admits(row)).map(|row| (order.position(&row), row.item));
    let is_later = |own: &[String]| after.as_ref().is_none_or(|it| order.compare(own, it).is_gt());
    let mut rows: Vec<_> = rows.filter(|(position, _)| is_later(position)).collect();
    rows.sort_by(|a, b| order.compare(&a.0, &b.0));
    let (mut page, mut bytes) = (Vec::new(), 0);
    while page.len() < size.min(rows.len()) && bytes < FULL_PAGE_BYTES {
        let shown = show(&rows[page.len()].1)?;
        bytes += shown.encoded_len();
        page.push(shown);
    }
    let token = match rows.len() > page.len() {
        true => {
            URL_SAFE_NO_PAD.encode(serde_json::json!([list, rows[page.len() - 1].0]).to_string())
        }
        false => String::new(),
    };
    Ok((page, token))
}

fn read_token(token: &str, list: u32) -> Result<Option<Vec<String>>> {
    let json = URL_SAFE_NO_PAD.decode(token).unwrap_or_default();
    match serde_json::from_slice::<(u32, Vec<String>)>(&json) {
        Ok((own, position)) if own == list => Ok(Some(position)),
        _ if token.is_empty() => Ok(None),
        _ => Err(Error::invalid(
            "pageToken",
            "send the last page's nextPageToken, with the same filter and orderBy",
        )),
    }
}

/// Keeps only the fields that a `readMask` names.
pub fn masked<M: Name + Default>(items: Vec<M>, mask: Option<&pb::FieldMask>) -> Result<Vec<M>> {
    let paths = mask.map_or(&[][..], |mask| &mask.paths);
    if paths.is_empty() || paths.iter().any(|path| path == "*") {
        return Ok(items);
    }
    let mut paths: Vec<Vec<_>> = paths.iter().map(|path| path.split('.').collect()).collect();
    paths.sort();
    paths.dedup();
    let paths: Vec<_> = paths.iter().map(Vec::as_slice).collect();
    if let Some(path) = paths.iter().find(|path| !has_path(&schema::descriptor::<M>(), path)) {
        let message = format!("{} has no field {:?}", M::NAME, path.join("."));
        return Err(Error::invalid("readMask", message));
    }
    let trim = |item: &M| {
        let mut shown = schema::reflect(item);
        keep(&mut shown, &paths);
        shown.transcode_to().expect("it came from this type")
    };
    Ok(items.iter().map(trim).collect())
}

/// Protobuf's own types count as single values. One of them holds itself, so a path within it
/// could be as deep as its sender likes.
fn has_path(message: &MessageDescriptor, path: &[&str]) -> bool {
    message.get_field_by_name(path[0]).is_some_and(|field| {
        let inner = field.kind().as_message().cloned();
        let inner = inner.filter(|it| !field.is_map() && it.package_name() != "google.protobuf");
        path.len() == 1 || inner.is_some_and(|inner| has_path(&inner, &path[1..]))
    })
}

fn keep(message: &mut DynamicMessage, paths: &[&[&str]]) {
    for field in message.descriptor().fields() {
        let own = paths.iter().filter(|path| path[0] == field.name());
        let within: Vec<_> = own.map(|path| &path[1..]).collect();
        if within.is_empty() {
            message.clear_field(&field);
        } else if within.iter().all(|rest| !rest.is_empty()) && message.has_field(&field) {
            let values = match message.get_field_mut(&field) {
                Value::List(items) => items.as_mut_slice(),
                single => std::slice::from_mut(single),
            };
            values.iter_mut().filter_map(Value::as_message_mut).for_each(|it| keep(it, &within));
        }
    }
}
