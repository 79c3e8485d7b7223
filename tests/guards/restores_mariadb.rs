//! What a restore does not take over from the archive that it undoes.

use crate::orders::{Orders, job};

#[test]
fn a_restore_by_run_needs_its_own_leave_to_fire_triggers() {
    let orders = Orders::new();
    orders.source.execute("CREATE TRIGGER stamp BEFORE INSERT ON orders FOR EACH ROW SET @fired = 1");
    orders.home.apply(&job("70d", ["", "allow_triggers = true"]));
    orders.home.run("run j --wait").exits(0);
    orders.home.run("restore --run 1 --yes").exits(1).says("these triggers would fire");
    orders.home.run("restore --run 1 --allow-triggers --yes").exits(0);
}
