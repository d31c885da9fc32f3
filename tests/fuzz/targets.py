"""Our own parsers, each as a function that takes any bytes and raises only on a fault.

For a longer search, install atheris and run `python -m tests.fuzz.targets NAME -max_total_time=60`.
"""

import gzip
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import zstandard

from spanjudge.config import ConfigError, YamlDocument
from spanjudge.evals import PathError, compile_path
from spanjudge.evals.judges.prompt import Prompt, TemplateError
from spanjudge.evals.masking import Mask
from spanjudge.extraction import TracePayload, plain_copy
from spanjudge.otlp.decode import UndecodableError, decode_json
from spanjudge.otlp.files import read_requests
from spanjudge.otlp.fragments import FragmentPacker, unpack_fragment
from spanjudge.otlp.split import spans_of, split_by_trace
from spanjudge.selection import FilterError, FilterWorkError, compile_filter
from spanjudge.store.columns import to_json
from tests.traffic import as_json, request, span

METADATA = {"tier": "gold", "n": [1, 2.5, None], "text": '{"a": [{"b": 1}]}'}
CHAT = {"gen_ai.input.messages": '[{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}]'}
PROTOBUF = request(
    span(1, 1, metadata=METADATA, session="s"), span(1, 2, parent=1, kind="LLM", attributes=CHAT)
)
JSON = as_json(PROTOBUF)
TRACE = TracePayload(spans_of(decode_json(JSON).request))

_scratch = tempfile.TemporaryDirectory()


def as_file(data):
    path = Path(_scratch.name) / "input"
    path.write_bytes(data)
    return path


def otlp_json(data):
    with suppress(UndecodableError):
        for spans in split_by_trace(decode_json(data).request, {}).traces.values():
            stored = unpack_fragment(FragmentPacker().pack(spans))
            assert [each.proto for each in stored] == [
                each.proto for each in spans
            ] or b"NaN" in data
            to_json(plain_copy(TracePayload(stored)))


def files(data):
    list(read_requests(as_file(data)))


def filters(data):
    for target, payload in (("trace", TRACE), ("span", TRACE["root"])):
        with suppress(FilterError, FilterWorkError):
            compiled = compile_filter(data.decode(errors="surrogateescape"), target)
            mismatch = compiled.explain(payload, TRACE)
            assert compiled.matches(payload, TRACE) == (mismatch is None), str(mismatch)
            str(mismatch)


def paths(data):
    try:
        path = compile_path(data.decode(errors="surrogateescape"))
    except PathError:
        return
    path.find(TRACE)


def templates(data):
    for form in ("mustache", "f-string"):
        with suppress(TemplateError):
            prompt = Prompt(data.decode(errors="surrogateescape"), form)
            prompt.render(
                dict.fromkeys(prompt.variables, "</a>") | {"m": METADATA, "l": [METADATA]}
            )


def yaml(data):
    with suppress(ConfigError):
        YamlDocument.read(as_file(data))


def masks(data):
    text = data.decode(errors="replace")
    assert "ada@example.com" not in Mask().apply({"text": f"{text} ada@example.com"})["text"]


_FRAMED = len(PROTOBUF).to_bytes(4) + PROTOBUF
SEEDS = {
    otlp_json: [JSON],
    files: [
        JSON + b"\n" + JSON,
        PROTOBUF,
        _FRAMED * 2,
        gzip.compress(JSON, mtime=0),
        zstandard.compress(_FRAMED),
    ],
    filters: [
        b"any(s.span_kind == 'llm' and 'hi' in s.input for s in spans[-1:]) or not error_count > 0",
        b"metadata['n'][1] * 2 / 3 % 4 >= -len(str(root.name)) and start_time < '2026-01-01'",
        b"max([float(x) for x in metadata['n'] if x is not None]) in (1, 2) or user.id != ''",
    ],
    paths: [
        b"$.spans[*].metadata['text'].a[0].b",
        b'spans[-1:0:-1].attributes["input"].*',
        b"metadata.n.0",
    ],
    templates: [
        b"<a>{{x}}</a> {{#l}}{{tier}}{{#n}}{{.}}{{/n}}{{/l}}{{^y}}no{{/y}}",
        b"{{{m.n}}} {{!comment}} {{&x}} {{=| |=}}|x|",
        b"{x} {{literal}} {m.tier} {l[0]!r:>4}",
    ],
    yaml: [
        b"a: &a {b: [1, 2.5e3, 'x', \"\\u00e9\"]}\nc:\n  <<: *a\n  d: |\n    text\n? e\n: !!str 1\n"
    ],
    masks: [b'4111 1111 1111 1111 a.b@c.de "token": "abcdefgh12" x://u:p@h \\n'],
}

if __name__ == "__main__":
    import atheris

    (chosen,) = (each for each in SEEDS if each.__name__ == sys.argv[1])
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[chosen]):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.instrument_all()
        atheris.Setup([sys.argv[0], *sys.argv[2:], corpus], chosen)
        atheris.Fuzz()
