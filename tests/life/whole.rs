//! One life, from the first run to the expiry.

use crate::archive::{Archive, KINDS, Kind, oldest_age};
use crate::scene::Ends;

mod duckdb {
    use super::*;
    scenarios!(crate::scene::Ends, [mariadb, mysql84, postgres, sqlite]: [every_step_of_a_life_is_accounted_for]);
}

fn every_step_of_a_life_is_accounted_for(ends: Ends) {
    for archive in KINDS.map(|kind| Archive::new(ends, kind)) {
        for last in [8, 16, 24] {
            archive.take(&format!("--where 'id <= {last}'"));
            archive.is_accounted_for();
        }
        archive.bring_back("id IN (3, 12)");
        archive.is_accounted_for();
        archive.source.execute("ALTER TABLE t ADD COLUMN note VARCHAR(9) NOT NULL DEFAULT 'new'");
        archive.take("--where 'id <= 28'");
        archive.is_accounted_for();
        archive
            .home
            .run(&archive.filtered("erase --yes", "customer = 2"))
            .exits(0)
            .says("6 rows of")
            .says("12 rows of");
        archive.is_accounted_for();
        archive.take(&format!("--keep-archive {}", oldest_age())).says("expired");
        archive.is_accounted_for();
        assert_eq!(archive.ids("t"), Vec::from_iter((11..=30).filter(|id| id % 5 != 2)));

        let beside = format!("--dest {} --table {}", archive.urls[1], archive.name("t"));
        let by_home = archive.report("", "t");
        if archive.kind == Kind::Files {
            let file = archive.files(".parquet").remove(0);
            let mut content = std::fs::read(&file).unwrap();
            content[10] ^= 1;
            std::fs::write(&file, content).unwrap();
            archive.on_it("verify").exits(1).says(file.to_str().unwrap());
        } else {
            archive.dest.execute(&format!("UPDATE {} SET v = 'b' WHERE id = 15", archive.tables("t")[0]));
            archive.on_it("verify").exits(1).says("the row id=15 was changed");
        }
        std::fs::remove_dir_all(archive.home.root()).unwrap();
        assert_eq!(archive.report(&beside, "t"), by_home);
    }
}
