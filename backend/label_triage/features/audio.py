"""Audio features: statistics of the log-mel spectrogram. They describe the acoustics, not the spoken words."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from label_triage.errors import TriageError
from label_triage.features import streams
from label_triage.features.encoder import Matrix, Part

SAMPLE_RATE_HZ = 16_000
SEGMENT_COUNT = 4  # a recording longer than MAX_SECONDS is subsampled to this many evenly spaced segments
SEGMENT_SECONDS = 8
MAX_SECONDS = SEGMENT_COUNT * SEGMENT_SECONDS
WINDOW_SAMPLES = 512
HOP_SAMPLES = 256
MEL_BAND_COUNT = 32
MFCC_COUNT = 16
FLUX_LAGS = (1, 2, 4, 8, 16, 32)  # hops between the frames whose spectra are compared
POWER_FLOOR = 1e-7  # added before a logarithm
ACTIVE_RANGE = 9  # natural log of power, about 40 dB; quieter frames such as padding are excluded from the MFCCs
DYNAMIC_RANGE = 14  # natural log of power, about 60 dB; levels further below the peak are clipped


def extract_parts(source: Any, parse_options: Any) -> Iterator[Part]:
    """Yield one numeric part for the audio file `source`: its log duration and its spectral statistics."""
    with streams.open_stream(source, "audio") as (container, stream):
        duration = streams.get_duration_seconds(container)
        starts = np.linspace(0, duration - SEGMENT_SECONDS, SEGMENT_COUNT).tolist() if duration > MAX_SECONDS else [0]
        max_samples = MAX_SECONDS * SAMPLE_RATE_HZ // len(starts)
        segments = [_read_samples(streams.decode_frames(container, stream, start), max_samples) for start in starts]
    if not len(samples := np.concatenate(segments)):
        raise TriageError("The file has no decodable audio samples.")
    statistics = [np.log(max(duration, len(samples) / SAMPLE_RATE_HZ)), *_compute_statistics(samples)]
    yield "", "numbers", {str(index): statistic for index, statistic in enumerate(statistics)}


def _read_samples(frames: Iterator[Any], max_samples: int) -> NDArray[np.float32]:
    """Return up to `max_samples` mono samples in [-1, 1], resampled to SAMPLE_RATE_HZ."""
    import av

    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE_HZ)
    chunks, sample_count = [np.empty(0, np.float32)], 0
    for frame in frames:
        frame.pts = None
        for resampled in resampler.resample(frame):
            chunks.append(np.asarray(resampled.to_ndarray()[0], np.float32))
            sample_count += resampled.samples
        if sample_count >= max_samples:
            break
    return np.nan_to_num(np.concatenate(chunks)[:max_samples]).clip(-1, 1)


def _compute_statistics(samples: NDArray[np.float32]) -> list[float]:
    """Return the MFCCs' means and log deviations, log spectral flux, loudness quantiles and the active fraction."""
    from scipy.fft import dct, rfft

    samples = np.pad(samples, (0, max(WINDOW_SAMPLES + HOP_SAMPLES * FLUX_LAGS[-1] - len(samples), 0)))
    windows = np.lib.stride_tricks.sliding_window_view(samples, WINDOW_SAMPLES)[::HOP_SAMPLES]
    power = np.abs(rfft(windows * np.hanning(WINDOW_SAMPLES).astype(np.float32))) ** 2 @ _build_mel_filters()
    log_mel, loudness = np.log(power + POWER_FLOOR), np.log(power.sum(axis=1) + POWER_FLOOR)
    is_active = loudness >= loudness.max() - ACTIVE_RANGE
    mfccs = dct(log_mel[is_active], norm="ortho")[:, :MFCC_COUNT]
    log_mel = np.maximum(log_mel, log_mel.max() - DYNAMIC_RANGE)
    flux = [np.abs(log_mel[lag:] - log_mel[:-lag]).mean(axis=0).reshape(4, -1).mean(axis=1) for lag in FLUX_LAGS]
    quantiles = np.quantile(np.maximum(loudness - loudness.max(), -DYNAMIC_RANGE), [0.1, 0.25, 0.5, 0.75, 0.9])
    statistics: list[float] = np.concatenate(
        [mfccs.mean(axis=0), np.log(mfccs.std(axis=0) + 0.1), *np.log(np.add(flux, 0.01)), quantiles]
    ).tolist()
    return [*statistics, float(is_active.mean())]


@cache
def _build_mel_filters() -> Matrix:
    """Return the triangular filter bank, of shape (frequencies, MEL_BAND_COUNT)."""
    mels = np.log1p(np.fft.rfftfreq(WINDOW_SAMPLES, 1 / SAMPLE_RATE_HZ) / 700)
    centres = np.linspace(0, mels[-1], MEL_BAND_COUNT + 2)
    return np.asarray((1 - np.abs(mels[:, None] - centres[1:-1]) / centres[1]).clip(min=0), np.float32)
