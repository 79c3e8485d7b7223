#[derive(clap::Args)]
pub struct Options {}
pub fn require_terminal() -> anyhow::Result<()> {
    Ok(())
}
pub async fn run(_: crate::store::Store, _: Options, _: bool) -> anyhow::Result<Option<String>> {
    Ok(None)
}
