//! What the query string asks of a reply: columns and, of a list, its order and one page.
//!
//! A list is filtered, sorted and cut before its JSON is built, so a page costs little however long the list is.

use std::cmp::Ordering;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Others;
use super::object::{Columns, Figures, Object};
use crate::admin::{Api, Error};
use crate::pattern::{Budget, Pattern};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_FIELDS: usize = 8;
/// What a regular expression may take over a whole list, and what each row adds to that.
const STEPS_FOR_A_LIST: u64 = 1_000_000;
const STEPS_FOR_A_ROW: u64 = 500;

pub struct View {
    api: Arc<Api>,
    columns: Columns,
    /// As the query had them.
    asked_columns: String,
    figures: Figures,
    sort: Option<String>,
    reverse: bool,
    page: Option<Page>,
}

struct Page {
    number: usize,
    size: usize,
    name: String,
    use_regex: bool,
    /// The fields to look for `name` in, between commas. If it is empty, that is the row's name.
    search_in: String,
}

/// Tools send parameters with no value, which count as left out.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    columns: String,
    disable_stats: String,
    enable_queue_totals: String,
    sort: String,
    sort_reverse: String,
    page: String,
    page_size: String,
    name: String,
    use_regex: String,
    search_in: String,
}

fn is_on(flag: &str) -> bool {
    flag.eq_ignore_ascii_case("true")
}

fn number(name: &str, text: &str, most: usize) -> Result<Option<usize>, Error> {
    match text.parse() {
        _ if text.is_empty() => Ok(None),
        Ok(number) if (1..=most).contains(&number) => Ok(Some(number)),
        _ => Err(Error::bad_request(format_args!("{name} must be a number from 1 to {most}"))
            .called("invalid_pagination_parameters")),
    }
}

impl FromRequestParts<Arc<Api>> for View {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Error> {
        let Query(asked) = Query::<Parameters>::try_from_uri(&parts.uri).map_err(Error::bad_request)?;
        for (name, fields) in [("sort", &asked.sort), ("search_in", &asked.search_in)] {
            if fields.split(',').count() > MAX_FIELDS {
                return Err(Error::bad_request(format_args!("{name} takes at most {MAX_FIELDS} fields")));
            }
        }
        let page = match number("page", &asked.page, u32::MAX as usize)? {
            None => None,
            Some(page) => {
                let size = number("page_size", &asked.page_size, MAX_PAGE_SIZE)?.unwrap_or(DEFAULT_PAGE_SIZE);
                Some(Page {
                    number: page,
                    size,
                    name: asked.name,
                    use_regex: is_on(&asked.use_regex),
                    search_in: asked.search_in,
                })
            }
        };
        Ok(Self {
            api: api.clone(),
            columns: if asked.columns.is_empty() { Columns::All } else { Columns::parse(&asked.columns) },
            asked_columns: asked.columns,
            figures: match (is_on(&asked.disable_stats), is_on(&asked.enable_queue_totals)) {
                (false, _) => Figures::All,
                (true, true) => Figures::QueueTotals,
                (true, false) => Figures::None,
            },
            sort: Some(asked.sort).filter(|fields| !fields.is_empty()),
            reverse: is_on(&asked.sort_reverse),
            page,
        })
    }
}

impl View {
    /// One object.
    pub async fn show(self, describe: impl FnOnce(&mut Object<'_>) + Send + 'static) -> Result<Response, Error> {
        self.offload(Box::new(|view| Ok(Object::build(&view.columns, view.figures, describe).to_string().into()))).await
    }

    /// A list of things that are few, or cheap to describe.
    pub async fn values(self, all: impl FnOnce() -> Vec<Value> + Send + 'static) -> Result<Response, Error> {
        let name = |value: &Value| value["name"].as_str().unwrap_or_default().into();
        self.list(all, name, |value, out| out.extend(value.clone())).await
    }

    /// `all` gives the rows in the order that they have unless another is asked for.
    pub async fn list<T>(
        self,
        all: impl FnOnce() -> Vec<T> + Send + 'static,
        name: impl Fn(&T) -> String + Send + 'static,
        describe: impl Fn(&T, &mut Object<'_>) + Send + 'static,
    ) -> Result<Response, Error> {
        self.offload(Box::new(move |view| {
            let rows = all();
            let (order, summary) =
                view.select(rows.len(), &|row| name(&rows[row]), &|row, out| describe(&rows[row], out))?;
            view.write(&order, summary, &|row, out| describe(&rows[row], out)).map_err(Error::internal)
        }))
        .await
    }

    /// A list of what each node has its own of. This node's rows come first, and `key` is the field that names one.
    pub async fn list_across<T>(
        self,
        (others, key): (&Others, &'static str),
        own: impl FnOnce() -> Vec<T> + Send + 'static,
        name: impl Fn(&T) -> String + Send + 'static,
        describe: impl Fn(&T, &mut Object<'_>) + Send + 'static,
    ) -> Result<Response, Error> {
        if others.is_empty() {
            return self.list(own, name, describe).await;
        }
        let lists = others.fetch(&self.query_for_rows(key)).await;
        let all = move || {
            let theirs = lists.iter().flat_map(|text| serde_json::from_slice::<Vec<Value>>(text).unwrap_or_default());
            own().into_iter().map(Row::Own).chain(theirs.map(Row::Theirs)).collect()
        };
        let name = move |row: &Row<T>| match row {
            Row::Own(row) => name(row),
            Row::Theirs(row) => row[key].as_str().unwrap_or_default().into(),
        };
        let describe = move |row: &Row<T>, out: &mut Object<'_>| match row {
            Row::Own(row) => describe(row, out),
            Row::Theirs(row) => out.extend(row.clone()),
        };
        self.list(all, name, describe).await
    }

    /// Asks another node for all its rows, with no more than it takes to filter, sort and show them here.
    fn query_for_rows(&self, key: &str) -> String {
        let searched = self.page.as_ref().map_or("", |page| &page.search_in);
        let columns = match self.asked_columns.as_str() {
            "" => String::new(),
            asked => [asked, key, self.sort.as_deref().unwrap_or(key), searched].join(","),
        };
        format!(
            "columns={}&disable_stats={}",
            utf8_percent_encode(&columns, NON_ALPHANUMERIC),
            self.figures != Figures::All
        )
    }

    pub fn figures(&self) -> Figures {
        self.figures
    }

    async fn offload(self, build: Build) -> Result<Response, Error> {
        let json = self.api.clone().offload(move || build(&self)).await??;
        Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
    }

    /// The rows to show, in order, and what a page says about itself.
    fn select(
        &self,
        total: usize,
        name: &dyn Fn(usize) -> String,
        describe: Describe<'_>,
    ) -> Result<(Vec<usize>, Option<Value>), Error> {
        let mut rows = match &self.page {
            Some(page) if !page.name.is_empty() && page.search_in.is_empty() => {
                page.matching(total, &|row| vec![name(row)])?
            }
            Some(page) if !page.name.is_empty() => page.matching(
                total,
                &reader(&page.search_in, describe, |value| value.as_str().unwrap_or_default().to_owned()),
            )?,
            _ => (0..total).collect(),
        };
        if let Some(fields) = &self.sort {
            let key = reader(fields, describe, |value| SortKey::from(value));
            rows.sort_by_cached_key(|&row| key(row));
        }
        if self.reverse {
            rows.reverse();
        }
        let Some(Page { number, size, .. }) = self.page else { return Ok((rows, None)) };
        let pages = rows.len().div_ceil(size);
        if number > pages.max(1) {
            return Err(
                Error::bad_request(format_args!("there is no page {number} of {pages}")).called("page_out_of_range")
            );
        }
        let shown = rows.chunks(size).nth(number - 1).unwrap_or_default();
        let summary = json!({
            "page": number,
            "page_count": pages,
            "page_size": size,
            "item_count": shown.len(),
            "filtered_count": rows.len(),
            "total_count": total,
        });
        Ok((shown.into(), Some(summary)))
    }

    fn write(&self, rows: &[usize], summary: Option<Value>, describe: Describe<'_>) -> serde_json::Result<Vec<u8>> {
        let items = rows.iter().map(|&row| Object::build(&self.columns, self.figures, |out| describe(row, out)));
        let mut out = serde_json::Serializer::new(Vec::new());
        match summary {
            Some(mut page) => {
                page["items"] = items.collect();
                serde::Serialize::serialize(&page, &mut out)
            }
            // One at a time, since text is a fraction of the size of its tree.
            None => serde::Serializer::collect_seq(&mut out, items),
        }?;
        Ok(out.into_inner())
    }
}

enum Row<T> {
    Own(T),
    Theirs(Value),
}

/// Boxed, so that all replies share the code that runs it.
type Build = Box<dyn FnOnce(&View) -> Result<Vec<u8>, Error> + Send>;
type Describe<'a> = &'a dyn Fn(usize, &mut Object<'_>);

/// Reads these fields of a row, and works out no others.
fn reader<T>(fields: &str, describe: Describe<'_>, convert: fn(&Value) -> T) -> impl Fn(usize) -> Vec<T> {
    let columns = Columns::parse(fields);
    move |row| {
        let object = Object::build(&columns, Figures::All, |out| describe(row, out));
        fields.split(',').map(|path| convert(path.split('.').fold(&object, |value, name| &value[name]))).collect()
    }
}

impl Page {
    fn matching(&self, total: usize, texts: &dyn Fn(usize) -> Vec<String>) -> Result<Vec<usize>, Error> {
        if !self.use_regex {
            let text = self.name.to_lowercase();
            return Ok((0..total)
                .filter(|&row| texts(row).iter().any(|one| one.to_lowercase().contains(&text)))
                .collect());
        }
        let (pattern, mut budget) = (Pattern::caseless(&self.name), Budget::new(STEPS_FOR_A_LIST, STEPS_FOR_A_ROW));
        let matches = |row| {
            texts(row)
                .iter()
                .find_map(|one| pattern.matches(one, &mut budget).map(|found| found.then_some(row)).transpose())
        };
        let rows = pattern.check().and_then(|()| (0..total).filter_map(matches).collect());
        rows.map_err(|cause| Error::bad_request(format_args!("the pattern in name {cause}")))
    }
}

/// What is missing comes first, then numbers, then text.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    Missing,
    Number(Number),
    Text(String),
}

/// JSON has no NaN.
#[derive(PartialEq)]
struct Number(f64);

impl Eq for Number {}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<&Value> for SortKey {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Missing,
            // Adding zero turns -0 into 0.
            Value::Number(number) => Self::Number(Number(number.as_f64().unwrap_or_default() + 0.0)),
            Value::String(text) => Self::Text(text.clone()),
            other => Self::Text(other.to_string()),
        }
    }
}
