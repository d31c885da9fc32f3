import csv
import io
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from spanjudge.evals.examples import example_fields
from spanjudge.features.datasets.import_export import parse_file, serialize_examples
from spanjudge.features.datasets.records import ColumnMapping
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store.features.datasets import Example, ExampleSource
from tests.commands import invoke

CLEAN = [
    Example("Où, déjà?", "Here", {"tier": "gold"}, expected="Here"),
    Example("Two\nlines", "007", expected="007"),
]


def read(text, **columns):
    return parse_file(text.encode(), ColumnMapping(**columns)).examples


@pytest.mark.parametrize(
    "text",
    [
        'input,output,tier\n"Où, déjà?",Here,gold\n"Two\nlines",007,\n',
        '\ufeffinput;output;tier\r\nOù, déjà?;Here;gold\r\n;;\r\n\r\n"Two\r\nlines";007',
        'sep=;\nOur examples\n\n Input ; OUTPUT ;tier;;\nOù, déjà?; Here ;gold;;\n"Two\nlines";007',
        'tier\tinput\toutput\ngold\tOù, déjà?\tHere\ntier\tinput\toutput\n\t"Two\nlines"\t007\n',
        'input,output,metadata\n"Où, déjà?",Here,"{""tier"": ""gold""}"\n"Two\nlines",007,\n',
        '\ufeff{"input": "Où, déjà?", "output": "Here", "tier": "gold"}\r\n\r\n'
        '{"input": "Two\\nlines", "output": "007"}',
        '```csv\ninput,output,tier\n"Où, déjà?",Here,gold\n"Two\nlines",007,\n```\n',
        '// A note.\n[{"input": "Où, déjà?", "output": "Here", "metadata": {"tier": "gold"}},\n'
        ' {"input": "Two\\nlines",\n  "output": "007"}]',
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(text):
    assert read(text) == CLEAN


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("windows-1252", 'input,output,tier\r\n"Où, déjà?",Here,gold\r\n"Two\nlines",007,\r\n'),
        ("utf-16", 'input\toutput\ttier\r\n"Où, déjà?"\tHere\tgold\r\n"Two\nlines"\t007\t\r\n'),
    ],
    ids=["CSV (Comma delimited)", "Unicode Text"],
)
def test_what_excel_saves_is_read_in_the_encoding_that_is_named(encoding, text, tmp_path):
    (file := tmp_path / "cases.csv").write_bytes(text.encode(encoding))
    refused = invoke("dataset", "import", "cases", file, "--dry-run")
    assert (refused.returncode, "with --encoding" in refused.stderr) == (2, True)
    assert encoding in refused.stderr
    shown = invoke("dataset", "import", "cases", file, "--dry-run", "--encoding", encoding)
    assert read(shown.stdout) == CLEAN


@pytest.mark.parametrize("encoding", ["klingon", "base64", "punycode", "unicode_escape", "", "\0"])
def test_what_is_no_encoding_of_files_is_refused(encoding):
    with pytest.raises(InvalidRequestError, match="no encoding is named"):
        parse_file(b"input\na\n", ColumnMapping(), encoding)


@pytest.mark.parametrize(
    ("rows", "inputs", "totals"),
    [
        ("a,b,1\nTotal,,1\n,,\n", ["a"], [3]),
        ('a,b,1\n,Subtotal:,"$1,200.50"\nGRAND TOTAL,2,(3%)\n', ["a"], [3, 4]),
        ("a,b,1\nSumme,,1\ninput,output,n\nc,d,2\nSumme,,2\n", ["a", "c"], [3, 6]),
        ("Total,42,\na,b,1\n", ["Total", "a"], []),
        ("a,b,1\nTotal,Gesamt,\n", ["a", "Total"], []),
        ("a,b,1\nTotal of 2 and 2?,4,\n", ["a", "Total of 2 and 2?"], []),
    ],
)
def test_only_totals_at_the_end_of_a_table_are_left_out(rows, inputs, totals):
    found, lines = parse_file(f"input,output,n\n{rows}".encode(), ColumnMapping())
    assert ([each.input for each in found], lines) == (inputs, totals)


def test_the_command_says_that_it_left_out_a_total(tmp_path):
    (file := tmp_path / "cases.csv").write_text("input,output,n\na,b,1\nTotal,,1\n")
    said = invoke("dataset", "import", "cases", file).stdout
    assert said == "Added 1 to 'cases'; it has 1 now. Left out the row of totals on line 3.\n"


def test_named_columns_become_the_input_and_output_and_the_rest_metadata():
    text = "question,context,answer,source,label\nWhy?,A doc,Because,wiki,good\n"
    given = {"question": "Why?", "context": "A doc"}
    assert read(text, input=["question", "context"], output=["Answer"]) == [
        Example(given, "Because", {"source": "wiki"}, "good", expected="Because")
    ]


@pytest.mark.parametrize(
    ("text", "columns", "output", "expected", "reference"),
    [
        ("input,output\nq,a", {}, "a", "a", "a"),
        ("input,output,Expected\nq,a,e", {}, "a", "e", "e"),
        ("input,output,reference\nq,a,r", {}, "a", "r", "r"),
        ("input,output,reference,expected\nq,a,r,e", {}, "a", "e", "r"),
        ("input,output,Expected\nq,a,", {}, "a", None, None),
        ("input,expected\nq,e", {}, None, "e", "e"),
        ("input,expected\nq,e", {"output": ["expected"]}, "e", "e", "e"),
        ("input,output,Gold\nq,a,g", {"expected": ["gold"]}, "a", "g", "g"),
        ("input,output,Gold\nq,a,", {"expected": ["gold"]}, "a", None, None),
        ("input,output\nq,a", {"expected": ["output"]}, "a", "a", "a"),
        ("input,output,metadata.expected\nq,a,e", {}, "a", "e", "e"),
        ('{"input": "q", "output": "a", "expected": null}', {}, "a", None, None),
        ('{"input": "q", "output": 1, "expected": false}', {}, 1, False, False),
    ],
)
def test_the_output_is_expected_only_if_no_column_says_what_is(
    text, columns, output, expected, reference
):
    (found,) = read(text, **columns)
    fields = example_fields(found.content)
    assert (found.output, found.expected, fields["reference"]) == (output, expected, reference)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "no examples"),
        (b"input,output\n", "no examples"),
        (b"q;a\n1;2\n", "no column or key 'input', only 'q', 'a'; say which"),
        (b"input,Input\n1,2\n", "line 1: two columns hold 'input'"),
        (b"input,output\na,b\nHello, you,b\n", "line 3: there are more cells than headings"),
        (b'input,output\na,b\n"open,b\nc,d\n', "line 3: a quoted cell does not end"),
        (b"input,output:json\na,{\n", "line 2: the cell under 'output' is not valid JSON"),
        ("input\ndéjà\n".encode("cp1252"), "line 2: this is not UTF-8"),
        ("input\na\n".encode("utf-16"), "name the file's encoding"),
        (b'{"input": 1}\n{"input": 2\n', "line 3, column 1: not valid JSON"),
        (b'{"input": 1}\n"text"\n', "line 2: an example must be a JSON object"),
        (b'{"input": 1, "input": 2}', "line 1: the key 'input' is there twice"),
        (b'{"input": ' + b"[" * 100_000, "nested too deeply"),
        (b"input\n" + b"x" * 2**20, "line 2: an example may be 1 MiB"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_an_unusable_file_is_refused_with_its_line_and_cause(body, cause):
    with pytest.raises(InvalidRequestError, match=re.escape(cause)):
        parse_file(body, ColumnMapping())


def test_no_exported_cell_is_a_formula():
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r=1", "'=1", "a;=1"]
    examples = [Example(text, {"=key": -1}, {"note": text}, "=label") for text in texts]
    for chosen in [examples, *([each] for each in examples)]:
        body = serialize_examples(chosen, "csv")
        cells = [x for row in csv.reader(io.StringIO(body.decode("utf-8-sig"))) for x in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
        assert parse_file(body, ColumnMapping()).examples == chosen


awkward = st.sampled_from(
    [
        "input",
        "output",
        "expected",
        "reference",
        "label",
        "a.b",
        "x:json",
        "{",
        "'",
        "1",
        "a",
        "Total",
    ]
)
texts = awkward | st.text("ab ,;\t|\"'=-\r\n\0\u2028é{", max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=4,
)
sources = st.sampled_from(
    [
        None,
        ExampleSource("shop", "trace", "ab" * 16, edited=["input"]),
        ExampleSource("shop", "session", None, None, "s", ["ab" * 16]),
    ]
)
examples = st.builds(
    Example,
    values.filter(lambda value: value is not None),
    values,
    st.dictionaries(texts, values, max_size=2),
    st.sampled_from([None, "good", "-1"]),
    sources,
    values,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(examples, min_size=1, max_size=3))
@example([Example("Total", "42")])
def test_an_export_imports_again_unchanged(originals):
    for file_format in ("csv", "jsonl"):
        assert (
            parse_file(serialize_examples(originals, file_format), ColumnMapping()).examples
            == originals
        )
