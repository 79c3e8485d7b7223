use crate::support::Home;

#[test]
fn an_endless_file_is_refused_at_its_limit() {
    let home = Home::default();
    for (line, limit) in [("job apply", "16.0 MiB"), ("inventory sync", "16.0 MiB"), ("import crontab", "4.0 MiB")] {
        home.run(&format!("{line} /dev/zero")).exits(2).says(&format!("larger than the limit of {limit}"));
    }
    for (name, flag) in [("a", "--option-file"), ("b", "--password-file")] {
        home.run(&format!("conn add {name} mysql://u@127.0.0.1:1 {flag} /dev/zero")).exits(0);
        home.run(&format!("conn test {name}")).exits(1).says("larger than the limit of 1.0 MiB");
    }
}

#[test]
fn a_filter_past_its_limits_is_refused() {
    let home = Home::default();
    let (deep, long) = (format!("{}1{}", "(".repeat(65), ")".repeat(65)), "1+".repeat(200_000) + "1");
    for (filter, cause) in [(deep, "64"), (long, "256")] {
        let step = format!("kind = 'archive', source = 'sqlite://a.db', table = 't', purge = true, where = '{filter}'");
        std::fs::write(home.path("jobs.toml"), format!("[[job]]\nname = 'j'\nstep = [{{ {step} }}]")).unwrap();
        assert!(home.run("job apply jobs.toml").exits(2).says(cause).err.len() < 2000);
    }
}
