//! The one table of actions behind the keys, the footer, the help, the palette and `--read-only`.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use Action::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Nature {
    /// Moves the cursor; the footer and the palette leave it out.
    Moves,
    Looks,
    /// Forbidden by `--read-only`.
    Changes,
}

pub struct Binding {
    /// Separated by spaces, the one to show first.
    pub keys: &'static str,
    pub nature: Nature,
    pub label: &'static str,
    pub help: &'static str,
}

macro_rules! actions {
    ($($action:ident: $keys:literal, $nature:ident, $label:literal, $help:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Action {
            $($action),*
        }

        impl Action {
            pub fn binding(self) -> Binding {
                match self {
                    $(Self::$action => Binding { keys: $keys, nature: Nature::$nature, label: $label, help: $help }),*
                }
            }
        }
    };
}

actions! {
    Up: "↑ k", Moves, "up", "Up";
    Down: "↓ j", Moves, "down", "Down";
    Left: "← h", Moves, "left", "Left";
    Right: "→ l", Moves, "right", "Right";
    PageUp: "pgup ^b ^u", Moves, "page up", "A page up";
    PageDown: "pgdn ^f ^d", Moves, "page down", "A page down";
    First: "g home", Moves, "first", "To the start";
    Last: "G end", Moves, "last", "To the end";
    NextField: "tab", Moves, "next", "Next field";
    Previous: "shift-tab", Moves, "previous", "Previous panel or field";

    Dashboard: "1", Looks, "Dashboard", "Dashboard";
    Jobs: "2", Looks, "Jobs", "Jobs";
    Runs: "3", Looks, "Runs", "Runs";
    Connections: "4", Looks, "Connections", "Connections";
    Alerts: "5", Looks, "Alerts", "Alerts and channels";
    Audit: "6", Looks, "Audit", "Audit trail";
    OwnLog: "7", Looks, "Log", "The logs of all runs, and stowdeck's own";
    Archives: "8", Looks, "Archives", "Archives, and what they have";
    Hosts: "9", Looks, "Hosts", "Hosts of the shared store";
    Palette: ":", Looks, "palette", "Find any action, job or theme";
    Help: "?", Looks, "help", "Show the keys";
    Back: "esc", Looks, "back", "Back";
    Quit: "q ^c", Looks, "quit", "Quit";
    Suspend: "^z", Looks, "suspend", "Suspend to the shell";
    Redraw: "^l", Looks, "redraw", "Redraw the screen";
    NextTheme: "T", Looks, "theme", "Next theme";
    Settings: ",", Changes, "settings", "Change limits and retention";
    ResumeDraft: "D", Changes, "drafts", "Resume an unsaved job";
    Find: "F", Looks, "find", "Find a row in production and its archive";
    Holds: "H", Looks, "hold", "Hold work, or see and lift the holds";
    MinimumAges: "M", Looks, "minimum ages", "Minimum ages of tables";
    Doctor: "!", Looks, "doctor", "Check the home, the connections and the channels";
    ImportCrontab: "I", Changes, "import", "Import a crontab file";

    Open: "enter", Looks, "open", "Open the selected item";
    GoToCause: "enter", Looks, "see why", "Go to the cause";
    NextPanel: "tab", Looks, "panel", "Next panel";
    Filter: "/", Looks, "filter", "Filter by words";
    Begin: "enter", Changes, "begin", "Take the next step";

    NewJob: "n", Changes, "new job", "Create a job";
    EditJob: "e", Changes, "edit", "Edit the job";
    EditJobs: "e", Changes, "edit all", "Change the same keys in the marked jobs";
    RenameJob: "N", Changes, "rename", "Rename the job, with its history";
    CloneJob: "c", Changes, "clone", "Create a job like this one";
    ToggleEnabled: "E", Changes, "on/off", "Enable or disable";
    DeleteJob: "d", Changes, "delete", "Delete the job";
    Trigger: "t", Changes, "trigger", "Trigger the job now";
    DryRun: "p", Looks, "plan", "Dry run: show the plan";
    JobRuns: "r", Looks, "runs", "List the job's runs";
    ShowDefinition: "v", Looks, "view", "View the job as TOML";
    ApproveJob: "A", Changes, "approve", "Approve the row count of its next run";
    AdoptArchive: "O", Changes, "adopt", "Adopt its archive: record that it belongs to this source";
    Mark: "space", Looks, "mark", "Mark, to act on several jobs";
    MarkAll: "a", Looks, "mark all", "Mark or unmark all that are shown";
    Sort: "s", Looks, "sort", "Sort by the next column";

    OpenLog: "l", Looks, "log", "Open the run's log";
    OpenJob: "o", Looks, "job", "Open the run's job";
    Kill: "x", Changes, "kill", "Kill the run";
    Pause: "p", Changes, "pause", "Pause the run";
    Resume: "p", Changes, "resume", "Resume the run";
    ApproveRun: "A", Changes, "approve", "Approve moving far more rows than usual";
    Retune: "u", Changes, "limits", "Change the run's speed limits";
    Restore: "R", Changes, "restore", "Restore archived rows";
    Unmoved: "s", Looks, "not moved", "List the rows that could not be moved";
    LiftExemptions: "X", Changes, "lift exemption", "Let archives take the restored rows again";
    Shards: "S", Looks, "shards", "Show each shard's progress";
    Rerun: "A", Changes, "rerun", "Rerun the shards that did not succeed";
    ByJob: "f", Looks, "by job", "Only one job's runs";
    ByStatus: "s", Looks, "by status", "Only runs with a status";
    ByDate: "d", Looks, "by date", "Only runs between two dates";
    Compare: "enter", Looks, "compare", "Show both sides' rows";
    KeepSource: "s", Changes, "keep source's", "Keep the source's row, and delete the dest's";
    KeepDest: "d", Changes, "keep dest's", "Keep the dest's row, and delete the source's";

    Search: "/", Looks, "search", "Search; case-sensitive if you type a capital";
    NextMatch: "n", Looks, "next", "Next match";
    PreviousMatch: "N", Looks, "previous", "Previous match";
    NextError: "e", Looks, "error", "Next error";
    PreviousError: "E", Looks, "prev error", "Previous error";
    Follow: "f", Looks, "follow", "Follow the end, or stop";
    Level: "L", Looks, "level", "Show all, warnings or errors";
    Wrap: "w", Looks, "wrap", "Wrap long lines, or stop";
    Select: "v", Looks, "select", "Select lines from here";
    Copy: "y", Looks, "copy", "Copy to the clipboard (OSC 52)";
    OnlyMatches: "m", Looks, "only matches", "Show only the lines that match, or all";
    LogsByJob: "J", Looks, "by job", "Only one job's lines";
    LogsByTime: "d", Looks, "by time", "Only lines between two times";
    RunOfLine: "enter", Looks, "run", "Open the line's run";
    OtherLog: "tab", Looks, "other log", "Switch between the runs' logs and stowdeck's own";
    OlderDay: "[", Looks, "older", "The day before";
    NewerDay: "]", Looks, "newer", "The day after";

    NewConnection: "n", Changes, "new", "Add a connection";
    EditConnection: "e", Changes, "edit", "Edit the connection";
    DeleteConnection: "d", Changes, "delete", "Delete the connection";
    TestConnection: "t", Looks, "test", "Test the connection";
    TestAll: "a", Looks, "test all", "Test all that are shown";
    Selftest: "S", Changes, "selftest", "Test it by archiving and restoring a scratch table";
    Browse: "enter", Looks, "survey", "Survey its tables, and make jobs for them";
    TickTable: "space", Looks, "tick", "Tick or untick the table";
    TickReady: "a", Looks, "tick proposed", "Tick or untick those that the survey proposes";
    MakeJobs: "enter", Changes, "make jobs", "Make jobs for the ticked tables, or for this one";
    ChooseColumn: "c", Looks, "column", "Choose another age column";
    ChooseAge: "o", Looks, "age", "Count the rows that are older than another age";
    AllDatabases: "d", Looks, "databases", "List every database's tables, or only the connection's";
    Citus: "w", Looks, "Citus", "Show a Citus cluster's workers and shard moves";
    Rebalance: "b", Changes, "rebalance", "Even the shards out over the workers";
    MoveShard: "m", Changes, "move here", "Move a shard to this worker";
    DrainWorker: "d", Changes, "drain", "Move every shard off this worker";
    ScheduleRebalance: "n", Changes, "new job", "Create a job that rebalances";
    Describe: "v", Looks, "describe", "Show columns and indexes";
    ArchiveTable: "n", Changes, "new job", "Create a job for this table";
    Partitions: "p", Looks, "partitions", "Show the table's partitions";
    CreatePartitions: "c", Changes, "create ahead", "Create the coming partitions";
    SchedulePartitions: "s", Changes, "schedule", "Create a job that keeps creating them";
    Uncovered: "u", Looks, "without job", "Only tables without a job, or all";
    Verify: "V", Looks, "verify", "Check that an archive still has every row, unchanged";
    Ledger: "enter", Looks, "ledger", "Show what was done to the archive";
    Report: "r", Looks, "report", "Show what was archived, purged and restored, by month, table and job";
    Export: "e", Looks, "export", "Write archived rows to a file";
    Erase: "E", Changes, "erase", "Remove one subject's rows from the archive";
    LegalHold: "L", Changes, "legal hold", "Place a legal hold on the archive, or lift it";
    Expire: "X", Changes, "expire", "Delete an archive's files or monthly tables past an age";
    SyncInventory: "i", Changes, "inventory", "Sync connections and groups from an inventory";
    NewGroup: "n", Changes, "new group", "Add a group of shards";
    EditGroup: "e", Changes, "edit", "Edit the group, or add a range of shards";
    DeleteGroup: "d", Changes, "delete", "Delete the group";
    TestGroup: "t", Looks, "test", "Test every connection of the group";
    ArchiveGroup: "n", Changes, "new job", "Create a job for this group";
    NewChannel: "n", Changes, "new channel", "Add an alert channel";
    EditChannel: "e", Changes, "edit", "Edit the channel";
    DeleteChannel: "d", Changes, "delete", "Delete the channel";
    TestChannel: "t", Changes, "test", "Send a test alert";

    DrainHost: "p", Changes, "drain", "Give the host no new runs";
    ResumeHost: "p", Changes, "resume", "Give the host runs again";
    TakeOver: "O", Changes, "take over", "Stop waiting for a host that is gone";
    DeleteHost: "d", Changes, "remove", "Remove the host";

    NewHold: "n", Changes, "new hold", "Hold work, now or later";
    LiftHold: "d", Changes, "lift", "Lift the hold";
    NewMinimumAge: "n", Changes, "new", "Set a minimum age for a table";
    EditMinimumAge: "e", Changes, "edit", "Change the minimum age";
    DeleteMinimumAge: "d", Changes, "delete", "Delete the minimum age";

    Accept: "enter", Looks, "accept", "Accept";
    Choose: "enter", Looks, "choose", "Choose from a list";
    Unfold: "enter", Looks, "show these", "Show the fields of this group";
    Change: "space", Looks, "change", "Next value";
    Submit: "^s", Looks, "done", "Submit the form";
    Save: "^s", Changes, "save", "Review the plan and save";
    AddStep: "^n", Changes, "add step", "Add a step";
    EditAsText: "^o", Changes, "$EDITOR", "Open the job as TOML in $EDITOR";
    TakeQuietest: "^t", Changes, "quietest slot", "Take the quietest slot";
    ChooseChildren: "^r", Changes, "children", "Choose which related tables move too";
    Tick: "space", Looks, "tick", "Tick or untick the table and those below it";
    TickAll: "a", Looks, "all", "Tick or untick all";
    RaiseStep: "K", Changes, "move up", "Move the step up";
    LowerStep: "J", Changes, "move down", "Move the step down";
    DeleteStep: "d", Changes, "remove", "Remove the step";

    Yes: "y Y", Changes, "yes", "Go on";
    No: "n N", Looks, "no", "Change nothing";
    Dismiss: "enter q", Looks, "close", "Close";
    EditAgain: "enter e", Changes, "edit again", "Edit it again";
    Keep: "enter", Looks, "keep", "Keep it";
    Discard: "d", Changes, "discard", "Discard it";
    Overwrite: "o", Changes, "overwrite", "Overwrite the other change";
    KeepScheduling: "enter y q", Looks, "quit", "Quit, and keep scheduling";
    StopScheduling: "s", Changes, "stop scheduling", "Quit, and stop scheduling";
}

pub const SCREENS: [Action; 9] = [Dashboard, Jobs, Runs, Connections, Alerts, Audit, OwnLog, Archives, Hosts];
pub const SCROLLING: [Action; 6] = [Up, Down, PageUp, PageDown, First, Last];
/// What works on every page, after the page's own actions.
pub const EVERYWHERE: &[Action] = &[
    Back,
    Help,
    Palette,
    Quit,
    Holds,
    NewJob,
    Find,
    MinimumAges,
    ResumeDraft,
    ImportCrontab,
    Doctor,
    Settings,
    NextTheme,
    Suspend,
    Redraw,
];

impl Action {
    /// Whether a key types a character, and so belongs to a text box while one has the cursor.
    fn types(key: &str) -> bool {
        key == "space" || (key.len() == 1 && key.is_ascii())
    }

    pub fn has_key(self, key: &str) -> bool {
        self.binding().keys.split(' ').any(|bound| bound == key)
    }

    pub fn shown_key(self, typing: bool) -> Option<&'static str> {
        self.binding().keys.split(' ').find(|key| !(typing && Self::types(key)))
    }

    /// Where the cursor goes among `count` items, of which `page` fit; `None` when this does not scroll.
    pub fn moved(self, cursor: usize, count: usize, page: usize) -> Option<usize> {
        let target = match self {
            Up => cursor.saturating_sub(1),
            Down => cursor + 1,
            PageUp => cursor.saturating_sub(page.max(1)),
            PageDown => cursor + page.max(1),
            First => 0,
            Last => count,
            _ => return None,
        };
        Some(target.min(count.saturating_sub(1)))
    }
}

/// A key as the table spells it.
pub fn key_name(key: &KeyEvent) -> String {
    match key.code {
        KeyCode::Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => return format!("^{letter}"),
        KeyCode::Char(' ') => "space",
        KeyCode::Char(letter) => return letter.to_string(),
        KeyCode::Up => "↑",
        KeyCode::Down => "↓",
        KeyCode::Left => "←",
        KeyCode::Right => "→",
        KeyCode::PageUp => "pgup",
        KeyCode::PageDown => "pgdn",
        KeyCode::Home => "home",
        KeyCode::End => "end",
        KeyCode::Tab => "tab",
        KeyCode::BackTab => "shift-tab",
        KeyCode::Enter => "enter",
        KeyCode::Esc => "esc",
        _ => "",
    }
    .to_owned()
}
