import gzip
import json

import pytest
import zstandard

from spanjudge.otlp import files
from spanjudge.otlp.files import UnreadableRequest, read_requests
from tests.otlp.test_decode import GOOD, json_request, proto_span, protobuf_request

NAMES = ["one", 'two {["', "three"]
PROTOBUF = [protobuf_request(proto_span(name)).SerializeToString() for name in NAMES]
JSON = [json_request(GOOD | {"name": name}) for name in NAMES]
zstd = zstandard.compress


def records(bodies):
    return b"".join(len(body).to_bytes(4, "big") + body for body in bodies)


def lines(bodies):
    return b"".join(body + b"\n" for body in bodies)


def pretty(body, indent=2):
    return json.dumps(json.loads(body), indent=indent).encode()


@pytest.fixture
def read(tmp_path):
    """Each request's span name, or where and why it could not be read."""

    def read(content):
        path = tmp_path / "traces"
        path.write_bytes(content)
        return [
            f"{item.where.removeprefix(str(path))}: {item.reason}"
            if isinstance(item, UnreadableRequest)
            else item.request.resource_spans[0].scope_spans[0].spans[0].name
            for item in read_requests(path)
        ]

    return read


FORMATS = {
    "JSON lines": lines(JSON),
    "JSON lines with gaps and CRLF": b"\r\n" + b"\r\n\r\n".join(JSON),
    "JSON lines with byte order marks": lines(b"\xef\xbb\xbf" + body for body in JSON),
    "JSON lines in UTF-16": lines(JSON).decode().encode("utf-16"),
    "pretty JSON": lines(map(pretty, JSON)),
    "pretty JSON without indents": lines(pretty(body, 0) for body in JSON),
    "protobuf records": records(PROTOBUF),
    "zstd protobuf records": records(map(zstd, PROTOBUF)),
    "zstd JSON records": records(map(zstd, JSON)),
}


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_its_requests_in_order(read, name, compress):
    assert read(compress(FORMATS[name])) == NAMES


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd])
@pytest.mark.parametrize("body", [PROTOBUF[0], JSON[0], b"\n" + pretty(JSON[0])])
def test_a_single_request(read, body, compress):
    assert read(compress(body)) == ["one"]


@pytest.mark.parametrize("compress", [gzip.compress, zstd])
def test_a_file_of_many_compressed_frames_gives_all_before_a_cut(read, compress):
    content = b"".join(compress(body + b"\n") for body in JSON)
    assert read(content) == NAMES
    assert read(content[:-40]) == [*NAMES[:2], ", line 3: the compressed data is cut off"]


@pytest.mark.parametrize("missing", [1, len(PROTOBUF[2]), len(PROTOBUF[2]) + 2])
def test_a_last_record_that_is_cut_off_is_reported(read, missing):
    assert read(records(PROTOBUF)[:-missing]) == [
        *NAMES[:2],
        ", record 3: the file ends in the middle of this record",
    ]


@pytest.mark.parametrize("bad", [b"junk", JSON[1][:40], JSON[1][:-1], b'{"other": []}'])
@pytest.mark.parametrize("position", [0, 1, 3])
def test_a_bad_line_costs_only_itself(read, bad, position):
    found = read(lines([*JSON[:position], bad, *JSON[position:]]))
    assert found.pop(position).startswith(f", line {position + 1}: ")
    assert found == NAMES


@pytest.mark.parametrize("bad", [b"\xff\x00junk", zstd(PROTOBUF[1])[:-3]])
def test_a_bad_record_costs_only_itself(read, bad):
    found = read(records([PROTOBUF[0], bad, *PROTOBUF[1:]]))
    assert found.pop(1).startswith(", record 2: ")
    assert found == NAMES


@pytest.mark.parametrize(
    "pack",
    [lines, records, lambda bodies: records(map(zstd, bodies))],
    ids=["lines", "raw", "zstd"],
)
def test_a_request_that_is_too_large_costs_only_itself(read, monkeypatch, pack):
    monkeypatch.setattr(files, "MAX_REQUEST_BYTES", 1000)
    found = read(pack([JSON[0], json_request(GOOD | {"name": "x" * 5000}), *JSON[1:]]))
    assert "larger than" in found.pop(1)
    assert found == NAMES


def test_a_small_file_that_inflates_past_the_limit_is_refused(read):
    [refusal] = read(zstd(b"\n\x12" * (33 * 2**20)))
    assert "larger than 64 MiB" in refusal


@pytest.mark.parametrize("content", [bytes(10_000), b"\x89PNG\r\n\x1a\n" * 99, b"\x1f\x8bjunk" * 9])
def test_a_binary_file_of_another_kind_is_one_report(read, content):
    assert len(read(content)) == 1


def test_an_empty_file_holds_no_requests(read):
    assert read(b"") == []


def test_a_missing_file_and_a_folder_are_unreadable(tmp_path):
    for path in (tmp_path / "missing", tmp_path):
        [report] = read_requests(path)
        assert report.where == str(path)
