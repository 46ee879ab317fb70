"""Generators of small files of each medium."""

import io

import av
import numpy as np
from PIL import Image


def make_audio(frequency_hz, seconds=1.0, container="wav", codec="pcm_s16le", sample_rate=48_000, layout="mono"):
    """Return a sine tone with low noise. `frequency_hz` may be a list, which is played in segments of equal length."""
    sample_count = int(sample_rate * seconds)
    frequencies = np.resize(np.repeat(frequency_hz, -(-sample_count // np.size(frequency_hz))), sample_count)
    noise = np.random.default_rng(0).normal(0, 0.02, sample_count)
    waveform = 0.4 * np.sin(2 * np.pi * np.cumsum(frequencies) / sample_rate) + noise
    frame = av.AudioFrame.from_ndarray(waveform[None].astype(np.float32), "flt", "mono")
    frame.sample_rate, file = sample_rate, io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, sample_rate, layout=layout)
        output.mux(stream.encode(frame) + stream.encode())
    return file.getvalue()


def make_video(colours, frames_per_colour=10, size=(64, 48), container="mp4", codec="libx264"):
    """Return a video that shows each of `colours` in order, with a moving white bar."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, 25)
        stream.cctx.width, stream.cctx.height = size
        for index in range(frames_per_colour * len(colours)):
            image = Image.new("RGB", size, colours[index // frames_per_colour])
            image.paste("white", (index % size[0], 0, index % size[0] + 4, 8))
            output.mux(stream.encode(av.VideoFrame.from_image(image)))
        output.mux(stream.encode())
    return file.getvalue()


def make_image(colour, size=(80, 40), file_format="PNG"):
    """Return an image filled with `colour`."""
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, file_format)
    return file.getvalue()


def make_pdf(*page_texts):
    """Return a PDF with one line of text on each page."""
    page_references = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(page_texts)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {len(page_texts)}/Kids[{page_references}]>>"]
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    for text in page_texts:
        content_stream = f"BT /F 14 Tf 40 700 Td ({text}) Tj ET"
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Resources{font}/Contents {len(objects) + 2} 0 R>>"
        )
        objects.append(f"<</Length {len(content_stream)}>>\nstream\n{content_stream}\nendstream")
    body = "".join(f"{number} 0 obj\n{pdf_object}\nendobj\n" for number, pdf_object in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF".encode()
