// One browser tab: the official client, which makes a run for each line of its input and prints what it then holds.
// Usage: node client.cjs URL THREAD TOKEN, with NODE_PATH at the installed packages.
const { createInterface } = require("node:readline");
const { HttpAgent } = require("@ag-ui/client");

const [url, threadId, token] = process.argv.slice(2);
const agent = new HttpAgent({ url, threadId, headers: { Authorization: `Bearer ${token}` } });
const print = (value) => console.log(JSON.stringify(value));

async function run({ add = [], state, ...parameters }) {
  const events = [];
  const problems = [];
  console.warn = (...words) => problems.push(words.join(" ")); // how it tells of an event that it had to mend or drop
  agent.addMessages(add);
  if (state) agent.setState(state);
  await agent
    .runAgent(parameters, {
      onEvent: ({ event }) => void events.push(event),
      onMessagesChanged: ({ messages }) => print({ messages }),
    })
    .catch((error) => problems.push(String(error)));
  const { messages, pendingInterrupts: interrupts } = agent;
  print({ ended: true, messages, state: agent.state, interrupts, events, problems });
}

(async () => {
  for await (const line of createInterface({ input: process.stdin })) await run(JSON.parse(line));
})();
