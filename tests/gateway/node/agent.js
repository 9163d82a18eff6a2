// node agent.js VENDOR STORY: a program that knows nothing of loopbound.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const [vendor, story] = process.argv.slice(2);
const schema = { type: "object", properties: { query: { type: "string" } }, required: ["query"] };

const vendors = {
  openai: (client = new OpenAI()) => ({
    create: (messages, more) => client.chat.completions.create({ model: "gpt-4o", messages, ...more }),
    text: (reply) => reply.choices[0].message.content,
    piece: (event) => event.choices[0]?.delta.content,
    tools: [{ type: "function", function: { name: "search", parameters: schema } }],
    turns: ({ choices: [{ message }] }) =>
      message.tool_calls && [message, { role: "tool", tool_call_id: message.tool_calls[0].id, content: "Nothing." }],
  }),
  anthropic: (client = new Anthropic()) => ({
    create: (messages, more) =>
      client.messages.create({ model: "claude-sonnet-5", max_tokens: 4000, messages, ...more }),
    text: (reply) => reply.content[0].text,
    piece: (event) => event.delta?.text,
    tools: [{ name: "search", input_schema: schema }],
    turns: ({ content }, use = content.find((block) => block.type === "tool_use")) =>
      use && [
        { role: "assistant", content },
        { role: "user", content: [{ type: "tool_result", tool_use_id: use.id, content: "Nothing." }] },
      ],
  }),
};
const model = vendors[vendor]();
const asking = (text) => [{ role: "user", content: text }];

const stories = {
  async ask() {
    for (let n = 0; ; n++) console.log(model.text(await model.create(asking(`Question ${n}`))));
  },
  async parallel() {
    const worker = async (_, id) => {
      for (let n = 0; ; n++) await model.create(asking(`Question ${id}.${n}`));
    };
    await Promise.allSettled(Array.from({ length: 32 }, worker));
  },
  async stream() {
    for await (const event of await model.create(asking("Write."), { stream: true })) {
      if (model.piece(event)) console.log(model.piece(event));
    }
  },
  async agent() {
    for (const messages = asking("Find it."); ; ) {
      const reply = await model.create(messages, { tools: model.tools });
      if (!model.turns(reply)) return console.log(model.text(reply));
      messages.push(...model.turns(reply));
    }
  },
};
await stories[story]();
