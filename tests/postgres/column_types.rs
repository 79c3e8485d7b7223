//! Random tables with a column of every type.
//! `STOWDECK_TEST_SEED` and `STOWDECK_TEST_TABLES` choose other tables, or more.

use fastrand::Rng;

use crate::scene::Ends;
use crate::support::Server;

const OWN_TYPES: &str = "CREATE TYPE mood AS ENUM ('z', 'a', 'NULL', 'it''s, {é}', ''); CREATE DOMAIN feeling AS mood;
    CREATE DOMAIN amount AS numeric(12,4) CHECK (VALUE < 1000); CREATE DOMAIN instant AS timestamptz;
    CREATE DOMAIN pair AS integer[]; CREATE TYPE event AS (at timestamptz, what text);
    CREATE TYPE words AS RANGE (subtype = text)";

/// A type, and a maker of its values as text.
type ColumnType = (&'static str, fn(&mut Rng) -> String);

fn pick(rng: &mut Rng, options: &[&str]) -> String {
    options[rng.usize(..options.len())].to_owned()
}

/// Mostly `usual`, and now and then one of `odd`.
fn or(rng: &mut Rng, odd: &[&str], usual: impl FnOnce(&mut Rng) -> String) -> String {
    if rng.u8(..5) == 0 { pick(rng, odd) } else { usual(rng) }
}

fn some(rng: &mut Rng, most: usize, options: &str) -> String {
    let options: Vec<char> = options.chars().collect();
    (0..rng.usize(..=most)).map(|_| options[rng.usize(..options.len())]).collect()
}

fn text(rng: &mut Rng) -> String {
    or(rng, &["NULL", "\\N", "\\.", "a "], |rng| some(rng, 6, "aA 0'\"\\\n\t\r\x1a\x08%$,{(é中😀\u{fffd}"))
}

fn number(rng: &mut Rng, whole: usize, decimals: usize) -> String {
    format!("{}0{}.{}", pick(rng, &["", "-"]), some(rng, whole, "00917"), some(rng, decimals, "00917"))
}

fn double(rng: &mut Rng) -> String {
    or(rng, &["NaN", "-0", "Infinity", "5e-324"], |rng| format!("{:e}", f64::from_bits(rng.u64(..))))
}

fn points(rng: &mut Rng, count: usize) -> String {
    (0..count).map(|_| format!("({},{})", rng.f64() * 9e5, -rng.f64())).collect::<Vec<_>>().join(",")
}

fn time(rng: &mut Rng) -> String {
    format!("{:02}:{:02}:59.0{}", rng.u8(..24), rng.u8(..60), some(rng, 5, "0091"))
}

fn moment(rng: &mut Rng) -> String {
    // The last two read the same on Shanghai's clocks.
    let odd = ["infinity", "-infinity", "0044-03-15 12:00 BC", "12026-01-01", "1991-09-14 16:30", "1991-09-14 17:30"];
    or(rng, &odd, |rng| format!("{}-{:02}-{:02} {}", rng.u32(1800..2100), rng.u8(1..=12), rng.u8(1..=28), time(rng)))
}

fn document(rng: &mut Rng) -> String {
    format!(r#"{{"k":  {}, "n": {}0, "k": [null, 1e3]}}"#, serde_json::Value::from(text(rng)), rng.f64() + 0.5)
}

const KEY_TYPES: &[ColumnType] = &[
    ("smallint", |rng| rng.i16(..).to_string()),
    ("integer", |rng| (rng.i32(..) >> rng.u32(..32)).to_string()),
    ("bigint", |rng| or(rng, &["-9223372036854775808", "9223372036854775807"], |rng| rng.i64(..).to_string())),
    ("numeric", |rng| or(rng, &["NaN", "1.0", "1.00"], |rng| number(rng, 40, 40))),
    ("numeric(20,6)", |rng| number(rng, 14, 6)),
    ("amount", |rng| number(rng, 3, 4)),
    ("real", |rng| format!("{:e}", f32::from_bits(rng.u32(..)))),
    ("double precision", double),
    ("money", |rng| number(rng, 15, 2)),
    ("boolean", |rng| rng.bool().to_string()),
    ("text", text),
    ("varchar(6)", text),
    ("char(8)", text),
    ("name", text),
    ("\"char\"", |rng| some(rng, 1, "a\\ '")),
    ("bytea", |rng| format!("\\x{}", hex::encode((0..rng.u8(..9)).map(|_| rng.u8(..)).collect::<Vec<_>>()))),
    ("date", moment),
    ("timestamp", moment),
    ("timestamptz", moment),
    ("timestamptz(2)", moment),
    ("instant", moment),
    ("time", |rng| or(rng, &["24:00"], time)),
    ("timetz", |rng| time(rng) + &pick(rng, &["+00", "-08", "+05:45"])),
    ("interval", |rng| format!("{} mons {} days {}{}", rng.i8(..), rng.i8(..), pick(rng, &["+", "-"]), time(rng))),
    ("uuid", |rng| format!("{:032x}", rng.u128(..))),
    ("inet", |rng| format!("{}{}", std::net::Ipv6Addr::from(rng.u128(..) >> rng.u32(..128)), pick(rng, &["", "/9"]))),
    ("cidr", |rng| format!("10.{}.0.0/16", rng.u8(..))),
    ("macaddr", |rng| format!("{:012x}", rng.u64(..) >> 16)),
    ("macaddr8", |rng| format!("{:016x}", rng.u64(..))),
    ("bit(8)", |rng| format!("{:08b}", rng.u8(..))),
    ("varbit", |rng| some(rng, 70, "01")),
    ("oid", |rng| rng.u32(..).to_string()),
    ("pg_lsn", |rng| format!("{:X}/{:X}", rng.u32(..), rng.u32(..))),
    ("tid", |rng| format!("({},{})", rng.u32(..), rng.u16(..))),
    ("xid8", |rng| rng.u64(..).to_string()),
    ("regclass", |rng| pick(rng, &["pg_class", "pg_type", "information_schema.tables"])),
    ("regtype", |rng| pick(rng, &["integer", "text[]"])),
    ("jsonb", document),
    ("tsvector", |rng| format!("w{}:1A,7 'b c':3", rng.u8(..))),
    ("tsquery", |rng| format!("w{} & !(b | c:*)", rng.u8(..))),
    ("int8range", |rng| or(rng, &["empty", "(,)"], |rng| format!("[{},]", rng.i32(..)))),
    ("numrange", |rng| format!("({},)", number(rng, 5, 5))),
    ("daterange", |rng| format!("(,\"{}\")", moment(rng))),
    ("tsrange", |rng| format!("[\"{}\",)", moment(rng))),
    ("tstzrange", |rng| format!("[\"{}\",)", moment(rng))),
    ("words", |rng| format!("[{},)", quoted_element(&text(rng)))),
    ("mood", |rng| pick(rng, &["z", "a", "NULL", "it's, {é}", ""])),
    ("feeling", |rng| pick(rng, &["z", "a", ""])),
    ("event", |rng| or(rng, &["(,)"], |rng| format!("(\"{}\",{})", moment(rng), quoted_element(&text(rng))))),
    ("pair", |rng| format!("[-1:0]={{{},NULL}}", rng.i32(..))),
];

const OTHER_TYPES: &[ColumnType] = &[
    ("json", document),
    ("jsonpath", |rng| format!("$.a[*] ? (@ > {})", rng.u8(..))),
    ("xml", |rng| format!("text <a b='{}'>é&amp;\t</a>", rng.u8(..))),
    ("point", |rng| format!("({},{})", double(rng), double(rng))),
    ("line", |rng| format!("{{1,{},{}}}", rng.f64(), rng.f64())),
    ("lseg", |rng| points(rng, 2)),
    ("box", |rng| points(rng, 2)),
    ("path", |rng| format!("[{}]", points(rng, 3))),
    ("polygon", |rng| points(rng, 4)),
    ("circle", |rng| format!("<{},{}>", points(rng, 1), rng.f64())),
    ("xid", |rng| rng.u32(..).to_string()),
    ("aclitem", |rng| pick(rng, &["dba=arw/dba", "=r/dba"])),
    ("pg_snapshot", |rng| format!("10:{}:10,14", rng.u32(20..))),
];

const SINCE_14: &[ColumnType] = &[
    ("int4multirange", |rng| format!("{{[1,3),[{},)}}", rng.u16(..))),
    ("tstzmultirange", |rng| format!("{{[\"{}\",)}}", moment(rng))),
];

fn quoted_element(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn value(rng: &mut Rng, (name, make): ColumnType, in_array: bool) -> String {
    let mut one = || format!("'{}'::{name}", make(rng).replace('\'', "''"));
    if in_array { format!("ARRAY[{}, NULL, {}]::{name}[]", one(), one()) } else { one() }
}

/// Every type once alone and once in an array, in a random order. The first few are the key.
fn table(rng: &mut Rng, has_multiranges: bool) -> String {
    let both = |types: &[ColumnType]| types.iter().flat_map(|kind| [(*kind, false), (*kind, true)]).collect::<Vec<_>>();
    let mut columns = both(KEY_TYPES);
    rng.shuffle(&mut columns);
    columns.extend([both(OTHER_TYPES), both(if has_multiranges { SINCE_14 } else { &[] })].concat());
    let key = rng.usize(1..=3);
    let row = |_| {
        let cell = |(place, (kind, in_array)): (usize, &(ColumnType, bool))| match place >= key && rng.u8(..8) == 0 {
            true => "NULL".to_owned(),
            false => value(rng, *kind, *in_array),
        };
        let cells: Vec<String> = columns.iter().enumerate().map(cell).collect();
        format!("INSERT INTO t VALUES ({}) ON CONFLICT DO NOTHING", cells.join(", "))
    };
    let declared = |(place, ((name, _), in_array)): (usize, &(ColumnType, bool))| {
        format!("c{place} {name}{}", if *in_array { "[]" } else { "" })
    };
    format!(
        "{OWN_TYPES}; CREATE TABLE t ({}, PRIMARY KEY ({})); {}",
        columns.iter().enumerate().map(declared).collect::<Vec<_>>().join(", "),
        (0..key).map(|place| format!("c{place}")).collect::<Vec<_>>().join(", "),
        (0..25).map(row).collect::<Vec<_>>().join("; ")
    )
}

/// The ends for each table, the SQL that makes it, and a batch size.
/// The filter runs in the source's own zone, so each direction has the unusual server print on another side.
pub fn random_tables(count: u64) -> impl Iterator<Item = (Ends, String, u8)> {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("STOWDECK_TEST_SEED", 1);
    (first..first + setting("STOWDECK_TEST_TABLES", count)).map(|seed| {
        let mut servers = if seed % 4 < 2 { Server::postgres() } else { Server::postgres_pooled() };
        servers.rotate_left(seed as usize % 2);
        let has_multiranges = servers[0].database("").count("pg_type WHERE typname = 'int4multirange'") > 0;
        let mut rng = Rng::with_seed(seed);
        let sql = table(&mut rng, has_multiranges);
        println!("seed {seed}: {}", sql.split("CREATE TABLE").nth(1).unwrap().split(", c3").next().unwrap());
        (Ends(Some(servers)), sql, rng.u8(4..20))
    })
}
