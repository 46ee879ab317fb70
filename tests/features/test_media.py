"""Feature extraction for every medium, from a labelling config and task data to the feature matrix."""

import json
import socket
import sys

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from label_triage.content import Content
from label_triage.errors import TriageError
from label_triage.features import DiskCache, audio, dialogue, extract_features, markup, pdf, series, text, video
from tests.features.samples import make_audio, make_image, make_pdf, make_video
from tests.questions.configs import build_control, build_schema

SERIES_TAG = '<TimeSeries name="t" value="$a" sep="{}"><Channel column="{}"/></TimeSeries>'
SINE_WAVE = np.sin(np.arange(200) / 5).round(3).tolist()
RAMP = list(range(200))
TOPICS = ["the cat sat on the warm mat", "shares fell sharply in early trading"]


@pytest.fixture(autouse=True)
def disable_models(monkeypatch):
    monkeypatch.setenv("LABEL_TRIAGE_TEXT_MODEL", "none")
    monkeypatch.setenv("LABEL_TRIAGE_IMAGE_MODEL", "none")


@pytest.fixture
def compute_features(tmp_path):
    """Return a function of object tags and one value per task. Bytes, also in lists, are served as files."""

    def compute_from_values(tags, values):
        files = {}

        def replace_bytes_with_urls(value):
            if isinstance(value, bytes):
                files[url := f"/{len(files)}"] = value
                return url
            return list(map(replace_bytes_with_urls, value)) if isinstance(value, list) else value

        schema = build_schema(tags, build_control("Rating"))
        return extract_features(
            [schema.extract_contents({"a": replace_bytes_with_urls(value)}) for value in values],
            files.get,
            DiskCache(tmp_path),
        )

    return compute_from_values


def format_csv(values, sep=",", header=("time", "v")):
    return "\r\n".join(sep.join(map(str, row)) for row in [header, *enumerate(values)] if row)


def make_turns(topic, number):
    return [{"author": "A", "text": f"hello {number}"}, {"author": "B", "text": TOPICS[topic]}]


# Test id -> (object tag, function of a class index in {0, 1} and a variant number that returns a task's value).
MEDIA_CASES = {
    "Chinese": (
        '<Text name="t" value="$a"/>',
        lambda topic, n: ["猫坐在温暖的垫子上", "股票早盘大幅下跌"][topic] + str(n),
    ),
    "Arabic": (
        '<Text name="t" value="$a"/>',
        lambda topic, n: ["جلست القطة على السجادة", "هبطت الأسهم"][topic] + f" {n}",
    ),
    "long text": ('<Text name="t" value="$a"/>', lambda topic, n: f"same start {n} " * 500 + TOPICS[topic] * 1000),
    "html": ('<HyperText name="t" value="$a"/>', lambda topic, n: f"<h1>{n}</h1><p>{TOPICS[topic]}"),
    "dialogue": ('<Paragraphs name="t" value="$a"/>', make_turns),
    "dialogue file": (
        '<Paragraphs name="t" value="$a" valueType="url"/>',
        lambda topic, n: json.dumps(make_turns(topic, n)).encode(),
    ),
    "table": (
        '<Table name="t" value="$a"/>',
        lambda topic, n: {"smokes": "yn"[topic], "drinks": "ny"[topic], "age": 9 * topic + n},
    ),
    "image list": (
        '<Image name="t" valueList="$a"/>',
        lambda topic, n: [make_image("grey"), make_image((250 * topic, n, 0))],
    ),
    "series": (SERIES_TAG.format(",", "v"), lambda topic, n: {"v": [SINE_WAVE, RAMP][topic][n:]}),
    "series file": (SERIES_TAG.format(",", "v"), lambda topic, n: format_csv([SINE_WAVE, RAMP][topic][n:]).encode()),
    "audio": ('<Audio name="t" value="$a"/>', lambda topic, n: make_audio([300, 3000][topic] + 5 * n)),
    "video": (
        '<Video name="t" value="$a"/>',
        lambda topic, n: make_video([(250 * topic, n, 0), (250 * topic, 80 * topic, 0)], 5 + 9 * topic),
    ),
    "pdf": ('<Pdf name="t" value="$a"/>', lambda topic, n: make_pdf(*[f"{TOPICS[topic]} {n}"] * (1 + topic))),
}


@pytest.mark.parametrize("medium", MEDIA_CASES)
def test_intra_class_distances_are_below_inter_class_distances(compute_features, medium):
    tags, make_value = MEDIA_CASES[medium]
    features = compute_features(tags, [make_value(number % 2, number) for number in range(6)])
    assert not features.read_errors
    distances = np.linalg.norm(features.matrix[:, None] - features.matrix, axis=2)
    is_same_class = np.add.outer(range(6), range(6)) % 2 == 0
    assert distances[is_same_class].max() < distances[~is_same_class].min()


@pytest.mark.parametrize("medium", ["dialogue file", "series file", "audio", "video", "pdf"])
@pytest.mark.parametrize("invalid_file", [b"", b"<html>Please log in</html>"])
def test_unreadable_file_is_reported_and_other_tasks_are_encoded(compute_features, medium, invalid_file):
    tags, make_value = MEDIA_CASES[medium]
    features = compute_features(tags, [make_value(0, 0), invalid_file, make_value(1, 1)])
    assert list(features.read_errors) == [1]
    assert "Error" not in features.read_errors[1]
    assert np.abs(features.matrix).any(axis=1).tolist() == [True, False, True]


@pytest.mark.parametrize(("medium", "library"), [("audio", "av"), ("video", "av"), ("pdf", "pypdfium2")])
def test_error_names_the_missing_extra(compute_features, monkeypatch, medium, library):
    tags, make_value = MEDIA_CASES[medium]
    file = make_value(0, 0)
    monkeypatch.setitem(sys.modules, library, None)
    assert "label-triage[media]" in compute_features(tags, [file]).read_errors[0]


def test_html_is_reduced_to_visible_text():
    page = "<style>p{}</style><p>caf&eacute;<!-- no --></p><script>no()</script>after<img src=x alt='a cat'>"
    assert [value.split() for _, _, value in markup.extract_parts(page, None)] == [["café", "after", "a", "cat"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_file_is_decoded_in_each_encoding(encoding):
    assert text.extract_passages("“Café”\r\nau lait".encode(encoding)) == ["“Café” au lait"]


def test_dialogue_file_is_parsed_with_the_configured_keys():
    file = json.dumps([{"r": "A", "c": "hi", "hidden": "x"}, {"r": "B", "c": "bye"}]).encode()
    assert [part for _, _, part in dialogue.extract_parts(file, {"author": "r", "text": "c"})][:2] == [
        "A: hi\nB: bye",
        "bye",
    ]


@pytest.mark.parametrize(
    ("file", "sep", "column"),
    [
        (format_csv(SINE_WAVE).encode("utf-8-sig"), ",", "v"),
        (format_csv(SINE_WAVE, "\t", ("Time", " V ")).encode("utf-16"), "\\t", "v"),
        (format_csv(SINE_WAVE, ";").encode(), "auto", "v"),
        (format_csv(SINE_WAVE, header=()).encode(), ",", "1"),
        (json.dumps({"time": RAMP, "v": SINE_WAVE}).encode(), ",", "v"),
    ],
    ids=["byte order mark", "tabs", "any separator", "no header", "JSON"],
)
def test_series_file_and_inline_values_give_equal_features(file, sep, column):
    assert list(series.extract_parts(file, {"columns": [column], "sep": sep})) == list(
        series.extract_parts({column: SINE_WAVE}, None)
    )


def test_cache_key_includes_the_selected_channel(compute_features):
    files = [format_csv(SINE_WAVE).encode(), format_csv(RAMP).encode()]
    assert compute_features(SERIES_TAG.format(",", "time"), files).matrix.size == 0
    assert compute_features(SERIES_TAG.format(",", "v"), files).matrix.size > 0


@given(st.lists(st.floats() | st.none() | st.text(max_size=2), max_size=30))
def test_series_features_are_finite(values):
    [(_, _, numbers)] = series.extract_parts({"v": [*values, 1]}, None)
    assert np.isfinite(list(numbers.values())).all()


def compute_audio_features(file):
    [(_, _, numbers)] = audio.extract_parts(file, None)
    return np.array(list(numbers.values()))


@pytest.mark.parametrize(
    ("container", "codec"),
    [("mp3", "libmp3lame"), ("flac", "flac"), ("ogg", "libopus"), ("webm", "libopus"), ("mp4", "aac"), ("adts", "aac")],
)
def test_audio_features_depend_less_on_codec_than_on_frequency(container, codec):
    encoded = compute_audio_features(make_audio(440, container=container, codec=codec, layout="stereo"))
    assert np.linalg.norm(encoded - compute_audio_features(make_audio(440))) < np.linalg.norm(
        encoded - compute_audio_features(make_audio(1500))
    )


def test_audio_features_cover_the_end_of_a_long_recording():
    constant, changing = (
        compute_audio_features(make_audio(frequencies, 60, sample_rate=8000))
        for frequencies in ([440], [440] * 7 + [2000])
    )
    assert np.abs(constant - changing).max() > 0.5


@pytest.mark.parametrize(("container", "codec"), [("mp4", "libx264"), ("webm", "libvpx")])
def test_frames_are_sampled_from_start_middle_and_end(container, codec):
    parts = video.extract_parts(make_video(["red", "lime", "blue"], container=container, codec=codec), None)
    assert [np.argmax(part.getpixel((30, 30))) for _, medium, part in parts if medium == "image"] == [0, 1, 2]


def test_long_pdf_is_sampled_evenly_and_scan_is_rendered():
    page_text = next(pdf.extract_parts(make_pdf(*(f"p{number}" for number in range(50))), None))[2].split()
    assert page_text == [f"p{number}" for number in range(0, 50, 7)]
    (_, _, page_text), (_, _, image), _ = pdf.extract_parts(make_image("red", file_format="PDF"), None)
    assert not page_text and image.getpixel((100, 100))[0] > 240 > image.getpixel((100, 100))[1]


@pytest.mark.parametrize("medium", [audio, video, pdf])
def test_truncated_or_corrupt_file_is_decoded_or_raises_triage_error(medium):
    valid_file = {
        audio: make_audio(440, 0.3, "mp3", "libmp3lame"),
        video: make_video(["red"]),
        pdf: make_pdf("page_text"),
    }[medium]

    @given(st.integers(0, len(valid_file)), st.binary(min_size=1, max_size=8), st.booleans())
    def check_corruption(offset, junk, is_truncated):
        try:
            assert list(
                medium.extract_parts(
                    valid_file[:offset] + (b"" if is_truncated else junk + valid_file[offset + len(junk) :]), None
                )
            )
        except TriageError as error:
            assert str(error).startswith("The file ")

    check_corruption()


def test_playlist_opens_no_file_and_no_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.wav").write_bytes(make_audio(440))
    (tmp_path / "list").write_bytes(script := b"ffconcat version 1.0\nfile private.wav\n")
    with av.open("list") as unrestricted:
        assert next(unrestricted.decode(audio=0)).samples
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.mp3"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n".encode()
        for file in script, playlist:
            with pytest.raises(TriageError, match="is not audio"):
                compute_audio_features(file)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_custom_encoder_overrides_only_media_for_which_it_returns_a_vector(tmp_path, monkeypatch):
    (tmp_path / "my_encoder.py").write_text(
        "def embed(medium, source):\n    return [1 / len(source), 0] if medium == 'audio' else None\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    contents = [[Content("clip", "audio", url="x" * n), Content("note", "text", TOPICS[n % 2])] for n in range(4)]

    def compute_features():
        return extract_features(contents, str.encode, DiskCache(tmp_path))

    assert len(compute_features().read_errors) == 4
    monkeypatch.setenv("LABEL_TRIAGE_ENCODER", "my_encoder:embed")
    features = compute_features()
    assert [(block.object_name, block.encoder) for block in features.blocks] == [("clip", "vector"), ("note", "ngrams")]
    assert features.read_errors == {0: "clip: The custom encoder my_encoder:embed raised ZeroDivisionError."}
    monkeypatch.setenv("LABEL_TRIAGE_ENCODER", "my_encoder:absent")
    with pytest.raises(TriageError, match="LABEL_TRIAGE_ENCODER"):
        compute_features()
