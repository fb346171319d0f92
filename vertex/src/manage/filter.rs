//! The `filter` of a list call. As in Google's grammar, `OR` binds tighter than `AND`.

use std::cmp::Ordering;
use std::iter::Peekable;
use std::vec::IntoIter;

use berth_model::units::Timestamp;

use super::listing::{Column, Row};

const MAX_BYTES: usize = 2048;
const MAX_DEPTH: usize = 16;
const OPERATORS: [&str; 7] = ["!=", "<=", ">=", "=", "<", ">", ":"];

#[derive(Debug)]
pub(super) enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    Text(usize, String),
    /// The text holds the value: at its start if that ends in `*`, at its end if it starts so.
    Part(usize, String),
    Time(Column, Ordering, Timestamp),
    /// With no value, the label need only exist.
    Label(String, Option<String>),
}

#[derive(Debug, PartialEq)]
enum Token {
    Word(String),
    Quoted(String),
    Mark(&'static str),
}

impl Filter {
    /// `fields` names the texts of each row.
    pub fn parse(text: &str, fields: &[&str]) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("can have {MAX_BYTES} bytes"));
        }
        let mut parser = Parser { tokens: tokens(text)?.into_iter().peekable(), fields };
        if parser.tokens.peek().is_none() {
            return Ok(Self::All(Vec::new()));
        }
        let filter = parser.all(0)?;
        parser.tokens.next().map_or(Ok(filter), |_| Err("has a ) without a (".into()))
    }

    pub fn admits<T>(&self, row: &Row<T>) -> bool {
        match self {
            Self::All(all) => all.iter().all(|it| it.admits(row)),
            Self::Any(any) => any.iter().any(|it| it.admits(row)),
            Self::Not(filter) => !filter.admits(row),
            Self::Text(index, text) => row.texts[*index] == *text,
            Self::Part(index, pattern) => {
                let (text, part) = (&row.texts[*index], pattern.trim_matches('*'));
                match (pattern.starts_with('*'), pattern.ends_with('*')) {
                    (false, true) => text.starts_with(part),
                    (true, false) => text.ends_with(part),
                    _ => text.contains(part),
                }
            }
            Self::Time(Column::Created, order, time) => row.created.cmp(time) == *order,
            Self::Time(_, order, time) => row.updated.cmp(time) == *order,
            Self::Label(key, value) => {
                row.labels.get(key).is_some_and(|own| value.as_ref().is_none_or(|it| it == own))
            }
        }
    }

    fn negated_if(self, negated: bool) -> Self {
        if negated { Self::Not(self.into()) } else { self }
    }
}

fn tokens(mut text: &str) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else { return Ok(tokens) };
        let mark = OPERATORS.into_iter().chain(["(", ")"]).find(|mark| text.starts_with(mark));
        let (token, rest) = match (mark, first) {
            (Some(mark), _) => (Token::Mark(mark), &text[mark.len()..]),
            (None, '"' | '\'') => quoted(&text[1..], first)?,
            (None, '!') => return Err("has a ! that is not part of !=".into()),
            (None, _) => {
                let end = text.find(|c: char| c.is_whitespace() || "!<>=:()\"'".contains(c));
                let (word, rest) = text.split_at(end.unwrap_or(text.len()));
                (Token::Word(word.into()), rest)
            }
        };
        tokens.push(token);
        text = rest;
    }
}

fn quoted(text: &str, quote: char) -> Result<(Token, &str), String> {
    let (mut chars, mut value) = (text.chars(), String::new());
    loop {
        match chars.next().ok_or("has a quote that is never closed")? {
            '\\' => value.extend(chars.next()),
            end if end == quote => return Ok((Token::Quoted(value), chars.as_str())),
            other => value.push(other),
        }
    }
}

struct Parser<'a> {
    tokens: Peekable<IntoIter<Token>>,
    fields: &'a [&'a str],
}

impl Parser<'_> {
    fn take_word(&mut self, word: &str) -> bool {
        self.tokens.next_if(|it| matches!(it, Token::Word(own) if own == word)).is_some()
    }

    /// `AND` may be left out.
    fn all(&mut self, depth: usize) -> Result<Filter, String> {
        let mut all = vec![self.any(depth)?];
        while self.tokens.peek().is_some_and(|next| *next != Token::Mark(")")) {
            self.take_word("AND");
            all.push(self.any(depth)?);
        }
        Ok(Filter::All(all))
    }

    fn any(&mut self, depth: usize) -> Result<Filter, String> {
        let mut any = vec![self.term(depth)?];
        while self.take_word("OR") {
            any.push(self.term(depth)?);
        }
        Ok(Filter::Any(any))
    }

    fn term(&mut self, depth: usize) -> Result<Filter, String> {
        let negated = self.take_word("NOT") || self.take_word("-");
        let term = match self.tokens.next() {
            Some(Token::Mark("(")) if depth == MAX_DEPTH => {
                return Err(format!("can nest {MAX_DEPTH} parentheses"));
            }
            Some(Token::Mark("(")) => {
                let inner = self.all(depth + 1)?;
                self.tokens.next().ok_or("has a ( without a )")?;
                inner
            }
            Some(Token::Word(field)) => match field.strip_prefix('-') {
                Some(field) => self.comparison(field)?.negated_if(true),
                None => self.comparison(&field)?,
            },
            _ => return Err("needs a comparison, like display_name=\"my model\"".into()),
        };
        Ok(term.negated_if(negated))
    }

    fn comparison(&mut self, field: &str) -> Result<Filter, String> {
        let label = match field.strip_prefix("labels.") {
            Some("") => Some(self.value(field)?),
            key => key.map(String::from),
        };
        let operator = match self.tokens.next() {
            Some(Token::Mark(mark)) if OPERATORS.contains(&mark) => mark,
            _ => return Err(format!("{field:?} needs a comparison after it, like =\"value\"")),
        };
        let value = self.value(field)?;
        let is_equality = matches!(operator, "=" | "!=");
        let filter = match (label, operator) {
            (Some(key), ":") => Filter::Label(key, Some(value).filter(|it| it != "*")),
            (Some(key), _) if is_equality => Filter::Label(key, Some(value)),
            (None, ":") if field == "labels" => Filter::Label(value, None),
            (None, _) if field != "labels" => match Column::named(field, self.fields)? {
                Column::Text(index) if is_equality => Filter::Text(index, value),
                Column::Text(_) if value.trim_matches('*').contains('*') => {
                    return Err("a * can only start or end a value".into());
                }
                Column::Text(index) if operator == ":" => Filter::Part(index, value),
                Column::Text(_) => return Err(format!("{field} takes =, != and : only")),
                column => return time(column, operator, &value),
            },
            _ => return Err("write labels.KEY=VALUE, labels.KEY:* or labels:KEY".into()),
        };
        Ok(filter.negated_if(operator == "!="))
    }

    fn value(&mut self, field: &str) -> Result<String, String> {
        match self.tokens.next() {
            Some(Token::Word(value) | Token::Quoted(value)) => Ok(value),
            _ => Err(format!("{field:?} needs a value, like \"my model\"")),
        }
    }
}

fn time(column: Column, operator: &str, text: &str) -> Result<Filter, String> {
    let millis = text.parse().ok().map(jiff::Timestamp::as_millisecond);
    let millis = millis.ok_or("write a time in quotes, like \"2025-01-31T09:00:00Z\"")?;
    let order = match operator {
        "=" | "!=" => Ordering::Equal,
        "<" | ">=" => Ordering::Less,
        ">" | "<=" => Ordering::Greater,
        _ => return Err("a time takes =, !=, <, <=, > and >=".into()),
    };
    let time = Timestamp(millis.try_into().unwrap_or(0));
    Ok(Filter::Time(column, order, time).negated_if(operator.len() == 2))
}
