//! Changes to a source that is still the same one, and that the operator must look at before it goes on.

use anyhow::Result;

use super::family::visible;
use super::source::{ADOPT, SourceNote};
use crate::archive::Request;
use crate::archive::plan::Member;
use crate::archive::plan::renamed_children::is_named;
use crate::db::Db;
use crate::model::Direction;

impl SourceNote {
    /// Why the rows of a table with no key do not move unasked once another server has taken this one's place.
    fn twins_refusal(&self, production: &Db, ours: &Self, request: &Request, root: &Member) -> Option<String> {
        let has_moved = self.server.id != ours.server.id && !production.server().has_been(&self.server.id);
        (root.is_keyless() && has_moved && self.is_of(ours, request) && !request.adopts).then(|| {
            format!(
                "{} has no key, and its server has been replaced, as by a failover. Rows whose deletes the new one lacked \
                 would be doubled. Purge any that {} has already; then {ADOPT}",
                self.table, root.archive_name
            )
        })
    }

    /// Why this source, which is `ours` now, has changed too much to go on unasked.
    pub async fn refusal_of_change(
        &self,
        production: &mut Db,
        ours: &Self,
        request: &Request,
        members: &[Member],
    ) -> Result<Option<String>> {
        match self.twins_refusal(production, ours, request, &members[0]) {
            None if self.is_of(ours, request) => self.stranding_refusal(production, request, members).await,
            twins => Ok(twins),
        }
    }

    pub fn note_children(&mut self, request: &Request, members: &[Member]) {
        let names = members[1..].iter().map(|member| &member.production.name);
        let found = names.filter(|name| !is_named(request, &members[0].production.name, name)).cloned().collect();
        self.found_children =
            (request.selection.with_children && request.direction == Direction::Archive).then_some(found);
    }

    /// Why `with_children` is refused where a child has lost its foreign key, as when its parent was swapped for a copy.
    async fn stranding_refusal(
        &self,
        production: &mut Db,
        request: &Request,
        members: &[Member],
    ) -> Result<Option<String>> {
        let is_asked = request.selection.with_children && request.direction == Direction::Archive && !request.adopts;
        for child in self.found_children.iter().flatten().filter(|_| is_asked) {
            let is_taken =
                |member: &Member| member.production.covers(child) || member.production.ancestors.contains(child);
            // Another partition of the source can have other children.
            if !members.iter().any(is_taken)
                && !members[0].production.is_partition
                && visible(production, child).await?.is_some()
            {
                return Ok(Some(format!(
                    "no foreign key makes {child} a child of {} any more, so its rows would be left behind. Add the key \
                     again, or name it, as in child '{child}(columns)=PARENT(columns)'; if it is no child now, {ADOPT}",
                    self.table
                )));
            }
        }
        Ok(None)
    }
}
