"""The example source that a new code evaluator starts with."""

PYTHON_STARTER = '''\
def evaluate(output: str, max_words: int = 200):
    """Each parameter gets the payload field of its name, unless it is mapped.

    Return a bool, a number, a label, a dict like the one below, or None to skip.
    """
    words = len(output.split())
    fits = words <= max_words
    return {
        "label": "fits" if fits else "too long",
        "score": 1 if fits else 0,
        "explanation": f"{words} of at most {max_words} words",
    }
'''

TYPESCRIPT_STARTER = """\
// Each key gets the payload field of its name, unless it is mapped.
// Return a boolean, a number, a label, an object like the one below, or null to skip.
export function evaluate({ output, max_words = 200 }: { output: string; max_words?: number }) {
  const words = output.split(/\\s+/).filter(Boolean).length;
  const fits = words <= max_words;
  return {
    label: fits ? "fits" : "too long",
    score: fits ? 1 : 0,
    explanation: `${words} of at most ${max_words} words`,
  };
}
"""
