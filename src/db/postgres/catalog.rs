//! What the server's catalog says about tables. A [`TableName`]'s `database` is the schema.

use super::session::Postgres;
use super::values::quoted;
use super::wire::Record;
use super::{heirs, types};
use crate::db::{
    DbError, DbResult, Dialect, Failure, ForeignKey, Index, IndexPart, OWN_MARK, Privilege, Reference, Table,
    TableFacts, TableName, TriggerEvent,
};

/// The planner's figure, or the running count for a table that was never analysed.
pub(super) const ROWS: &str =
    "CASE WHEN relkind <> 'r' THEN 0 WHEN reltuples > 0 THEN reltuples::int8 ELSE pg_stat_get_live_tuples(oid) END";

/// Goes down through domains and arrays to the type at the bottom. A rewrite of the table forgets the value that old
/// rows were given; for a NOT NULL column, a constant default is then taken for it.
const COLUMNS: &str = ", layers AS (
        SELECT attnum, atttypid AS type, atttypmod AS modifier, 0 AS arrays, 0 AS depth
        FROM pg_attribute WHERE attrelid = (SELECT oid FROM root) AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT attnum, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
            CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, arrays + (typtype <> 'd')::int, depth + 1
        FROM layers JOIN pg_type t ON t.oid = type
        WHERE typtype = 'd' OR EXISTS (SELECT FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid))
    SELECT DISTINCT ON (attnum) attname AS name, (SELECT oid::bigint FROM root) * 65536 + attnum AS number, format_type(type, modifier) || repeat('[]', arrays) AS declared,
        typtype = 'e' AS is_enum, attnotnull AS required, attgenerated <> '' AS generated,
        attidentity <> '' AS counts_up, atthasdef AS has_default, attributes, labels,
        t.typname = 'seg' OR prints_short AS prints_short,
        (SELECT collname FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic) AS loose_collation,
        (SELECT CASE collname WHEN 'default' THEN lower(replace(datcollate, '-', '')) ELSE lower(collname) END
         FROM pg_collation, pg_database WHERE pg_collation.oid = attcollation AND datname = current_database()) AS sort_order,
        coalesce(
            (SELECT quote_literal(array_to_string(old.attmissingval, '')) FROM tree JOIN pg_attribute old ON old.attrelid = tree.oid
             WHERE old.attname = a.attname AND old.atthasmissing LIMIT 1),
            (SELECT substring(pg_get_expr(adbin, adrelid) FROM $$^('.*'(?=::)|[0-9.]+$|true$|false$)$$) FROM pg_attrdef
             WHERE adrelid = attrelid AND adnum = attnum AND attnotnull AND attgenerated = '')) AS backfill
    FROM layers JOIN pg_attribute a USING (attnum) JOIN pg_type t ON t.oid = type LEFT JOIN LATERAL (
        WITH RECURSIVE within AS (
            SELECT t.oid AS type, '{}'::int[] AS path, NULL::bigint AS number, NULL::name AS name
            UNION ALL
            SELECT coalesce(f.atttypid, nullif(k.typbasetype, 0), (SELECT rngsubtype FROM pg_range WHERE rngtypid = k.oid), k.typelem),
                path || f.attnum::int, f.attrelid::bigint * 65536 + f.attnum, f.attname
            FROM within JOIN pg_type k ON k.oid = within.type
                LEFT JOIN pg_attribute f ON f.attrelid = k.typrelid AND f.attnum > 0 AND NOT f.attisdropped)
        SELECT (SELECT json_agg(json_build_object('number', number, 'name', name) ORDER BY path) FROM within WHERE number IS NOT NULL) AS attributes,
            (SELECT json_agg(json_build_object('enum_id', enumtypid::text, 'id', e.oid::bigint, 'name', enumlabel) ORDER BY enumtypid, enumsortorder)
             FROM pg_enum e WHERE enumtypid IN (SELECT within.type FROM within)) AS labels,
            EXISTS (SELECT FROM within JOIN pg_type k ON k.oid = within.type WHERE k.typname IN ('xml', 'seg')) AS prints_short
        WHERE t.typtype IN ('c', 'e', 'r')) parts ON true
    WHERE attrelid = (SELECT oid FROM root) ORDER BY attnum, depth DESC";

/// A part is plain if a bare ORDER BY gives its order: by the column's own collation, operators and place for NULL.
pub(super) const INDEX_PARTS: &str =
    "SELECT indrelid AS owner, relname AS name, indisprimary AS is_primary, indisunique AS is_unique, attname AS part,
        indoption[ordinal] = 3 AS descending,
        indoption[ordinal] IN (0, 3) AND opcdefault AND indcollation[ordinal] = attcollation AS plain
    FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am m ON m.oid = relam
        CROSS JOIN generate_series(0, indnkeyatts - 1) ordinal JOIN pg_opclass o ON o.oid = indclass[ordinal]
        LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[ordinal]
    WHERE indrelid IN (SELECT oid FROM root) AND indisvalid AND indpred IS NULL AND amname = 'btree'
    ORDER BY indrelid, NOT indisprimary, relname, ordinal";

/// Only names and numbers, which no setting prints otherwise. A foreign key to the table shows as its triggers.
/// One more partition like the others changes nothing.
const DEFINITION: &str = "SELECT concat_ws(E'\\n', oid,
    (SELECT string_agg(concat_ws(' ', attnum, attname, atttypid, atttypmod, attnotnull, attcollation, attgenerated), ','
        ORDER BY attnum) FROM pg_attribute WHERE attrelid = root.oid AND attnum > 0 AND NOT attisdropped),
    (SELECT array_agg(indexrelid ORDER BY indexrelid) FROM pg_index WHERE indrelid = root.oid AND indisvalid),
    (SELECT array_agg(DISTINCT concat(oid = root.oid, relkind, relpersistence, relispartition, relrowsecurity,
        relforcerowsecurity, relhasrules)) FROM tree JOIN pg_class USING (oid)),
    (SELECT max((SELECT count(*) FROM pg_attribute WHERE attrelid = tree.oid AND attnum > 0 AND NOT attisdropped))
         FROM tree JOIN pg_class USING (oid) WHERE NOT relispartition),
    (SELECT 'subscribed' FROM tree JOIN pg_subscription_rel ON srrelid = tree.oid LIMIT 1),
        (SELECT array_agg(DISTINCT concat(tgname, tgenabled)) FROM tree JOIN pg_trigger ON tgrelid = tree.oid)) AS definition
    FROM root";

/// A partition has its own copy of its parent's foreign keys, at either end.
const REFERENCES: &str =
    ", keys AS (SELECT * FROM pg_constraint WHERE contype = 'f' AND confrelid IN (SELECT oid FROM tree))
    SELECT k.oid, nspname AS schema, relname AS name, own.attname AS own, parents.attname AS parents
    FROM keys k JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace
        CROSS JOIN generate_subscripts(conkey, 1) ordinal
        JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = conkey[ordinal]
        JOIN pg_attribute parents ON parents.attrelid = confrelid AND parents.attnum = confkey[ordinal]
    WHERE conparentid NOT IN (SELECT oid FROM keys) ORDER BY nspname, relname, k.oid, ordinal";

const FOREIGN_KEYS: &str =
    ", keys AS (SELECT * FROM pg_constraint WHERE contype = 'f' AND conrelid IN (SELECT oid FROM tree))
    SELECT k.oid, nspname AS schema, relname AS name, own.attname AS own, parents.attname AS parents,
        confdeltype IN ('c', 'n', 'd') AS follows_deletes, confdeltype IN ('n', 'd') AS outlives_parent
    FROM keys k JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = relnamespace
    CROSS JOIN generate_subscripts(conkey, 1) ordinal
    JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = conkey[ordinal]
    JOIN pg_attribute parents ON parents.attrelid = confrelid AND parents.attnum = confkey[ordinal]
    WHERE conparentid NOT IN (SELECT oid FROM keys) ORDER BY k.oid, ordinal";

/// The tables above it, the nearest first, and at height 0 those below it.
const KIN: &str = ", above AS (SELECT oid, 0 AS height FROM root
        UNION SELECT inhparent, height + 1 FROM pg_inherits JOIN above ON inhrelid = above.oid)
    SELECT nspname AS schema, relname AS name, height, obj_description(kin.oid, 'pg_class') AS comment
    FROM (SELECT * FROM above UNION SELECT oid, 0 FROM tree) kin JOIN pg_class USING (oid)
        JOIN pg_namespace n ON n.oid = relnamespace
    WHERE kin.oid <> (SELECT oid FROM root) ORDER BY height, relname";

/// Starts a query with `root`, the table, and `tree`, the table with its partitions or heirs. It takes no lock on them.
pub(super) fn about(name: &TableName) -> String {
    format!(
        "WITH RECURSIVE root AS (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE nspname = {} AND relname = {}),
        tree AS (SELECT oid FROM root UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid) ",
        quoted(&name.database),
        quoted(&name.table)
    )
}

fn in_schema(schema: Option<&str>) -> String {
    let of_users = || "nspname !~ '^pg_' AND nspname <> 'information_schema'".to_owned();
    schema.map_or_else(of_users, |name| format!("nspname = {}", quoted(name)))
}

pub(super) fn indexes(parts: &[Record]) -> Vec<Index> {
    let part = |part: &Record| IndexPart {
        column: part.text("part").to_owned(),
        prefix: None,
        descending: part.is("descending"),
    };
    let index = |parts: &[Record]| Index {
        name: parts[0].text("name").to_owned(),
        primary: parts[0].is("is_primary"),
        unique: parts[0].is("is_unique"),
        parts: parts.iter().map(part).collect(),
    };
    let whole = parts.chunk_by(|a, b| a.text("name") == b.text("name"));
    whole.filter(|parts| parts.iter().all(|part| part.is("plain"))).map(index).collect()
}

impl Postgres {
    pub(super) async fn list_names(&mut self, schema: Option<&str>) -> DbResult<Vec<TableName>> {
        let sql = format!(
            "SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND NOT relispartition AND {}
                AND has_table_privilege(c.oid, 'SELECT') ORDER BY 1, 2",
            in_schema(schema)
        );
        let name = |row: &Record| TableName { database: row.text("nspname").into(), table: row.text("relname").into() };
        Ok(self.records(&sql).await?.iter().map(name).collect())
    }

    pub(super) async fn list_tables(&mut self, schema: Option<&str>) -> DbResult<Vec<TableFacts>> {
        let scope = in_schema(schema);
        let sql = format!(
            "SELECT nspname AS schema, relname AS name, sum(rows) AS rows, sum(pg_total_relation_size(part)) AS bytes
             FROM (SELECT coalesce(pg_partition_root(oid), oid) AS top, {ROWS} AS rows, oid AS part
                   FROM pg_class WHERE relkind IN ('r', 'p') AND relpersistence <> 't') parts
                JOIN pg_class c ON c.oid = top JOIN pg_namespace n ON n.oid = relnamespace
             WHERE {scope} AND has_table_privilege(top, 'SELECT') GROUP BY 1, 2 ORDER BY 4 DESC, 2"
        );
        let facts = |row: &Record| TableFacts {
            database: row.text("schema").to_owned(),
            table: row.text("name").to_owned(),
            rows: row.number("rows"),
            bytes: row.number("bytes"),
        };
        let mut tables = Vec::from_iter(self.records(&sql).await?.iter().map(facts));
        if self.has_citus() {
            self.add_sizes_on_workers(&mut tables).await?;
        }
        Ok(tables)
    }

    fn unfitness(&self, facts: &Record) -> Option<String> {
        let account = self.dialect.quote(self.facts.text("account"));
        Some(match facts.text("kind") {
            "v" | "m" => "is a view; name the table beneath it".to_owned(),
            "f" => "is a foreign table, whose rows live elsewhere; connect to the server that has them".to_owned(),
            kind if kind != "r" && kind != "p" => "is not a table".to_owned(),
            _ if let Some(heir) = facts.get("wider_heir") => {
                format!(
                    "has the inheritance child {heir}, whose further columns would be lost; archive each child by its own name"
                )
            }
            _ if let Some(part) = facts.get("foreign_part") => {
                format!("has the foreign partition {part}, whose rows live elsewhere; name the other partitions")
            }
            _ if let Some(part) = facts.get("columnar") => format!(
                "keeps rows in columnar storage, where they can be neither locked nor deleted; run SELECT alter_table_set_access_method({}, 'heap')",
                quoted(part)
            ),
            _ if facts.is("hides_rows") => format!(
                "has row-level security, which would hide rows from this account; run ALTER ROLE {account} BYPASSRLS"
            ),
            _ if let Some(rule) = facts.get("rule") => {
                format!("has the rule {rule}, which rewrites inserts or deletes; drop or disable it")
            }
            _ => return None,
        })
    }

    pub(super) async fn describe_table(&mut self, asked: &TableName) -> DbResult<Option<Table>> {
        let about = about(asked);
        // Read first: if the table changes after this, the definition is stale and the next batch notices.
        let definition = self.show_definition(asked).await?;
        let sql = format!(
            "{about}, parts AS (SELECT * FROM tree JOIN pg_class USING (oid))
             SELECT relname AS name, relkind AS kind, relispartition AS is_partition, obj_description(oid, 'pg_class') AS comment,
                has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'SELECT') AS readable,
                row_security_active(oid) AS hides_rows, (SELECT sum({ROWS}) FROM parts) AS rows,
                EXISTS (SELECT FROM parts WHERE oid <> root.oid AND NOT relispartition) AS has_heirs,
                (SELECT min(parts.oid::regclass::text) FROM parts JOIN pg_attribute own ON attrelid = parts.oid
                 WHERE NOT relispartition AND attnum > 0 AND NOT attisdropped
                     AND attname NOT IN (SELECT attname FROM pg_attribute WHERE attrelid = root.oid)) AS wider_heir,
                (SELECT min(oid::regclass::text) FROM parts WHERE relkind = 'f') AS foreign_part,
                (SELECT min(oid::regclass::text) FROM parts WHERE relkind = 'r' AND relpersistence <> 'p') AS unlogged,
                (SELECT min(parts.oid::regclass::text) FROM parts JOIN pg_am m ON m.oid = relam WHERE amname = 'columnar') AS columnar,
                (SELECT min(rulename::text) FROM pg_rewrite
                 WHERE ev_class = root.oid AND ev_type IN ('3', '4') AND ev_enabled <> 'D') AS rule
             FROM root JOIN pg_class USING (oid)"
        );
        let Some(facts) = self.records(&sql).await?.pop() else { return Ok(None) };
        if !facts.is("readable") {
            let grant = self.grant_for(asked, &[Privilege::Select]).await?.unwrap_or_default();
            let message = format!("this account may not read {asked} on {}; run {grant}", self.server.name);
            return Err(DbError::new(Failure::Denied, message));
        }
        let mut table = Table {
            name: asked.beside(facts.text("name")),
            unfit: self.unfitness(&facts),
            volatile: facts
                .get("unlogged")
                .map(|part| format!("is unlogged, so a crash empties it; run ALTER TABLE {part} SET LOGGED")),
            own_mark: facts.get("comment").filter(|comment| comment.starts_with(OWN_MARK)).map(str::to_owned),
            estimated_rows: facts.number("rows"),
            is_partition: facts.is("is_partition"),
            // A domain, a default or a function that is falsely IMMUTABLE can go by the zone too.
            computes: !facts.text("comment").starts_with(OWN_MARK),
            definition,
            ..Table::default()
        };
        if table.unfit.is_none() && self.has_citus() {
            self.add_distribution(&mut table).await?;
        }
        let bars_reading = ["wider_heir", "foreign_part", "columnar"].iter().any(|bar| facts.get(bar).is_some());
        table.can_refer = facts.get("rule").is_some()
            && ["r", "p"].contains(&facts.text("kind"))
            && !(bars_reading || facts.is("hides_rows") || self.has_citus());
        if table.unfit.is_some() && !table.can_refer {
            return Ok(Some(table));
        }
        table.columns = self.records(&format!("{about}{COLUMNS}")).await?.iter().map(types::column).collect();
        for label in table.columns.iter_mut().flat_map(|column| &mut column.labels) {
            label.enum_id = [self.facts.text("system"), self.facts.text("database_id"), &label.enum_id].join(":");
        }
        table.indexes = indexes(&self.records(&format!("{about}{INDEX_PARTS}")).await?);
        for kin in self.records(&format!("{about}{KIN}")).await? {
            let name = TableName { database: kin.text("schema").to_owned(), table: kin.text("name").to_owned() };
            if kin.number("height") == 0 && kin.text("comment").starts_with(OWN_MARK) {
                table.attached_archives.push(name.clone());
            }
            if kin.number("height") > 0 { &mut table.ancestors } else { &mut table.partitions }.push(name);
        }
        if facts.is("has_heirs") {
            heirs::add_heir_column(&mut table);
        }
        if !table.partitions.is_empty() && table.key().is_none() {
            self.add_common_indexes(&mut table).await?;
        }
        // Columns are matched without case, so one of such a pair would stand in for the other.
        let twin = table.columns.iter().find(|column| table.column(&column.name) != Some(column));
        if let Some(twin) = twin {
            table.unfit = Some(format!("has two columns named {} but for case; rename one", twin.name));
        }
        Ok(Some(table))
    }

    pub(super) async fn show_definition(&mut self, name: &TableName) -> DbResult<String> {
        let distribution = if self.has_citus() { self.show_distribution(name).await? } else { String::new() };
        Ok(self.record(&(about(name) + DEFINITION)).await?.text("definition").to_owned() + &distribution)
    }

    pub(super) async fn foreign_keys_to(&mut self, name: &TableName) -> DbResult<Vec<Reference>> {
        let reference = |parts: &[Record]| {
            let names = |field: &str| parts.iter().map(|part| part.text(field).to_owned()).collect();
            let [database, table] = ["schema", "name"].map(|field| parts[0].text(field).to_owned());
            Reference { from: TableName { database, table }, columns: names("own"), parent_columns: names("parents") }
        };
        let parts = self.records(&(about(name) + REFERENCES)).await?;
        Ok(parts.chunk_by(|a, b| a.text("oid") == b.text("oid")).map(reference).collect())
    }

    pub(super) async fn declared_keys(&mut self, name: &TableName) -> DbResult<Vec<ForeignKey>> {
        let key = |parts: &[Record]| {
            let names = |field: &str| parts.iter().map(|part| part.text(field).to_owned()).collect();
            let [database, table] = ["schema", "name"].map(|field| parts[0].text(field).to_owned());
            ForeignKey {
                columns: names("own"),
                parent: TableName { database, table },
                parent_columns: names("parents"),
                outlives_parent: parts[0].is("outlives_parent"),
                follows_deletes: parts[0].is("follows_deletes"),
            }
        };
        let parts = self.records(&(about(name) + FOREIGN_KEYS)).await?;
        Ok(parts.chunk_by(|a, b| a.text("oid") == b.text("oid")).map(key).collect())
    }

    pub(super) async fn trigger_names(&mut self, name: &TableName, event: TriggerEvent) -> DbResult<Vec<String>> {
        let bit = match event {
            TriggerEvent::Insert => 4,
            TriggerEvent::Delete => 8,
            TriggerEvent::Update => 16,
        };
        // A foreign key's action fires the statement triggers of its table even where it finds no row.
        let sql = format!(
            "{}, fired AS (SELECT oid AS fired_on, {bit} AS event, 0 AS passed FROM tree
                UNION SELECT conrelid, CASE confdeltype WHEN 'c' THEN 8 ELSE 16 END, 1 FROM tree JOIN pg_constraint ON confrelid = tree.oid
                WHERE {bit} = 8 AND confdeltype IN ('c', 'n', 'd'))
             SELECT DISTINCT tgname FROM fired JOIN pg_trigger ON tgrelid = fired_on
             WHERE NOT tgisinternal AND tgtype & event <> 0 AND tgtype & passed = 0
                AND (tgenabled IN ('O', 'A') OR tgenabled = 'R' AND current_setting('session_replication_role') = 'replica') ORDER BY 1",
            about(name)
        );
        Ok(self.records(&sql).await?.iter().map(|trigger| trigger.text("tgname").to_owned()).collect())
    }
}
