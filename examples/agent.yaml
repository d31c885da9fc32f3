# An agent with tools: does it choose them well, report them truthfully, and not go in circles?
# The judges use OPENAI_API_KEY, and together at most $5 a day.
evaluators:
  - {name: tool_selection, template: tool_selection, model: gpt-6-luna}
  - {name: tool_response_handling, template: tool_response_handling, model: gpt-6-luna}

attachments:
  - project: support-bot
    name: tool_selection
    evaluator: tool_selection
    target: trace
    filter: len(tool_calls) > 0
    budget: {usd_per_day: 2.5}

  - project: support-bot
    name: tool_response_handling
    evaluator: tool_response_handling
    target: trace
    filter: len(tool_calls) > 0 and output is not None
    budget: {usd_per_day: 2.5}

  - project: support-bot
    name: repeated_calls
    evaluator: repeated_tool_calls
    target: trace
    filter: len(tool_calls) > 0
    output: {threshold: 0.5}

  - project: support-bot
    name: tool_failed
    evaluator: exact_match
    target: span
    filter: span_kind == 'TOOL'
    input_mapping:
      path_mapping: {actual: status_code}
      literal_mapping: {expected: ERROR}
    output: {direction: minimize}

alerts:
  - {project: support-bot, name: tools-failing, watch: tool_failed, when: above, threshold: 0.05}
