import base64
import json
import random

import pytest

from spanjudge.conventions.parsing.images import image_of, images_in
from spanjudge.extraction import CondensedTrace, SessionPayload, TracePayload
from spanjudge.extraction.images import MissingImage, images_of
from tests.extraction.traces import io, put, recorded, span
from tests.images import GIF, JPEG, SVG, WEBP, asking_about, data_url, encoded, png

PNG = png()
PART = "llm.input_messages.0.message.contents.0.message_content"


def found_in(*spans):
    found = images_of(TracePayload(spans))
    return [each.data for each in found.whole], found.missing


def in_part(part):
    return io([{"role": "user", "content": [part]}])


def openinference(url):
    role = {"llm.input_messages.0.message.role": "user"}
    return role | {f"{PART}.type": "image", f"{PART}.image.image.url": url}


@pytest.mark.parametrize("image", [PNG, JPEG], ids=["png", "jpeg"])
def test_an_image_is_found_however_it_was_embedded(image):
    text, url = encoded(image), data_url(image)
    blob = {"type": "blob", "modality": "image", "mime_type": "image/png"}
    file = {"type": "file", "mediaType": "image/png", "data": text}
    chat = json.dumps(asking_about(url))
    for attributes in (
        openinference(url),
        io(chat),
        io(chat.replace("/", "\\/").replace("+", "\\u002B")),
        io(json.dumps(chat.replace("/", "\\/"))),
        io(repr(asking_about(url))),
        io(returned={"data": [{"b64_json": text}]}),
        io(returned=f"Here: ![chart]({url}) as you asked."),
        in_part({"type": "input_image", "image_url": url}),
        in_part({"type": "image", "source": {"type": "base64", "data": text}}),
        in_part({"image": {"source": {"bytes": base64.encodebytes(image).decode()}}}),
        in_part({"inline_data": {"data": base64.urlsafe_b64encode(image).decode()}}),
        {"gen_ai.input.messages": [{"role": "user", "parts": [blob | {"content": image}]}]},
        {"ai.prompt.messages": json.dumps([{"role": "user", "content": [file]}])},
    ):
        assert found_in(span(1, None, "LLM", attributes)) == ([image], set()), attributes


def test_an_image_is_found_in_an_event():
    call = span(1, None, "LLM")
    event = call.proto.events.add(name="gen_ai.user.message")
    put(event.attributes.add(key="content").value, asking_about(data_url(PNG))[0]["content"])
    assert found_in(call) == ([PNG], set())


def test_the_image_of_a_recorded_library_is_found():
    found = [images_of(TracePayload(each)) for each in recorded("logfire-anthropic").values()]
    assert {x.media_type for each in found for x in each.whole} == {"image/png"}
    assert not any(each.missing for each in found)


@pytest.mark.parametrize(
    ("data", "media_type"),
    [(PNG, "image/png"), (JPEG, "image/jpeg"), (GIF, "image/gif"), (WEBP, "image/webp")],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_bytes_give_the_type_and_show_any_cut(data, media_type):
    [image] = images_in(data_url(data, "text/html"), {})
    assert (image.media_type, image.width, image.height, image.is_whole) == (media_type, 3, 2, True)
    starts = (image_of(data[:length]) for length in range(len(data)))
    assert not any(each and each.is_whole for each in starts)


def test_damaged_base64_raises_nothing():
    rng = random.Random(0)
    for _ in range(500):
        text = list(encoded(rng.choice([PNG, JPEG, GIF, WEBP])))
        for _ in range(3):
            text[rng.randrange(len(text))] = rng.choice(["\\", "\\n", "=", "A", "\\u002b", "", "é"])
        assert all(each.data for each in images_in("".join(text), {}))


@pytest.mark.parametrize(
    ("attributes", "missing"),
    [
        (io(asking_about("https://example.test/a.png")), MissingImage.ADDRESS),
        (
            in_part({"fileData": {"mimeType": "image/png", "fileUri": "gs://a/b"}}),
            MissingImage.ADDRESS,
        ),
        (io(json.dumps(asking_about(data_url(PNG)))[:1000]), MissingImage.CUT),
        (openinference(data_url(PNG)[:1000]), MissingImage.CUT),
        (openinference("__REDACTED__"), MissingImage.UNREADABLE),
        (openinference(data_url(SVG, "image/svg+xml")), MissingImage.UNREADABLE),
        (openinference(data_url(SVG)), MissingImage.UNREADABLE),
        (in_part({"type": "input_image", "file_id": "file-1"}), MissingImage.UNREADABLE),
    ],
)
def test_a_missing_image_is_noticed_beside_a_whole_one(attributes, missing):
    other = span(2, 1, "LLM", openinference(data_url(JPEG)))
    assert found_in(span(1, None, "LLM", attributes), other) == ([JPEG], {missing})


@pytest.mark.parametrize("copy", ["__REDACTED__", data_url(PNG)[:1000]], ids=["hidden", "cut"])
def test_an_image_is_not_missing_if_another_attribute_has_it_whole(copy):
    attributes = openinference(copy) | io(asking_about(data_url(PNG)))
    assert found_in(span(1, None, "LLM", attributes)) == ([PNG], set())


@pytest.mark.parametrize(
    "text",
    [
        "See ![image](https://example.test/a.png) and the [image] above.",
        '<img src="data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAA...">',
        json.dumps({"image_url": "https://example.test/a.png", "price": 3}),
        data_url(b"%PDF-1" + JPEG, "application/pdf"),
    ],
    ids=range(4),
)
def test_text_about_an_image_is_no_image(text):
    assert found_in(span(1, None, "LLM", io([{"role": "user", "content": text}]))) == ([], set())


def test_a_large_session_reads_again_only_the_turns_with_images():
    with_image = [span(1, None, "LLM", io(asking_about(data_url(PNG))))]
    without = [span(2, None, "LLM", io("Thanks"), trace=2)]
    turns = [CondensedTrace(with_image, (), lambda: with_image), CondensedTrace(without, (), None)]
    assert [each.data for each in images_of(SessionPayload("s", turns)).whole] == [PNG]
