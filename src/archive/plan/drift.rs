//! Filters on an archive table whose source has changed since rows last left it.

use anyhow::Result;

use super::{check_filter_on_archive, check_old_labels, reused_name, shape_of};
use crate::db::{Db, Index, Kind, Table, has_untraceable_labels};
use crate::model::{Expression, Syntax, refuse};

/// Refuses a filter that names a column which the source has since come to compare otherwise than the archive.
pub async fn check_drift(db: &mut Db, archive: &Table, expression: &Expression, source: &Table) -> Result<()> {
    let dialect = db.engine.dialect();
    check_old_labels(db, archive, expression, Some(source)).await?;
    for then in shape_of(db, &archive.name).await?.unwrap_or_default().columns {
        let Some((now, archived)) = source.column(&then.name).zip(archive.column(&then.name)) else { continue };
        let has_lost_label = now.kind == Kind::Choice && archived.kind == Kind::Choice && !dialect.fits(archived, now);
        let compares_alike = archived.spelling() == now.spelling()
            || archived.charset.is_some()
            || matches!(now.kind, Kind::Choice | Kind::Json)
            || matches!(dialect.syntax(), Syntax::MySql { .. }) && archived.kind == now.kind && now.is_date();
        let is_retyped =
            then.declared != now.declared && archived.declared != now.declared && (!compares_alike || has_lost_label);
        let is_recollated = then.as_compared().is_some_and(|then| then.collation != now.collation)
            && archived.collation != now.collation;
        let is_relabelled = archived.labels != now.labels && has_untraceable_labels(&then.labels, &now.labels);
        if expression.names(&then.name) && (is_retyped || is_recollated || is_relabelled) {
            refuse!(
                "{} has been changed in {}, so the filter could pick other rows in {}; change it there too, or go by other columns",
                then.name,
                source.name,
                archive.name
            );
        }
    }
    Ok(())
}

/// The same for a command that is no move, and so has not looked at the source in any other way.
pub async fn check_names_and_drift(
    [db, source_db]: [&mut Db; 2],
    archive: &Table,
    expression: &Expression,
    source: &Table,
) -> Result<()> {
    let then = shape_of(db, &archive.name).await?.unwrap_or_default().columns;
    let (key, mut unnamed) = (source.key().map(Index::columns).unwrap_or_default(), Vec::new());
    loop {
        let in_archive = |name: &str| archive.column(name).is_some() && unnamed.iter().all(|own| own != name);
        let Some(reuse) = reused_name(source_db, (source, &key), &then, &in_archive).await? else { break };
        if reuse.is_named_by(expression) {
            refuse!(
                "the column {} of {} does not seem to be the one in {}; rename it there too, or go by other columns",
                reuse.name,
                source.name,
                archive.name
            );
        }
        unnamed.push(reuse.name);
    }
    check_filter_on_archive(expression, db.engine.dialect().syntax(), source, archive)?;
    check_drift(db, archive, expression, source).await
}
