//! The commands that check journals, and those that manage keys and the ledger.

use super::transcript::Transcript;

#[test]
fn verify() {
    Transcript::new()
        .run("verify demo.vbj fork.vbj process.vbj")
        .run("verify redacted.vbj unsealed.vbj")
        .run("verify damaged.vbj missing.vbj")
        .run("verify demo.vbj --key home.pub")
        .run("verify demo.vbj redacted.vbj damaged.vbj --json")
        .run("verify last --checkpoint home.checkpoint")
        .run("verify missing.vbj")
        .run("verify notes")
        .run("verify demo.vbj --key missing.pub")
        .run("verify demo.vbj --checkpoint key.pub")
        .run_into_closed_pipe("verify demo.vbj")
        .assert_snapshot("verify");
}

#[test]
fn replay() {
    Transcript::new()
        .run("replay demo.vbj")
        .run("replay demo.vbj --json")
        .run("replay unsealed.vbj process.vbj")
        .run("replay damaged.vbj missing.vbj")
        .run("replay demo.vbj --with files=missing.wasm")
        .run("replay demo.vbj --with files")
        .run("replay demo.vbj --junit fork.vbj")
        .run("replay process.vbj --no-sandbox -- true")
        .run("replay process.vbj --json --no-sandbox -- true")
        .run("replay process.vbj demo.vbj -- true")
        .prepare("record -o idle.vbj -- true")
        .run("replay idle.vbj --no-sandbox -- true")
        .assert_snapshot("replay");
}

#[test]
fn audit() {
    Transcript::new()
        .run("audit demo.vbj")
        .run("audit demo.vbj --json")
        .run("audit demo.vbj --suggest")
        .run("audit demo.vbj --spec spec.toml --fail-on-refusal")
        .run("audit process.vbj")
        .run("audit process.vbj --suggest")
        .run("audit damaged.vbj")
        .run("audit missing.vbj")
        .assert_snapshot("audit");
}

#[test]
fn key() {
    Transcript::new()
        .run("key show")
        .run("key list")
        .run("key trust key.pub")
        .run("key trust missing.pub")
        .run("key revoke key.pub")
        .run("key revoke home.pub")
        .run("key rotate")
        .run("key revoke home.pub")
        .mask(r"(key rotate\n--- stdout\nverbatim-bcee2f26)\+\S+", "$1+[NEW KEY]")
        .assert_snapshot("key");
}

#[test]
fn ledger() {
    let mut transcript = Transcript::new();
    transcript
        .run("ledger checkpoint")
        .run("ledger verify")
        .run("ledger verify --checkpoint home.checkpoint --json")
        .run("ledger prove last")
        .run("ledger prove unsealed.vbj")
        .run("ledger prove demo.vbj")
        .run("ledger relink demo.vbj")
        .run("ledger forget 4f32")
        .run("ledger witness nonsense missing.pub");

    // Without its last two entries, the ledger contradicts the checkpoints that it signed.
    let path = transcript.world.home().root().join("ledger/entries");
    let entries = std::fs::read_to_string(&path).unwrap();
    std::fs::write(path, entries.split_inclusive('\n').take(2).collect::<String>()).unwrap();
    transcript.run("ledger checkpoint").run("ledger verify --checkpoint home.checkpoint").assert_snapshot("ledger");
}
