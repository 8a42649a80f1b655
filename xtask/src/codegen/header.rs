//! Just enough reading of C headers to list names. Sizes and offsets are left to the compiler.

use std::path::PathBuf;

use anyhow::{Context, Result};

pub struct Header {
    text: String,
    /// The text without comments.
    code: String,
}

impl Header {
    pub fn read(folders: &[PathBuf], name: &str) -> Result<Self> {
        let bytes = folders
            .iter()
            .find_map(|folder| std::fs::read(folder.join(name)).ok())
            .with_context(|| format!("no header {name}"))?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let mut pieces = text.split("/*");
        let mut code = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            if let Some((_, after_comment)) = piece.split_once("*/") {
                code += after_comment;
            }
        }
        Ok(Self { text, code })
    }

    /// The enumerators with this prefix that are given a number.
    pub fn enumerators<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, i64)> {
        self.code
            .lines()
            .filter(move |line| line.trim().starts_with(prefix))
            .filter_map(|line| {
                let (name, value) = line.split_once('=')?;
                let value = value.trim().trim_end_matches(',');
                let number = match value.strip_prefix("0x") {
                    Some(hex) => i64::from_str_radix(hex, 16),
                    None => value.parse(),
                };
                Some((name.trim(), number.ok()?))
            })
    }

    /// Each enumerator of a typedef, with the first line of the comment above it.
    pub fn documented_enumerators(&self, typedef: &str) -> Vec<(&str, &str)> {
        let entries = body(&self.text, "typedef enum", typedef)
            .unwrap_or_default()
            .split("/**")
            .skip(1);
        let mut enumerators = Vec::new();
        for entry in entries {
            if let Some((comment, code)) = entry.split_once("*/")
                && let Some(name) = identifiers(code).next()
                && let Some(line) = comment
                    .trim_start_matches(['*', ' ', '\r', '\n'])
                    .lines()
                    .next()
            {
                enumerators.push((name, line.trim()));
            }
        }
        enumerators
    }

    /// The typedef `stem` or `stemN` with the highest N.
    pub fn newest_struct(&self, stem: &str) -> Option<String> {
        let mut names = (2..40)
            .rev()
            .map(|revision| format!("{stem}{revision}"))
            .chain([stem.to_owned()]);
        names.find(|name| body(&self.code, "typedef struct", name).is_some())
    }

    /// The functions in one of HSA's tables, in order.
    pub fn table_slots(&self, table: &str) -> Vec<&str> {
        let body = self
            .code
            .split_once(&format!("struct {table} {{"))
            .and_then(|(_, rest)| rest.split_once("};"))
            .unwrap_or_default()
            .0;
        body.split(';')
            .filter_map(|member| identifiers(member).next_back()?.strip_suffix("_fn"))
            .collect()
    }

    /// The names of a struct's own members.
    pub fn members(&self, typedef: &str) -> Vec<&str> {
        let mut depth = 0;
        let statements = body(&self.code, "typedef struct", typedef)
            .unwrap_or_default()
            .split(';');
        let mut members = Vec::new();
        for statement in statements {
            depth += statement.matches('{').count() as isize;
            depth -= statement.matches('}').count() as isize;
            if depth == 1
                && let Some(name) = identifiers(statement).next_back()
            {
                members.push(name);
            }
        }
        members
    }
}

/// From `opening` to the closing brace of the typedef called `name`.
fn body<'a>(text: &'a str, opening: &str, name: &str) -> Option<&'a str> {
    let end = text.find(&format!("}} {name};"))?;
    Some(&text[text[..end].rfind(opening)?..end])
}

pub fn identifiers(code: &str) -> impl DoubleEndedIterator<Item = &str> {
    code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with(|c: char| c.is_ascii_alphabetic()))
}
