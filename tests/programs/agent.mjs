// An agent on the Vercel AI SDK, which knows nothing of loopbound. It finds the SDK through NODE_PATH.
import { createRequire } from "node:module";

const require = createRequire(import.meta.url);
const [{ streamText, stepCountIs, tool }, { anthropic }, { z }] = await Promise.all(
  ["ai", "@ai-sdk/anthropic", "zod"].map((name) => import(require.resolve(name))),
);
const { text } = streamText({
  model: anthropic("claude-sonnet-5"),
  prompt: process.argv[2],
  tools: { bash: tool({ inputSchema: z.object({ command: z.string() }), execute: ({ command }) => `Ran ${command}` }) },
  stopWhen: stepCountIs(100),
});
console.log(await text);
