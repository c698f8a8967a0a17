//! Buckets that a real server cannot be made to hold.

use crate::import::claude_transcript;
use crate::support::World;
use crate::support::wire::Upstream;

#[test]
fn a_key_that_cannot_be_requested_stops_nothing_and_a_journal_under_one_is_named() {
    for (odd_key, status) in [("agents//notes.txt", 0), ("agents/../b.vbj", 2)] {
        let world = World::new();
        world.write("a.jsonl", claude_transcript());
        world.run(&["import", "a.jsonl", "-o", "a.vbj"]).exits(0);
        let journal = world.read("a.vbj");
        let server = Upstream::start(move |_, request, out| {
            let size = journal.len();
            if request.head.contains("list-type=2") {
                let changed = "<LastModified>2026-01-01T00:00:00.000Z</LastModified>";
                let rows = [odd_key, "agents/a.vbj"]
                    .map(|key| format!("<Contents><Key>{key}</Key>{changed}<Size>{size}</Size></Contents>"));
                let listing = format!("<ListBucketResult>{}</ListBucketResult>", rows.concat());
                return out.sized("", listing.len(), listing.as_bytes());
            }
            out.partial(&journal);
        });
        let world = world.with_variable("AWS_ENDPOINT_URL", &server.url).with_variable("AWS_SKIP_SIGNATURE", "true");
        let verified = world.run(&["verify", "s3://evidence/agents"]).exits(status).says("intact");
        if status != 0 {
            verified.says("cannot read s3://evidence/agents/../b.vbj");
        }
    }
}
