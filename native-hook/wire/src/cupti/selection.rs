//! Which kinds and fields are recorded: the meaning of `--kinds` and `--fields`.

use std::collections::{BTreeMap, BTreeSet};

use super::{Field, Kind};

/// The fields of device work that fill the standard columns of `activity`.
const STANDARD: &[&str] = &[
    "kind",
    "start",
    "end",
    "device_id",
    "stream_id",
    "correlation_id",
    "graph_id",
    "graph_node_id",
    "name",
    "grid_x",
    "grid_y",
    "grid_z",
    "block_x",
    "block_y",
    "block_z",
    "bytes",
    "copy_kind",
    "src_kind",
    "dst_kind",
    "memory_kind",
    "src_device_id",
    "dst_device_id",
];

/// A `--kinds` or `--fields` that cannot be followed.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum SelectionError {
    /// No such kind.
    #[error(
        "there is no record kind {name:?}; the nearest are {nearest}. \
         `monitor fields` lists them all"
    )]
    UnknownKind {
        /// As typed.
        name: String,
        /// The valid names that are most like it.
        nearest: String,
    },
    /// No such field.
    #[error(
        "{kind} records have no field {name:?}; the nearest are {nearest}. \
         `monitor fields {kind}` lists them all"
    )]
    UnknownField {
        /// The kind's name.
        kind: &'static str,
        /// As typed.
        name: String,
        /// The valid names that are most like it.
        nearest: String,
    },
    /// A field before any `KIND=`.
    #[error("the field {0:?} needs its kind in front, as in kernel=registers_per_thread")]
    NoKind(String),
}

/// The kinds to record, each with the ids of its fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection(BTreeMap<Kind, BTreeSet<u16>>);

impl Default for Selection {
    fn default() -> Self {
        let mut selection = Self(BTreeMap::new());
        for kind in Kind::ALL {
            if kind.is_device_work() {
                selection.add(kind);
            }
        }
        selection
    }
}

impl Selection {
    /// Device work with its standard fields, and whatever the two comma-separated lists add.
    ///
    /// `kinds` holds names or `all`. `fields` holds `all`, or names that each belong to the last
    /// `KIND=`.
    pub fn parse(kinds: &str, fields: &str) -> Result<Self, SelectionError> {
        let mut selection = Self::default();
        for name in items(kinds) {
            if name == "all" {
                for kind in Kind::ALL {
                    selection.add(kind);
                }
            } else {
                selection.add(Kind::parse(&name)?);
            }
        }
        let mut current = None;
        for item in items(fields) {
            let name = match item.split_once('=') {
                Some((kind, name)) => {
                    let kind = Kind::parse(kind.trim())?;
                    selection.add(kind);
                    current = Some(kind);
                    name.trim()
                }
                None => &item,
            };
            if current.is_none() && name != "all" {
                return Err(SelectionError::NoKind(name.to_owned()));
            }
            for (kind, ids) in &mut selection.0 {
                if current.is_none_or(|only| only == *kind) {
                    ids.extend(matching(*kind, name)?);
                }
            }
        }
        Ok(selection)
    }

    fn add(&mut self, kind: Kind) {
        let by_default = |field: &&Field| Self::is_default(kind, field);
        self.0.entry(kind).or_insert_with(|| {
            kind.fields()
                .iter()
                .filter(by_default)
                .map(|field| field.id)
                .collect()
        });
        // CUPTI is silent about these kinds unless others are on too.
        match kind {
            Kind::CudaEvent => self.add(Kind::Synchronization),
            Kind::ExternalCorrelation => {
                self.add(Kind::Runtime);
                self.add(Kind::Driver);
            }
            _ => {}
        }
    }

    /// Whether `field` is recorded whenever `kind` is.
    pub fn is_default(kind: Kind, field: &Field) -> bool {
        if kind.is_device_work() {
            STANDARD.contains(&field.name)
        } else {
            // Device times of events make every `cuEventRecord` slower.
            field.id == 0 || field.is_selectable() && field.name != "device_timestamp"
        }
    }

    /// The kinds, in the order of [`Kind::ALL`].
    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        Kind::ALL
            .into_iter()
            .filter(|kind| self.0.contains_key(kind))
    }

    /// The fields of `kind` by rising id, which puts the kind first as CUPTI demands.
    pub fn fields(&self, kind: Kind) -> impl Iterator<Item = &'static Field> {
        self.0
            .get(&kind)
            .into_iter()
            .flatten()
            .map(move |id| &kind.fields()[usize::from(*id)])
    }
}

impl Kind {
    /// The kind of this name.
    pub fn parse(name: &str) -> Result<Self, SelectionError> {
        let name = match name {
            "concurrent_kernel" => "kernel",
            "memcpy2" => "peer_memcpy",
            "synchronisation" | "sync" => "synchronization",
            name => name,
        };
        Self::ALL
            .into_iter()
            .find(|kind| kind.name() == name)
            .ok_or_else(|| SelectionError::UnknownKind {
                name: name.to_owned(),
                nearest: nearest(name, Self::ALL.into_iter().map(Self::name)),
            })
    }
}

fn items(list: &str) -> impl Iterator<Item = String> {
    list.split(',')
        .map(|item| item.trim().to_lowercase().replace('-', "_"))
        .filter(|item| !item.is_empty())
}

fn matching(kind: Kind, name: &str) -> Result<Vec<u16>, SelectionError> {
    let selectable = || kind.fields().iter().filter(|field| field.is_selectable());
    let ids: Vec<_> = selectable()
        .filter(|field| name == "all" || field.name == name)
        .map(|field| field.id)
        .collect();
    if ids.is_empty() {
        let nearest = nearest(name, selectable().map(|field| field.name));
        return Err(SelectionError::UnknownField {
            kind: kind.name(),
            name: name.to_owned(),
            nearest,
        });
    }
    Ok(ids)
}

fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> String {
    let mut scored: Vec<_> = names
        .map(|name| (strsim::jaro_winkler(typed, name), name))
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored
        .iter()
        .take(3)
        .map(|(_, name)| *name)
        .collect::<Vec<_>>()
        .join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn added(selection: &Selection, kind: Kind) -> Vec<&'static str> {
        selection
            .fields(kind)
            .filter(|field| !Selection::is_default(kind, field))
            .map(|field| field.name)
            .collect()
    }

    #[test]
    fn a_field_belongs_to_the_last_kind_named() {
        let selection =
            Selection::parse("", "Kernel = registers-per-thread, queued,memcpy=flags,").unwrap();
        assert_eq!(
            added(&selection, Kind::Kernel),
            ["registers_per_thread", "queued"]
        );
        assert_eq!(added(&selection, Kind::Memcpy), ["flags"]);
        assert!(added(&selection, Kind::Memset).is_empty());
    }

    #[test]
    fn all_leaves_pointers_out_and_the_kind_first() {
        let selection = Selection::parse("all", "all").unwrap();
        assert_eq!(selection.kinds().count(), 12);
        for kind in Kind::ALL {
            assert_eq!(selection.fields(kind).next().unwrap().name, "kind");
            assert!(selection.fields(kind).skip(1).all(Field::is_selectable));
        }
    }

    #[test]
    fn kinds_bring_those_that_they_need() {
        let kinds: Vec<_> = Selection::parse("cuda_event", "")
            .unwrap()
            .kinds()
            .skip(4)
            .collect();
        assert_eq!(kinds, [Kind::CudaEvent, Kind::Synchronization]);
    }

    #[test]
    fn a_misspelt_name_gets_the_nearest_first() {
        let error = Selection::parse("", "kernel=registers")
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("the nearest are registers_per_thread,"),
            "{error}"
        );
        let error = Selection::parse("overhed", "").unwrap_err().to_string();
        assert!(error.contains("the nearest are overhead,"), "{error}");
        assert_eq!(
            Selection::parse("", "queued"),
            Err(SelectionError::NoKind("queued".to_owned()))
        );
    }
}
