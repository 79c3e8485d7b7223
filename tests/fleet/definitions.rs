//! Groups that would do harm are refused when they are defined.

use crate::support::Home;

fn home() -> Home {
    let home = Home::default();
    for name in ["db0", "db1", "old"] {
        home.run(&format!("conn add {name} sqlite://{name}.db")).exits(0);
    }
    home.run("group add g --shards {0..1} --source db{0..1} --dest old --merge").exits(0);
    home
}

#[test]
fn a_group_whose_shards_would_mix_is_refused() {
    let home = home();
    for (options, cause) in [
        ("--shards {0..1} --source db{0..1} --dest old", "both archive to"),
        ("--shards {0..3} --source db{0..1}", "the shards 0 and 1 are both"),
        ("--shards {0..1} --source db{0..1} --dest db{1,0}", "would archive into the shard"),
        ("--shards {0..2} --source db{0..2}", "needs the connection \"db2\""),
        ("--shards {1,0} --source db{0..1} --dest old --merge", "would be renamed"),
    ] {
        home.run(&format!("group add g {options} --replace")).exits(2).says(cause);
    }
    assert_eq!(home.list("group list")[0]["archive"], "merged");
}

#[test]
fn a_step_names_a_group_or_its_ends() {
    let home = home();
    for (options, cause) in [
        ("--group g --source db0", "cannot go with either"),
        ("--group gg", "there is no group \"gg\""),
        ("--group g --shards 7", "has no shard \"7\""),
        ("--group g --parallel 0", "parallel must be 1 to"),
        ("--source db0 --dest old --shards 0", "group is missing"),
        ("--group g --merge-as x", "the group gives each shard"),
        ("--dest old", "source is missing"),
    ] {
        home.run(&format!("archive --table t --where 1=1 --yes {options}")).exits(2).says(cause);
    }
    assert!(home.runs().is_empty());
}

#[test]
fn what_is_in_use_stays_and_a_job_on_a_group_exports_as_it_came() {
    let home = home();
    let job = "[[job]]\nname = 'j'\n[[job.step]]\nkind = 'archive'\ngroup = 'g'\ntable = 't'\nwhere = '1 = 1'\n";
    home.write("bad.toml", job.replace("'g'", "'h'"));
    home.run("job apply bad.toml").exits(2).says("bad.toml:5: there is no group");
    home.apply(job);
    home.write("again.toml", home.run("job export").out);
    home.run("job apply again.toml").exits(0).says("unchanged");
    home.run("conn rm db1").exits(1).says("used by the group g");
    home.run("group rm g").exits(1).says("used by the job j");
    for line in ["job rm j", "group rm g", "conn rm db1"] {
        home.run(line).exits(0);
    }
}
