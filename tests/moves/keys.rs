//! Any key that tells rows apart will do.

use crate::scene::{Ends, Report};

fn a_unique_key_without_nulls_stands_in_for_the_primary_key(ends: Ends) {
    let rows = "INSERT INTO t VALUES (NULL, 'b', 1), (NULL, 'a', 1)";
    ends.scene(&format!("CREATE TABLE t (n INT UNIQUE, k VARCHAR(5) NOT NULL UNIQUE, due INT); {rows}")).round_trip("");
    ends.scene(&format!("CREATE TABLE t (n INT UNIQUE, k VARCHAR(5), due INT); {rows}")).round_trip("");
}

fn a_composite_key_is_walked_one_row_at_a_time(ends: Ends) {
    let scene = ends.scene(
        "CREATE TABLE t (v INT, b VARCHAR(5) NOT NULL, a INT NOT NULL, PRIMARY KEY (a, b DESC));
         INSERT INTO t VALUES (1, 'x', 2), (2, 'y', 2), (3, 'x', -1), (4, '', 2), (5, 'it''s', 7)",
    );
    // With the rows kept, a position that failed to advance or skipped a row would show in the count.
    scene.archive("--where 1=1 --batch-rows 1 --keep-source").exits(0).moved(5);
    scene.round_trip("--batch-rows 2");
}

scenarios!([mariadb, mysql84, sqlite]: [
    a_unique_key_without_nulls_stands_in_for_the_primary_key,
    a_composite_key_is_walked_one_row_at_a_time,
]);

mod on_servers {
    use super::*;

    fn only_the_server_orders_keys(ends: Ends) {
        for (kind, values) in [
            ("ENUM('z', 'a', '2', '1')", "'z'; 'a'; '1'; '2'"),
            ("SET('z', 'a')", "''; 'a'; 'z'; 'z,a'"),
            ("VARCHAR(4) COLLATE utf8mb4_unicode_ci", "'B'; 'a'; 'é'; ''; 'a\\t'; '\\\\'"),
            ("CHAR(2) CHARSET latin1", "'Z'; 'å'; 'a'"),
            ("VARBINARY(4)", "X'00'; X'0000'; X'FF'; ''; ' '"),
            ("FLOAT", "0.1; 1234567.875; -1e-30"),
            ("DECIMAL(30,10)", "10000000000000000000.0000000001; 10000000000000000000.0000000002; -1"),
            ("BIGINT UNSIGNED", "18446744073709551615; 18446744073709551614; 0"),
            ("BIT(9)", "0; 256; 49"),
            ("YEAR", "0; 1999; 2000"),
            ("TIME(1)", "'-01:00:00'; '100:00:00'; '00:00:00.5'"),
            ("DATETIME(6)", "'0000-00-00'; '2020-00-15'; '2020-01-01'; '2020-01-01 00:00:00.000001'"),
            ("TIMESTAMP(3)", "'0000-00-00'; '1970-01-01 00:00:01'; '2020-01-01 00:00:00.001'; '2038-01-19 03:14:07'"),
        ] {
            let rows: Vec<String> = values.split("; ").map(|value| format!("({value}, 1), ({value}, 2)")).collect();
            let scene = ends.scene(&format!(
                "CREATE TABLE t (k {kind} NOT NULL, id INT, PRIMARY KEY (k, id)); INSERT INTO t VALUES {}",
                rows.join(", ")
            ));
            println!("{kind}");
            scene.round_trip("--batch-rows 1");
        }
    }

    fn a_key_on_a_prefix_works(ends: Ends) {
        let table = "CREATE TABLE t (k TEXT, v INT, PRIMARY KEY (k(3))); INSERT INTO t VALUES ('abcdef', 1), ('abd', 2), ('', 3)";
        ends.scene(table).round_trip("--batch-rows 1");
    }

    fn an_index_with_ties_and_nulls_is_walked_to_its_end(ends: Ends) {
        let scene = ends.scene(
            "CREATE TABLE t (id INT PRIMARY KEY, state INT, at INT, KEY (state, at));
             INSERT INTO t VALUES (1, 2, NULL), (2, 2, 5), (3, 2, NULL), (4, 2, 5), (5, 1, 9), (6, 3, 1), (7, NULL, 1);
             ANALYZE TABLE t",
        );
        scene.archive("--where 'state IN (1, 2)' --batch-rows 1").exits(0).says("state (state, at)").moved(5);
        assert_eq!(scene.source.table("t"), "6|3|1 7|NULL|1");
    }

    scenarios!([mariadb, mysql84]: [
        only_the_server_orders_keys,
        a_key_on_a_prefix_works,
        an_index_with_ties_and_nulls_is_walked_to_its_end,
    ]);
}

#[test]
fn mariadb_uuid_and_inet_keys_have_an_order_of_their_own() {
    let scene = Ends::mariadb().scene(
        "CREATE TABLE t (k UUID, ip INET6, PRIMARY KEY (k, ip)); INSERT INTO t VALUES
         ('ffffffff-0000-1000-8000-000000000001', '::1'), ('00000000-0000-1000-8000-000000000002', '10::'),
         ('00000000-0000-1000-8000-000000000002', '9::')",
    );
    scene.round_trip("--batch-rows 1");
}
