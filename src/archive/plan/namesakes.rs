//! A unique value that children point at, such as a login, can be given out again once its row is archived. The archive
//! then has two parents for the same children, and nothing says whose each is.

use anyhow::Result;

use super::Member;
use crate::db::{Db, Filter};
use crate::model::refuse;

/// For a restore. `filter` picks the root's rows, where it is known before they are read.
pub async fn refuse_namesakes(archive: &mut Db, members: &[Member], filter: Option<&Filter>) -> Result<()> {
    let dialect = archive.engine.dialect();
    let links = Vec::from_iter(members.iter().flat_map(|member| member.links().map(move |link| (member, link))));
    for (child, link) in links {
        let parent = &members[link.parent];
        let is_within_link = |columns: &[String]| columns.iter().all(|name| link.parent_columns.contains(name));
        let is_unique = parent.production.indexes.iter().any(|index| index.unique && is_within_link(&index.columns()));
        let Some(table) = parent.archive.as_ref().filter(|_| is_unique && !is_within_link(&parent.key)) else {
            continue;
        };
        let list = Vec::from_iter(link.parent_columns.iter().map(|name| dialect.quote(name))).join(", ");
        let (from, scope) = (dialect.table(&table.name), table.scope(&*dialect, ""));
        let wanted = filter.filter(|_| link.parent == 0).map_or("1 = 1", |filter| &filter.sql);
        let repeated = format!("SELECT {list} FROM {from} WHERE 1 = 1{scope} GROUP BY {list} HAVING count(*) > 1");
        if archive.has_over(&from, &format!("({wanted}){scope} AND ({list}) IN ({repeated})"), 0).await? {
            refuse!(
                "rows of {} have the same {}, so their children in {} could come back under the wrong one. \
                 Restore by a where that leaves them out, or give one and its children another value in the archive",
                table.name,
                link.parent_columns.join(", "),
                child.archive_name
            );
        }
    }
    Ok(())
}
