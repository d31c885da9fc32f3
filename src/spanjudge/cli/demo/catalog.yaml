evaluators:
  - name: answer_quality
    kind: code
    language: typescript
    source: |
      type Turn = {output: string; tool_calls: {result: string}[]; context?: string};

      export function evaluate({output, tool_calls, context}: Turn) {
        const wrong = (explanation: string) => ({label: "wrong", explanation});
        const date = output.match(/\d+ (March|April)/)?.[0];
        const days = output.match(/\d+ days/)?.[0];
        const placeholder = output.match(/{\w+}/)?.[0];
        const found = tool_calls[0]?.result.match(/\d+ March/)?.[0];
        if (placeholder) return wrong(`An unfilled template placeholder, ${placeholder}, was shown to the customer.`);
        if (date && date !== found) return wrong(`It gives an invented delivery date, ${date}. The lookup said ${found}.`);
        if (days && !context?.includes(days)) return wrong(`It quotes an outdated returns policy of ${days}.`);
        if (/sorry/i.test(output) && (found || context)) return wrong("It refuses to help, though it had the answer.");
        return {label: "right", explanation: "The answer agrees with what was looked up."};
      }
    output: {choices: {right: 1, wrong: 0}, direction: maximize}

  - name: word_count
    kind: code
    language: typescript
    source: |
      export function evaluate({output}: {output: string}) {
        const score = output.split(/\s+/).length;
        return {score, explanation: `The answer has ${score} words, and 14 are enough.`};
      }
    output: {min: 0, threshold: 14, direction: minimize}

attachments:
  - project: support-bot
    name: answer_quality
    evaluator: answer_quality
    target: trace
    filter: "'thanks' not in input"
    idle: 1s

  - project: support-bot
    name: apologises
    evaluator: contains
    target: trace
    idle: 1s
    input_mapping:
      path_mapping: {text: output}
      literal_mapping: {words: "sorry, cannot help"}
    output: {min: 0, max: 1, threshold: 0.08, direction: minimize}

  - project: support-bot
    name: answer_length
    evaluator: word_count
    target: trace
    filter: "'thanks' not in input"
    sampling_rate: 0.5
    idle: 1s

  - project: support-bot
    name: tool_timed_out
    evaluator: contains
    target: span
    filter: span_kind == 'TOOL'
    input_mapping:
      path_mapping: {text: output}
      literal_mapping: {words: timed out}
    output: {direction: minimize}

  - project: support-bot
    name: gives_a_date
    evaluator: regex
    target: trace
    filter: "'order' in input"
    idle: 1s
    input_mapping:
      path_mapping: {text: output}
      literal_mapping: {pattern: '\d{1,2} (March|April)'}
    output: {min: 0, max: 1, threshold: 0.75, direction: maximize}

  - project: support-bot
    name: ends_happy
    evaluator: contains
    target: session
    idle: 2s
    input_mapping:
      path_mapping: {text: "turns[-1].input"}
      literal_mapping: {words: "thanks, perfect"}
    output: {direction: maximize}
