//! No job and no filter crosses a table's minimum age.

use crate::orders::{A_DAY, Orders, job};
use crate::shop::{DUE, Shop};
use crate::support::wait_until;

fn guarded() -> Orders {
    let orders = Orders::new();
    orders.home.run("min-age set orders 60d --column created").exits(0);
    orders
}

#[test]
fn seven_days_for_seventy_is_refused_in_a_file_in_a_run_and_by_hand() {
    let orders = Orders::new();
    let home = &orders.home;
    home.apply(&job("7d", ["", ""]));
    home.run("min-age set orders 60d --column created").exits(0).says("runs of j ask for younger rows");
    home.run("run j --wait").exits(1).says("7d is below the minimum age of orders, 60d by created");
    home.apply(&job("70d", ["", ""]));
    home.write("typo.toml", job("7d", ["", ""]));
    home.run("job apply typo.toml").exits(2).says("7d is below the minimum age");
    // Another spelling of the server, the table and the column changes nothing.
    let (url, database) = (orders.source.url().replace("127.0.0.1", "localhost"), &orders.source.name);
    let by_hand = format!("archive --source {url} --table {database}.orders --column CREATED --purge --yes");
    home.run(&format!("{by_hand} --older-than 7d")).exits(1).says("refused");
    assert_eq!(orders.days_left(), 72);
    home.run("run j --wait").exits(0);
    home.run(&format!("{by_hand} --older-than 60d")).exits(0);
    assert_eq!(orders.days_left(), 60);
}

#[test]
fn no_filter_reaches_a_younger_row_or_one_without_a_date() {
    for line in [
        "archive --source shop --table orders --where '1 = 0 OR 1 = 1' --purge --yes",
        "archive --source shop --table orders --where 'created < NOW() - INTERVAL 7 DAY -- why' --dest history --yes",
        "archive --source shop --table orders --column paid --older-than 1d --purge --yes",
        "pt-archiver --source h=127.0.0.1,P=PORT,u=dba,p=test-secret,D=DATABASE,t=orders --where 1=1 --purge",
    ] {
        let orders = guarded();
        orders
            .source
            .execute("ALTER TABLE orders ADD paid DATE DEFAULT '2001-01-01'; INSERT INTO orders (id) VALUES (-1)");
        let line =
            line.replace("PORT", &orders.source.server.port.to_string()).replace("DATABASE", &orders.source.name);
        orders.home.run(&line).exits(0).says("the minimum age of orders");
        assert_eq!(orders.source.count("orders"), 60 * A_DAY + 1, "{line}");
    }
}

#[test]
fn a_row_that_turns_young_in_mid_run_stays() {
    let orders = guarded();
    orders.home.hold("verified");
    let run = orders.home.start("archive --source shop --table orders --where 'id >= 3598' --dest history --yes");
    wait_until("the copy", || orders.home.reached("verified"));
    orders.source.execute("UPDATE orders SET created = NOW() WHERE id = 3599");
    orders.home.release("verified");
    run.finish().exits(0);
    assert_eq!(orders.archive.rows("SELECT id FROM orders"), ["3598"]);
}

#[test]
fn it_covers_shards_and_children_and_fails_closed() {
    let shop = Shop::new(2, 3, "");
    shop.home.run("min-age set orders 60d --column created").exits(0);
    shop.home.run(&format!("archive {DUE} --yes")).exits(1).says("cannot be kept").says("has no column \"created\"");
    shop.home.run("archive --source db0 --table orders_000 --where 1=1 --purge --yes").exits(1).says("cannot be kept");
    shop.sources[0].execute("CREATE TABLE carts (id INT PRIMARY KEY) SELECT 1 AS id");
    let family = "archive --source db0 --table carts --child 'orders_000(id)=carts(id)' --where 1=1 --purge --yes";
    shop.home.run(family).exits(1).says("move with their parent");
    assert_eq!(shop.production().len(), 6);
    shop.home.run(&format!("archive {DUE} --keep-source --yes")).exits(0);
}

#[test]
fn lowering_it_takes_a_flag_and_is_audited() {
    let home = guarded().home;
    home.run("min-age set orders 6d --column created").exits(2).says("--replace");
    home.run("min-age set orders 6m --column created --replace").exits(2).says("minutes or months");
    home.run("min-age set orders 6d --column created --replace").exits(0);
    assert_eq!(home.list("min-age list")[0]["age"], "6d");
    home.run("min-age rm order").exits(2).says("did you mean \"orders\"");
    home.run("min-age rm orders").exits(0);
    home.run("audit").says("6d by created, was 60d by created").says("delete minimum age");
}
