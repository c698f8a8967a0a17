// `sdk_agent.mjs stream|whole` asks a model through the maker's SDK, runs its one tool, and prints the answer.
import process from "node:process";

import Anthropic from "@anthropic-ai/sdk";

const api = new Anthropic().messages;
/** @type {Anthropic.MessageCreateParamsNonStreaming} */
const request = {
  model: "m",
  max_tokens: 8,
  tools: [{ name: "weather", input_schema: { type: "object", properties: { city: { type: "string" } } } }],
  messages: [{ role: "user", content: "What is the weather in Zürich?" }],
};
for (;;) {
  const { content } = await (process.argv[2] === "stream" ? api.stream(request).finalMessage() : api.create(request));
  const call = content.find((block) => block.type === "tool_use");
  if (!call) {
    process.stdout.write(JSON.stringify(content.map((block) => (block.type === "text" ? block.text : "")).join("")));
    break;
  }
  const result = `sunny in ${Object(call.input).city}`;
  request.messages.push(
    { role: "assistant", content },
    { role: "user", content: [{ type: "tool_result", tool_use_id: call.id, content: result }] },
  );
}
