import { createInterface } from "node:readline";
import { createOpenAI } from "@ai-sdk/openai";
import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { createTool } from "@mastra/core/tools";
import { Observability } from "@mastra/observability";
import { OtelExporter } from "@mastra/otel-exporter";
import { z } from "zod";

const lookup_order = createTool({
  id: "lookup_order",
  description: "Look up an order by its id.",
  inputSchema: z.object({ order_id: z.string() }),
  execute: async ({ order_id }) => ({ status: order_id === "A-1042" ? "shipped" : "unknown" }),
});
const support = new Agent({
  id: "support",
  name: "support",
  instructions: "You are the support assistant of Fernwick Homewares.",
  model: createOpenAI().chat("gpt-4o-mini"),
  tools: { lookup_order },
});
const endpoint = `${process.env.OTEL_EXPORTER_OTLP_ENDPOINT}/v1/traces`;
const exporter = new OtelExporter({ provider: { custom: { endpoint, protocol: "http/protobuf" } } });
const configs = { otel: { serviceName: "fernwick-support", exporters: [exporter] } };
const mastra = new Mastra({ agents: { support }, observability: new Observability({ configs }) });

const history = [];
const options = { memory: { thread: "sess-42", resource: "customer-7" } };
for await (const question of createInterface({ input: process.stdin })) {
  history.push({ role: "user", content: question });
  try {
    const { text } = await mastra.getAgent("support").generate(history, options);
    history.push({ role: "assistant", content: text });
    console.log(`done ${text}`);
  } catch (error) {
    console.error(error.message);
    console.log("done");
  }
}
