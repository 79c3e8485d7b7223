//! Whether the archive's text outlasts the change of character set that this source is about to make there. Other shards
//! have not made it, and their rows must come back as they left.

use anyhow::Result;

use super::Subject;
use crate::archive::plan::records::shard_shape;
use crate::db::{Column, Db, Kind, SHARD_COLUMN, Table};

/// Each of their codes has one character in Unicode, and returns from it.
const ROUND_TRIPPING: [&str; 4] = ["ascii", "latin1", "utf8", "utf8mb3"];

/// The character set that `own` is about to get, if it is another.
fn next_charset<'a>(db: &Db, own: &Column, column: &'a Column) -> Option<&'a str> {
    let next = column.charset.as_deref().or((column.kind == Kind::Binary).then_some("binary"))?;
    (own.charset.as_deref()? != next && db.engine.dialect().widens(own, column)).then_some(next)
}

/// Whether a value of `shard`, which had the character set `left_in`, would come back as other bytes.
async fn would_change(
    db: &mut Db,
    (archive, own): (&Table, &Column),
    shard: Option<&str>,
    [left_in, next]: [&str; 2],
) -> Result<bool> {
    let is_safe = match next {
        "binary" => own.charset.as_deref() == Some(left_in),
        _ => left_in == next || ROUND_TRIPPING.contains(&left_in),
    };
    if is_safe {
        return Ok(false);
    }
    let dialect = db.engine.dialect();
    let name = dialect.quote(&own.name);
    let [before, after] = [name.clone(), format!("CONVERT({name} USING {next})")]
        .map(|text| format!("CONVERT(CONVERT({text} USING {left_in}) USING binary)"));
    let scope = shard.map(|shard| format!(" AND {} = {}", dialect.quote(SHARD_COLUMN), dialect.text(shard)));
    let differs = format!("NOT ({before} <=> {after}){}", scope.unwrap_or_default());
    Ok(db.has_over(&dialect.table(&archive.name), &differs, 0).await?)
}

pub async fn harm_by_recoding(subject: &mut Subject<'_>) -> Result<Option<String>> {
    let (pairs, own_shard) = (subject.pairs(), subject.request.shard.as_deref());
    let Some(db) = subject.archive.as_deref_mut().filter(|_| !subject.request.is_restore()) else { return Ok(None) };
    for (member, archive) in pairs.into_iter().filter(|(_, archive)| archive.own_mark.is_some()) {
        for column in &member.production.columns {
            let Some(own) = archive.column(&column.name) else { continue };
            let Some(next) = next_charset(db, own, column) else { continue };
            let shards = match own_shard {
                Some(_) => db.shards_in(archive).await?.into_iter().map(Some).collect(),
                None => vec![None],
            };
            // This source's own text was converted as the archive's will be, except to bytes.
            for shard in shards.iter().map(Option::as_deref).filter(|shard| *shard != own_shard || next == "binary") {
                let notes = shard_shape(db, &archive.name, shard).await?.unwrap_or_default().columns;
                let noted =
                    notes.iter().find(|note| note.name == own.name).and_then(|note| note.as_compared()?.charset);
                let Some(left_in) = noted.or(own.charset.clone()) else { continue };
                if would_change(db, (archive, own), shard, [&left_in, next]).await? {
                    let whose = shard.map_or(String::new(), |shard| format!(" of the shard {shard}"));
                    return Ok(Some(format!(
                        "{} is {next} in the source, and converting it in {} would change {left_in} text{whose} for good. \
                         Archive to another table, with dest_table; or once every source has the new type, convert that \
                         column there yourself",
                        own.name, archive.name
                    )));
                }
            }
        }
    }
    Ok(None)
}
