"""An agent that knows nothing of Verbatim."""

import os

from openai import OpenAI

client = OpenAI()


def triage(report: str) -> str:
    reply = client.chat.completions.create(
        model=os.environ.get("MODEL", "gpt-4o-mini"),
        messages=[{"role": "user", "content": f"Answer bug or feature: {report}"}],
    )
    return reply.choices[0].message.content or ""
