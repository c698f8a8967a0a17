"""An agent that knows nothing of Verbatim."""

import os
import sys

from openai import OpenAI

reply = OpenAI().chat.completions.create(
    model=os.environ.get("MODEL", "gpt-4o-mini"),
    messages=[{"role": "user", "content": f"Answer bug or feature: {sys.argv[1]}"}],
)
print(reply.choices[0].message.content)
