description: Were the right tools chosen?
version: 2
replaces: "3a4c4a1e02700428"
targets: [trace, span]
skip_if_empty: [tool_calls]
direction: maximize
choices:
  correct: [1, "the tools called suit the request"]
  incorrect: [0, "a call was needless, a better tool was passed over, or a tool does not exist"]
prompt: |
  An assistant called tools to serve a request. Judge only its choice of tools, not their
  arguments or results. A tool that is a sensible step towards the goal is a right choice. The
  goal may have been stated earlier in the conversation.

  <conversation>
  {{conversation}}{{^conversation}}Not recorded.{{/conversation}}
  </conversation>

  <request>
  {{input}}
  </request>

  <available_tools>
  {{available_tools}}{{^available_tools}}Not recorded.{{/available_tools}}
  </available_tools>

  <tool_calls>
  {{tool_calls}}
  </tool_calls>
