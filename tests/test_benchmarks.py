import subprocess
import sys
from collections import Counter

from benchmarks import conversations, firehose, truth
from benchmarks.__main__ import main
from benchmarks.figures import against_f, medians, under
from benchmarks.stream import Stream
from benchmarks.yardstick import Yardstick


def test_a_row_runs_and_finds_its_annotations_right(capsys):
    assert main(["--only=embedded", "--scale=0.001", "--runs=1"]) == 0
    assert "0.35 F" in capsys.readouterr().out


def test_the_stream_sends_each_span_once_and_roots_late():
    stream = Stream(traces=1100, open_traces=100)
    spans = list(truth.spans_in(stream.requests()))
    assert len({span.span_id for span in spans}) == len(spans) == 8800
    assert all(span.parent_span_id for span in spans[:400])
    assert {x.trace for x in stream.outlines()} == {span.trace_id.hex() for span in spans}


def test_each_line_is_that_of_its_middle_run_by_ratio():
    runs = [
        [against_f("Speed", speed, "spans", f, goal=0.35), under("Delay", delay, 2, "s")]
        for speed, f, delay in [(40, 200, 3), (30, 100, 1), (20, 50, 2)]
    ]
    speed, delay = medians(runs)
    assert (speed.result, speed.reached, speed.runs) == ("30 spans/CPU-s", False, (0.2, 0.3, 0.4))
    assert delay.result == "2 s"


def test_the_yardstick_takes_turns_with_a_process_and_lets_it_finish():
    yardstick = Yardstick([firehose.export_request(conversations.spans(1))])
    work = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", work], **pipes) as process:
        with yardstick.interleaved_with(process.pid):
            process.stdout.readline()
        process.communicate(b"\n", timeout=30)
    assert process.returncode == 0
    assert yardstick.f > 0 < yardstick.paused_seconds


def test_the_conversations_have_large_spans_and_one_root_to_a_trace():
    spans = list(conversations.spans(30))
    roots = Counter(span.trace_id for span in spans if not span.parent_span_id)
    assert roots == Counter({span.trace_id for span in spans})
    assert 10_000 < sum(span.ByteSize() for span in spans) / len(spans) < 18_000
