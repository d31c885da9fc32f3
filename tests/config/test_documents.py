import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from spanjudge.config import ConfigError, YamlDocument, dump_yaml, format_duration
from spanjudge.config.durations import parse_duration

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.just("<<"), inner),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("documents") / "file.yaml"

    def write_and_read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return YamlDocument.read(path).data

    return write_and_read


@pytest.mark.parametrize("typed", ["no", "on", "12:30", "2026-03-14", "007", "1_000", "12e45678"])
def test_what_only_looks_like_another_type_stays_text(read, typed):
    assert read(f"key: {typed}") == {"key": typed}


def test_numbers_truth_and_nothing_are_read_unless_quoted(read):
    assert read("[1, -0.5, 1e-3, True, ~, '1', 'true']") == [
        1,
        -0.5,
        0.001,
        True,
        None,
        "1",
        "true",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(read, encoding):
    assert read("---\r\nname: café\r\n---\r\n".encode(encoding)) == {"name": "café"}


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "---\n"])
def test_an_empty_file_has_no_keys(read, content):
    assert read(content) == {}


def test_a_mappings_own_keys_win_over_merged_ones(read):
    assert read("a: &a {x: 1, y: 1}\nb: {y: 2, <<: *a}")["b"] == {"x": 1, "y": 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3", "file.yaml:3: 'a' is given twice"),
        ("a:\n\tb: 1", "file.yaml:2: not valid YAML: a tab"),
        ("a: 'open\nb: 1", "quoted scalar from line 1"),
        ("a: 1\n---\nb: 2", "file.yaml:3: a second document"),
        ("a: {{question}}", "file.yaml:1: a key must be text"),
        ("```yaml\na: 1\n```", "file.yaml:1: not valid YAML: a backtick"),
        ("# x\na:\xa0one\nb: 2", "file.yaml:2: not valid YAML: a no-break space"),
        ("a: !env HOME", "the tag !env means nothing here"),
        ("a: café\n".encode("cp1252"), "save the file as UTF-8"),
        ("a: 1\nb: \x1b[0m", "control character"),
        ("a: &a [*a]", "nested more than 64 deep"),
        pytest.param("[" * 1000, "nested more than 64 deep", id="deep"),
        pytest.param("#" * (4 * 2**20 + 1), "larger than 4 MiB", id="large"),
        pytest.param(
            "- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)),
            "more than 200,000 values",
            id="aliases",
        ),
    ],
)
def test_a_refusal_names_the_place_and_the_cause(read, content, message):
    with pytest.raises(ConfigError) as refusal:
        read(content)
    assert message in str(refusal.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: No such file"):
        YamlDocument.read(tmp_path / "absent.yaml")


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(value=VALUES)
@example(value=[1234567890123456789, "1234567890123456789", -(10**30)])
def test_what_is_dumped_reads_back_the_same(read, value):
    assert read(dump_yaml({"key": value})) == {"key": value}


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(lines=st.lists(st.sampled_from(["", " ", "  a: b", "```", "---", "# c", "d "]), min_size=2))
def test_lines_are_dumped_as_lines_and_read_back_the_same(read, lines):
    assert dump_yaml({"key": "a\n  b\n"}) == "key: |\n  a\n    b\n"
    assert read(dump_yaml({"key": ["\n".join(lines)]})) == {"key": ["\n".join(lines)]}


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("500ms", 0.5), ("1m30s", 90), ("2 Hours", 7200), ("1.5d", 129_600), ("10", 10), (0, 0)],
)
def test_a_duration_is_read_as_typed_and_survives_printing(typed, seconds):
    assert parse_duration(typed) == seconds
    assert parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize("typed", ["soon", "1,5s", "-1s", "5 months", "1:30", "", True])
def test_what_is_no_duration_is_refused_with_examples(typed):
    with pytest.raises(ValueError, match="such as 500ms"):
        parse_duration(typed)
