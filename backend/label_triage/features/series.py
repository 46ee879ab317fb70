"""Time series features: summary statistics, a piecewise aggregate approximation and the spectrum of each channel."""

import io
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from label_triage.errors import TriageError
from label_triage.features.encoder import Part
from label_triage.features.numeric import MAX_MAGNITUDE
from label_triage.features.text import decode_text

MAX_CHANNELS = 64
MAX_POINTS = 1_000_000  # per channel; later points are ignored
SEGMENT_COUNT = 12  # of the piecewise aggregate approximation
OCTAVE_EDGES = 0.5 ** np.arange(8, 0, -1)  # lower edges, as fractions of the Nyquist frequency
DELIMITER_ALIASES = {"\\t": "\t", "tab": "\t", "space": " ", "comma": ",", "dot": "."}


def extract_parts(source: Any, parse_options: Any) -> Iterator[Part]:
    """Yield one numeric part with the statistics of all channels.

    `source` maps channel names to values, or is a CSV or JSON file. A file's `parse_options` are "columns" and "sep".
    """
    import pandas as pd

    channels = _parse_file(source, parse_options) if isinstance(source, bytes) else source
    features: dict[str, float] = {}
    for name, cells in list(channels.items())[:MAX_CHANNELS]:
        values = np.asarray(pd.to_numeric(cells[:MAX_POINTS], errors="coerce"), float)
        if len(valid_values := values[np.abs(values) < MAX_MAGNITUDE]):
            statistics = [1 - len(valid_values) / len(values), *_compute_statistics(valid_values)]
            features |= {f"{name}.{index}": statistic for index, statistic in enumerate(statistics)}
    if not features:
        raise TriageError("The time series has no numeric channel. Check `column` and `sep` in the labelling config.")
    yield "", "numbers", features


def _parse_file(data: bytes, parse_options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the requested channels, each identified by its header (case-insensitive) or its column index."""
    import pandas as pd

    requested_names, text = parse_options["columns"], decode_text(data, max_characters=None)
    try:
        if text.lstrip().startswith("{"):
            columns = json.loads(text)
        else:
            delimiter = DELIMITER_ALIASES.get(parse_options["sep"], parse_options["sep"])
            if len(delimiter) != 1:  # such as "auto"
                delimiter = max(",;\t|", key=text[:1000].count)
            header = None if all(name.isdigit() for name in requested_names) else 0
            frame = pd.read_csv(io.StringIO(text), sep=delimiter, header=header, nrows=MAX_POINTS, low_memory=False)
            columns = {str(name): frame[name].to_numpy() for name in frame}
    except ValueError, RecursionError:
        raise TriageError("The time series is neither CSV nor JSON.") from None
    channels = {str(index): cells for index, cells in enumerate(columns.values())}
    channels |= {name.strip().lower(): cells for name, cells in columns.items()}
    return {name: channels[name.lower()] for name in requested_names if name.lower() in channels}


def _compute_statistics(values: NDArray[np.float64]) -> list[float]:
    """Return the mean, log deviation and log length, then the z-scores' increments, quantiles, shape and spectrum."""
    mean, std, point_count = values.mean(), values.std(), len(values)
    z_scores = (values - mean) / (std or 1)
    segment_edges = np.linspace(0, point_count, SEGMENT_COUNT + 1)
    cumulative_sums = np.interp(segment_edges, np.arange(point_count + 1), np.r_[0, z_scores.cumsum()])
    power = np.abs(np.fft.rfft(z_scores)) ** 2
    octave_indices = np.searchsorted(OCTAVE_EDGES, np.arange(len(power)) / len(power))
    octave_power = np.bincount(octave_indices, power, len(OCTAVE_EDGES) + 1)
    increments = np.abs(np.diff(z_scores, prepend=z_scores[0]))
    return [
        *(mean, np.log1p(std), np.log(point_count), increments.mean(), np.log1p(increments.max())),
        *np.quantile(z_scores, [0, 0.1, 0.5, 0.9, 1]),
        *np.diff(cumulative_sums) * SEGMENT_COUNT / point_count,
        *np.sqrt(octave_power / (octave_power.sum() or 1)),
    ]
