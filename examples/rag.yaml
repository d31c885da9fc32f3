# A RAG app: were the right documents found, and does the answer keep to them?
# The judges use OPENAI_API_KEY, and together at most $5 a day.
evaluators:
  - {name: faithfulness, template: faithfulness, model: gpt-6-luna}
  - {name: retrieval_relevance, template: retrieval_relevance, model: gpt-6-luna}
  - name: found_documents
    kind: code
    language: typescript
    source: |
      export function evaluate({ documents }: { documents: unknown[] }) {
        return documents.length > 0;
      }
    output: {direction: maximize}

attachments:
  - project: support-bot
    name: faithfulness
    evaluator: faithfulness
    target: trace
    filter: output is not None
    budget: {usd_per_day: 4}

  # When faithfulness drops and this does too, look at the retriever before the prompt.
  - project: support-bot
    name: retrieval_relevance
    evaluator: retrieval_relevance
    target: trace
    filter: len(documents) > 0
    budget: {usd_per_day: 1}

  - project: support-bot
    name: found_documents
    evaluator: found_documents
    target: span
    filter: span_kind == 'RETRIEVER'

alerts:
  - {project: support-bot, name: less-faithful, watch: faithfulness, when: drops}
  - {project: support-bot, name: judge-paused, watch: faithfulness, when: paused}
