"""PDF features: the text of a sample of pages, and the first page as an image, since a scan has no text."""

import threading
from collections.abc import Iterator
from contextlib import closing
from math import log
from typing import Any

import numpy as np

from label_triage.errors import TriageError
from label_triage.features.encoder import Part
from label_triage.features.image import MAX_SIDE_PIXELS
from label_triage.features.streams import MissingExtraError

MAX_PAGES = 8  # a longer document is subsampled to this many evenly spaced pages
MAX_PAGE_CHARACTERS = 20_000

_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe, even on different documents


def extract_parts(source: Any, parse_options: Any) -> Iterator[Part]:
    """Yield the text, the first page and the log page count of the PDF file `source`.

    The form environment is not initialised, so no script runs and no resource that the document references is opened.
    """
    try:
        import pypdfium2
    except ImportError:
        raise MissingExtraError("a PDF") from None
    try:
        # PdfDocument would interpret a str as a file path.
        with _PDFIUM_LOCK, closing(pypdfium2.PdfDocument(bytes(source))) as document:
            page_count = len(document)
            indices = np.linspace(0, page_count - 1, min(page_count, MAX_PAGES)).round().astype(int).tolist()
            pages = [document[index] for index in indices]
            text_pages = [page.get_textpage() for page in pages]
            texts = [page.get_text_range(count=min(page.count_chars(), MAX_PAGE_CHARACTERS)) for page in text_pages]
            with closing(pages[0].render(MAX_SIDE_PIXELS / max(pages[0].get_size()))) as bitmap:
                image = bitmap.to_pil().copy()
    except pypdfium2.PdfiumError:
        raise TriageError("The file is corrupt, is password-protected, or is not a PDF.") from None
    yield "", "text", "\n".join(texts)
    yield "", "image", image
    yield "size", "numbers", {"pages": log(page_count)}
