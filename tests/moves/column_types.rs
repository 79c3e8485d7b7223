//! Random tables with a column of every type.
//! `STOWDECK_TEST_SEED` and `STOWDECK_TEST_TABLES` choose other tables, or more.

use fastrand::Rng;

use crate::scene::Ends;

/// A column's type, and a maker of SQL values for it.
type ColumnType = (String, Box<dyn Fn(&mut Rng) -> String>);

fn of(declared: impl Into<String>, value: impl Fn(&mut Rng) -> String + 'static) -> ColumnType {
    (declared.into(), Box::new(value))
}

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

fn digits(rng: &mut Rng, most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| pick(rng, &['0', '0', '9', '1', '5', '7'])).collect()
}

fn bytes(rng: &mut Rng, most: usize) -> String {
    let byte = |rng: &mut Rng| if rng.bool() { rng.u8(..) } else { pick(rng, b"\0 '\\\xff") };
    format!("X'{}'", hex::encode((0..rng.usize(..=most)).map(|_| byte(rng)).collect::<Vec<_>>()))
}

/// Characters as UTF-8, in hexadecimal.
fn characters(rng: &mut Rng, most: usize) -> String {
    let awkward: Vec<char> = "aA 0'\"\\\0\n\t\r\x1a%_?,éßÿ€中表😀\u{fffd}".chars().collect();
    format!("X'{}'", hex::encode((0..rng.usize(..=most)).map(|_| pick(rng, &awkward)).collect::<String>()))
}

fn double(rng: &mut Rng) -> String {
    let number = if rng.bool() { f64::from_bits(rng.u64(..)) } else { rng.f64() * 1000.0 };
    format!("{:e}", if number.is_finite() { number } else { 0.0 })
}

fn date(rng: &mut Rng, years: std::ops::RangeInclusive<u32>, least: u32) -> String {
    format!("{:04}-{:02}-{:02}", rng.u32(years), rng.u32(least..=12), rng.u32(least..=28))
}

fn time(rng: &mut Rng, hours: u32) -> String {
    format!("{:02}:{:02}:{:02}.0{}", rng.u32(..hours), pick(rng, &[0, 59]), pick(rng, &[0, 10, 59]), digits(rng, 5))
}

fn text_type(rng: &mut Rng, declared: &str, most: usize) -> ColumnType {
    let charsets = ["utf8mb4", "utf8mb3", "latin1", "gbk", "sjis", "big5", "cp1251", "ascii", "utf16", "utf32", "ucs2"];
    let charset = pick(rng, &charsets);
    let collation = if rng.bool() { format!(" COLLATE {charset}_bin") } else { String::new() };
    of(format!("{declared} CHARSET {charset}{collation}"), move |rng| {
        format!("CONVERT(_utf8mb4 {} USING {charset})", characters(rng, most))
    })
}

/// The types that can be in a key.
fn key_types(rng: &mut Rng) -> Vec<ColumnType> {
    let mut types = Vec::new();
    for (name, bits) in [("TINYINT", 8), ("SMALLINT", 16), ("MEDIUMINT", 24), ("INT", 32), ("BIGINT", 64)] {
        let (sign, low) = pick(rng, &[("", -(1i128 << (bits - 1))), (" UNSIGNED", 0), (" ZEROFILL", 0)]);
        types.push(of(format!("{name}{sign}"), move |rng| {
            let any = rng.i128(0..1 << bits);
            (low + pick(rng, &[0, (1 << bits) - 1, any, any % 8])).to_string()
        }));
    }
    let (whole, scale, bits, fraction) = (rng.usize(1..=35), rng.usize(..=30), rng.u32(1..=64), rng.u8(..=6));
    types.extend([
        of(format!("DECIMAL({},{scale}){}", whole + scale, pick(rng, &["", "", " ZEROFILL"])), move |rng| {
            format!("'{}0{}.{}0'", pick(rng, &["", "-"]), digits(rng, whole), digits(rng, scale))
        }),
        of("FLOAT", |rng| format!("{:e}", f64::from(f32::from_bits(rng.u32(..0x7f80_0000))) * pick(rng, &[1.0, -1.0]))),
        of("DOUBLE", double),
        of(pick(rng, &["FLOAT(9,3)", "DOUBLE(20,6)"]), |rng| format!("{:e}", rng.f64() * 99_999.0)),
        of(format!("BIT({bits})"), move |rng| (rng.u64(..) >> (64 - bits)).to_string()),
        of("YEAR", |rng| rng.u32(1900..=2155).to_string()),
        of("DATE", |rng| format!("'{}'", date(rng, 0..=9999, 0))),
        of(format!("DATETIME({fraction})"), |rng| format!("'{} {}'", date(rng, 1..=9999, 0), time(rng, 24))),
        of(format!("TIMESTAMP({fraction})"), |rng| format!("'{} {}'", date(rng, 1969..=2037, 1), time(rng, 24))),
        of(format!("TIME({fraction})"), |rng| format!("'{}{}'", pick(rng, &["", "-"]), time(rng, 838))),
        of("ENUM('z', 'a', '3', 'it''s', 'é\\\\')", |rng| rng.u8(1..=5).to_string()),
        of("SET('z', 'a', '1', 'é')", |rng| rng.u8(..16).to_string()),
        of("BINARY(5)", |rng| bytes(rng, 5)),
        of("VARBINARY(20)", |rng| bytes(rng, 20)),
        text_type(rng, "CHAR(6)", 6),
        text_type(rng, "VARCHAR(20)", 20),
    ]);
    types
}

fn other_types(rng: &mut Rng, both_mariadb: bool) -> Vec<ColumnType> {
    let point = |rng: &mut Rng| format!("POINT({}, {})", double(rng), double(rng));
    let mut types = vec![
        of("JSON", |rng| {
            format!("JSON_OBJECT('k', CONVERT({} USING utf8mb4), 'n', {})", characters(rng, 9), rng.i64(..))
        }),
        of("POINT", point),
        of("GEOMETRY", move |rng| format!("LINESTRING({}, {})", point(rng), point(rng))),
    ];
    for size in ["TINY", "", "MEDIUM", "LONG"] {
        types.extend([of(format!("{size}BLOB"), |rng| bytes(rng, 255)), text_type(rng, &format!("{size}TEXT"), 60)]);
    }
    if both_mariadb {
        types.extend([
            of("UUID", |rng| format!("'{:08x}-0000-4000-8000-{:012x}'", rng.u32(..), rng.u32(..))),
            of("INET6", |rng| format!("'{}'", std::net::Ipv6Addr::from(rng.u128(..) >> rng.u32(..128)))),
            of("INET4", |rng| format!("'{}'", std::net::Ipv4Addr::from(rng.u32(..)))),
        ]);
    }
    types
}

fn sqlite_types() -> Vec<ColumnType> {
    let any = |rng: &mut Rng| match rng.u8(..5) {
        0 => (rng.i64(..) >> rng.u32(..64)).to_string(),
        1 => double(rng),
        2 => bytes(rng, 20),
        3 => format!("'{}'", digits(rng, 20)),
        _ => format!("CAST({} AS TEXT)", characters(rng, 20)),
    };
    let names = ["", "INT", "BIGINT", "REAL", "TEXT", "TEXT COLLATE NOCASE", "BLOB", "NUMERIC", "DATETIME", "BOOLEAN"];
    names.into_iter().map(|name| of(name, any)).collect()
}

/// Every type once, in a random order, the first few of which are the key.
fn table(rng: &mut Rng, ends: Ends) -> String {
    let both_mariadb = ends.0.is_some_and(|servers| servers.iter().all(|server| server.is_mariadb()));
    let mut types = if ends.0.is_some() { key_types(rng) } else { sqlite_types() };
    rng.shuffle(&mut types);
    types.extend(ends.0.map(|_| other_types(rng, both_mariadb)).into_iter().flatten());
    let key = rng.usize(1..=3);
    let column = |(place, (declared, _)): (usize, &ColumnType)| {
        format!("c{place} {declared} {}", if place < key { "NOT NULL" } else { "NULL" })
    };
    let row = |_| {
        let values = types.iter().enumerate();
        let values = values
            .map(|(place, (_, value))| if place >= key && rng.u8(..8) == 0 { "NULL".to_owned() } else { value(rng) });
        format!("({})", values.collect::<Vec<_>>().join(", "))
    };
    format!(
        "CREATE TABLE t ({}, PRIMARY KEY ({})); INSERT {} IGNORE INTO t VALUES {}",
        types.iter().enumerate().map(column).collect::<Vec<_>>().join(", "),
        (0..key).map(|place| format!("c{place}")).collect::<Vec<_>>().join(", "),
        if ends.0.is_some() { "" } else { "OR" },
        (0..25).map(row).collect::<Vec<_>>().join(", ")
    )
}

/// The SQL that makes each table, and a batch size for it.
pub fn random_tables(ends: Ends, count: u64) -> impl Iterator<Item = (String, u8)> {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("STOWDECK_TEST_SEED", 1);
    (first..first + setting("STOWDECK_TEST_TABLES", count)).map(move |seed| {
        let mut rng = Rng::with_seed(seed);
        let sql = table(&mut rng, ends);
        println!("seed {seed}: {}", sql.split(';').next().unwrap());
        (sql, rng.u8(4..20))
    })
}
