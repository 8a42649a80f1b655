//! Generates the catalogue of CUPTI's fields. Names and types come from the field enums, and the
//! places in classic records from the structs.

use std::collections::HashMap;
use std::fmt::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use monitor_rig::sim;
use monitor_rig::vendor::Cupti;

use super::header::{Header, identifiers};
use crate::tools;

/// Our kinds, the middle of the name of their field enum, and the stem of their classic struct.
const KINDS: [(&str, &str, &str); 11] = [
    ("Kind::Kernel", "Kernel", "Kernel"),
    ("Kind::Memcpy", "Memcpy", "Memcpy"),
    ("Kind::PeerMemcpy", "Memcpy2", "MemcpyPtoP"),
    ("Kind::Memset", "Memset", "Memset"),
    ("Kind::GraphHostNode", "GraphHostNode", "GraphHostNode"),
    ("Kind::Runtime | Kind::Driver", "Api", "API"),
    (
        "Kind::ExternalCorrelation",
        "ExternalCorrelation",
        "ExternalCorrelation",
    ),
    ("Kind::Overhead", "Overhead", "Overhead"),
    ("Kind::CudaEvent", "CudaEvent", "CudaEvent"),
    (
        "Kind::Synchronization",
        "Synchronization",
        "Synchronization",
    ),
    ("Kind::Environment", "Environment", "Environment"),
];

/// Fields that share a byte in the classic kernel record, with the half that each has.
const NIBBLES: [(&str, &str, u16); 2] = [
    ("cache_config_requested", "cacheConfig", 1),
    ("cache_config_executed", "cacheConfig", 2),
];

struct Field {
    enumerator: String,
    name: String,
    ty: &'static str,
    /// The names that its classic member may have, the likeliest first.
    members: Vec<String>,
    /// The first version that has an id for it, and that id.
    id: Option<(u32, u32)>,
    /// The first version whose classic record has it, and its offset and size there.
    classic: Option<(u32, [u32; 2])>,
}

struct Kind {
    fields: Vec<Field>,
    sizes: Vec<(u32, u32)>,
}

pub fn generate() -> Result<String> {
    let newest = Header::read(
        &Cupti::ALL[Cupti::ALL.len() - 1].include_dirs()?,
        "cupti_activity.h",
    )?;
    let mut kinds = KINDS.map(|(_, enumeration, _)| Kind {
        fields: fields(&newest, enumeration),
        sizes: Vec::new(),
    });
    for release in Cupti::ALL {
        merge(&mut kinds, release)
            .with_context(|| format!("cannot read the headers of CUPTI {release}"))?;
    }

    let mut out = String::from(PREAMBLE);
    for ((pattern, ..), kind) in KINDS.iter().zip(&kinds) {
        writeln!(out, "        {pattern} => const {{ &[")?;
        for (position, field) in (0..).zip(&kind.fields) {
            let (since, id) = field
                .id
                .with_context(|| format!("{} has no id", field.enumerator))?;
            ensure!(
                id == position,
                "the ids of {pattern} have a gap at {}",
                field.enumerator
            );
            let nibble = NIBBLES
                .iter()
                .find(|(name, ..)| *name == field.name)
                .map_or(0, |(.., nibble)| *nibble);
            let classic = field
                .classic
                .map_or("None".to_owned(), |(since, [offset, size])| {
                    format!("Some(classic({since}, {offset}, {size}, {nibble}))")
                });
            writeln!(
                out,
                "            field({id}, {:?}, Type::{}, {since}, {classic}),",
                field.name, field.ty
            )?;
        }
        out += "        ] },\n";
    }
    out +=
        "    }\n}\n\n/// Each length of the classic record, with the first version that has it.\n";
    out += "pub(super) fn classic_sizes(kind: Kind) -> &'static [(u32, u16)] {\n    match kind {\n";
    for ((pattern, ..), kind) in KINDS.iter().zip(&kinds) {
        writeln!(out, "        {pattern} => &{:?},", kind.sizes)?;
    }
    Ok(out + "    }\n}\n")
}

const PREAMBLE: &str =
    "#![allow(clippy::match_same_arms, clippy::too_many_lines, clippy::unreadable_literal)]

use super::{Classic, Field, Kind, Type};

const fn field(id: u16, name: &'static str, ty: Type, since: u32, classic: Option<Classic>) -> Field {
    Field { id, name, ty, since, classic }
}

const fn classic(since: u32, offset: u16, size: u16, nibble: u16) -> Classic {
    Classic { since, offset, size, nibble }
}

pub(super) fn fields(kind: Kind) -> &'static [Field] {
    match kind {
";

/// The header documents each field with the declaration of its value, such as `uint16_t
/// registersPerThread;`.
fn fields(header: &Header, enumeration: &str) -> Vec<Field> {
    let mut fields = Vec::<Field>::new();
    for (enumerator, declaration) in
        header.documented_enumerators(&format!("CUpti_Activity{enumeration}FieldIds"))
    {
        let Some((_, name)) = enumerator
            .split_once("_FIELD_")
            .filter(|(_, name)| *name != "MAX")
        else {
            continue;
        };
        let name = name.to_lowercase();
        let ty = match identifiers(declaration)
            .find(|word| *word != "const")
            .unwrap_or_default()
        {
            "char" if declaration.contains('*') => "String",
            _ if declaration.contains('*') => "Pointer",
            "union" => "Union",
            "float" | "double" => "Float",
            word if word.starts_with("int") => "Signed",
            _ => "Unsigned",
        };
        // One comment repeats the member of the field before it.
        let declared = identifiers(declaration).next_back().map(str::to_owned);
        let mut members = Vec::new();
        if let Some((_, member, _)) = NIBBLES.iter().find(|(field, ..)| *field == name) {
            members.push((*member).to_owned());
        }
        if let Some(member) = declared
            && fields.iter().all(|field| !field.members.contains(&member))
        {
            members.push(member);
        }
        members.push(name.replace('_', ""));
        fields.push(Field {
            enumerator: enumerator.to_owned(),
            name,
            ty,
            members,
            id: None,
            classic: None,
        });
    }
    fields
}

/// The C expressions whose values give one release's sizes, offsets and ids, each with a key.
fn questions(kinds: &[Kind], release: Cupti, header: &Header) -> Vec<(String, String)> {
    let mut questions = vec![("version".to_owned(), "CUPTI_API_VERSION".to_owned())];
    for ((_, enumeration, stem), kind) in KINDS.iter().zip(kinds) {
        let Some(typedef) = header.newest_struct(&format!("CUpti_Activity{stem}")) else {
            continue;
        };
        questions.push((format!("size {stem}"), format!("sizeof({typedef})")));
        let members = header.members(&typedef);
        let enumerators =
            header.documented_enumerators(&format!("CUpti_Activity{enumeration}FieldIds"));
        for Field {
            enumerator,
            members: candidates,
            ..
        } in &kind.fields
        {
            if release >= Cupti::V13_3 && enumerators.iter().any(|(name, _)| name == enumerator) {
                questions.push((format!("id {enumerator}"), enumerator.clone()));
            }
            if let Some(member) = candidates.iter().find_map(|name| {
                members
                    .iter()
                    .find(|member| member.eq_ignore_ascii_case(name))
            }) {
                questions.push((
                    format!("offset {enumerator}"),
                    format!("offsetof({typedef}, {member})"),
                ));
                questions.push((
                    format!("size {enumerator}"),
                    format!("sizeof((({typedef} *)0)->{member})"),
                ));
            }
        }
    }
    questions
}

/// Adds what the compiler says of one release. It fails if a field has moved since an earlier one.
fn merge(kinds: &mut [Kind], release: Cupti) -> Result<()> {
    let includes = release.include_dirs()?;
    let header = Header::read(&includes, "cupti_activity.h")?;
    let answers = ask_compiler(&includes, questions(kinds, release, &header))?;
    // Updates of a release count up in the last two digits.
    let version = match answers["version"] {
        version @ 10_000.. => version / 100 * 100,
        version => version,
    };
    for ((.., stem), kind) in KINDS.iter().zip(kinds) {
        if let Some(&size) = answers
            .get(&format!("size {stem}"))
            .filter(|size| kind.sizes.last().is_none_or(|(_, last)| last != *size))
        {
            kind.sizes.push((version, size));
        }
        for field in &mut kind.fields {
            let answer = |what| {
                answers
                    .get(&format!("{what} {}", field.enumerator))
                    .copied()
            };
            let id = answer("id");
            let place = answer("offset").zip(answer("size")).map(<[u32; 2]>::from);
            field.id = field.id.or(id.map(|id| (version, id)));
            field.classic = field.classic.or(place.map(|place| (version, place)));
            ensure!(
                field.id.map(|(_, id)| id) == id && field.classic.map(|(_, place)| place) == place,
                "{} has moved",
                field.enumerator
            );
        }
    }
    Ok(())
}

/// The values of constant C expressions, by key.
fn ask_compiler(
    includes: &[std::path::PathBuf],
    questions: Vec<(String, String)>,
) -> Result<HashMap<String, u32>> {
    let mut program = String::from(
        "#include <cupti.h>\n#include <stddef.h>\n#include <stdio.h>\nint main(void) {\n",
    );
    for (_, expression) in &questions {
        writeln!(program, "printf(\"%u\\n\", (unsigned)({expression}));")?;
    }
    let folder = tempfile::tempdir()?;
    let source = folder.path().join("questions.c");
    std::fs::write(&source, program + "}\n")?;
    let flags: Vec<_> = includes
        .iter()
        .map(|folder| format!("-isystem{}", folder.display()))
        .collect();
    let answers = tools::output(&mut Command::new(sim::compile(
        &[source],
        &flags,
        "questions",
    )?))?;
    questions
        .into_iter()
        .zip(answers.lines())
        .map(|((key, _), answer)| Ok((key, answer.parse()?)))
        .collect()
}
