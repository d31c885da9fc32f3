# A support chat: do people get what they came for, and what went wrong when they say not?
# The judges use OPENAI_API_KEY, and together at most $5 a day.
evaluators:
  - {name: task_completion, template: task_completion, model: gpt-6-luna}
  - {name: answer_relevance, template: answer_relevance, model: gpt-6-luna}

attachments:
  - project: support-bot
    name: task_completion
    evaluator: task_completion
    target: session
    idle: 15m  # People take their time to reply.
    mask: true  # The judge sees no e-mail addresses, card numbers or keys.
    budget: {usd_per_day: 4}

  # Judged only once your app posts a thumbs-down to /v1/trace_annotations.
  - project: support-bot
    name: relevance_when_disliked
    evaluator: answer_relevance
    target: trace
    trigger: {annotation: thumbs, label: down}
    mask: true
    budget: {usd_per_day: 1}

  - project: support-bot
    name: apologises
    evaluator: contains
    target: trace
    input_mapping:
      path_mapping: {text: output}
      literal_mapping: {words: "sorry, cannot help"}
    output: {direction: minimize}

  - project: support-bot
    name: asks_for_a_person
    evaluator: contains
    target: session
    input_mapping:
      path_mapping: {text: "turns[*].input"}
      literal_mapping: {words: "real person, human"}
    output: {direction: minimize}

alerts:
  - {project: support-bot, name: fewer-completed, watch: task_completion, when: drops}
