# What to judge. `gives_up` scores 1 if an answer has the words "cannot help", and otherwise 0.
attachments:
  - project: shop-agent
    name: gives_up
    evaluator: contains
    target: trace
    output: {direction: minimize}
    input_mapping:
      path_mapping: {text: output}
      literal_mapping: {words: cannot help}

datasets:
  - name: questions
    evaluators:
      - name: correct
        evaluator: exact_match
        input_mapping: {path_mapping: {actual: output}}
