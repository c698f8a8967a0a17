"""`wire_client.py FILE` sends the requests of a file of exchanges, and fails unless each response is the file's."""

import http.client
import json
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

base = urlsplit(os.environ["ANTHROPIC_BASE_URL"])
connection = http.client.HTTPConnection(base.netloc)
for exchange in json.loads(Path(sys.argv[1]).read_bytes()):
    connection.request(exchange["method"], base.path + exchange["path"], exchange["request"].encode())
    response = connection.getresponse()
    received = response.status, response.getheader("content-type"), response.read()
    if received != (exchange["status"], exchange["content_type"], exchange["response"].encode()):
        sys.exit(f"{exchange['path']} gave {received!r}")
