description: Were the tools called with the right arguments?
version: 2
replaces: "5908a7c7114f9e35"
targets: [trace, span]
skip_if_empty: [tool_calls]
direction: maximize
choices:
  correct: [1, "every call has valid arguments that match what was asked"]
  incorrect: [0, "an argument is missing, malformed, invented or at odds with the request"]
prompt: |
  An assistant called tools to serve a request. Judge only the arguments: they must fit the tool's
  parameters, and their values must follow from the conversation, or from the instructions and
  earlier results in the messages. Do not judge the choice of tool, or whether the tool itself
  worked.

  <messages>
  {{messages}}{{^messages}}Not recorded.{{/messages}}
  </messages>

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
