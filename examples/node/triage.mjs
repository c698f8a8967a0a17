// An agent that knows nothing of Verbatim.
import process from "node:process";

import Anthropic from "@anthropic-ai/sdk";

const reply = await new Anthropic().messages.create({
  model: process.env.MODEL ?? "claude-haiku-4-5",
  max_tokens: 16,
  messages: [{ role: "user", content: `Answer bug or feature: ${process.argv[2]}` }],
});
process.stdout.write(`${reply.content.map((block) => (block.type === "text" ? block.text : "")).join("")}\n`);
