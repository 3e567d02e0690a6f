"""The encoding of a text file, from one chardet call. An unconfident result is an error."""

import re

from evalkit.errors import DataFormatError, warn_caller

SAMPLE_BYTES = 2**24
# The encodings that Windows and Excel write. A longer list only adds wrong results on small files.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp1250"),
    *("cp1254", "cp932", "cp949", "gb18030", "big5"),
)
_NON_LATIN_ENCODINGS = ("cp1251", "cp1253", "cp1255", "cp1256", "cp874")
# Baltic Windows, and Excel's Macintosh and MS-DOS formats. A few Western words often fit these by chance.
_RARE_ENCODINGS = ("cp1257", "mac-roman", "cp850")
_MIN_RARE_WORD_COUNT = 5
_WESTERN_ENCODING = "cp1252"
_TURKISH = "cp1254"
# chardet's confidence is a similarity to a language model, not a probability, so it is compared with the runner-up's.
_MIN_CONFIDENCE = 0.02
_MIN_RATIO = 2.0
_STRICT_RATIO = 3.0
_RARE_VETO_CONFIDENCE = 0.015
_RARE_VETO_RATIO = 1.5
_MIN_WESTERN_RATIO = 1.05


def detect_encoding(sample: bytes, name: str) -> str:
    """Return the codec for the file `name`, which starts with `sample`.

    Raises:
        DataFormatError: Several encodings are plausible and decode `sample` differently.
    """
    is_wide = b"\0" in sample or sample.startswith((b"\xff\xfe", b"\xfe\xff"))
    if not is_wide and _is_mostly_utf8(sample):
        return "utf-8"  # Decoding is strict, so a stray byte is reported with its line number.
    import chardet

    # ASCII words and single bytes do not identify a code page, and would outweigh the words that do.
    words = [] if is_wide else [word for word in dict.fromkeys(re.split(rb'[\s,;"]', sample)) if not word.isascii()]
    detection_input = b" ".join([word for word in words if len(word) > 1] or words) + b" " if words else sample
    # chardet rates the last letter of Italian "città" as Cyrillic, but other alphabets have longer non-ASCII sequences.
    is_latin = re.search(rb"[A-Za-z]{2}[\xc0-\xff]", detection_input) and not re.search(
        rb"[\xc0-\xff]{3}", detection_input
    )
    results = chardet.detect_all(
        detection_input,
        ignore_threshold=True,
        max_bytes=SAMPLE_BYTES,
        include_encodings=_ENCODINGS + _RARE_ENCODINGS + (() if is_latin else _NON_LATIN_ENCODINGS),
        compat_names=False,
        no_match_encoding=None,
    )
    best = results[0]["encoding"] or "ascii"
    if best == "ascii" or best.startswith("utf"):
        return "utf-8" if best == "ascii" else best
    confidences = {result["encoding"]: result["confidence"] for result in results if result["encoding"]}
    if (encoding := _select_confident_encoding(confidences, b" ".join(words) or sample)) is None:
        raise DataFormatError(
            f"{name} is not UTF-8, and its encoding cannot be determined: the closest are "
            f'{", ".join(list(confidences)[:3])}. Pass encoding= (--encoding), such as "{_WESTERN_ENCODING}" for '
            'Excel in Western Europe or the Americas, or save the file as "CSV UTF-8".'
        )
    warn_caller(f"{name} is not UTF-8, and is read as {encoding}. To override it, pass encoding=.")
    return encoding


def _is_mostly_utf8(sample: bytes) -> bool:
    """Return whether valid multi-byte characters are at least as many as invalid bytes."""
    valid_text = sample.decode("utf-8", "ignore")
    invalid_count = len(sample) - len(valid_text.encode())
    return len(valid_text) - len(valid_text.encode("ascii", "ignore")) >= invalid_count


def _select_confident_encoding(confidences: dict[str, float], words: bytes) -> str | None:
    """Return the first encoding of `confidences` if it clearly beats each one that decodes `words` differently."""
    texts = {encoding: words.decode(encoding, "replace") for encoding in (*confidences, _WESTERN_ENCODING)}
    word_count = sum(len(word) > 1 for word in words.split())
    best, confidence = next(iter(confidences.items()))
    runner_up = max((value for encoding, value in confidences.items() if texts[encoding] != texts[best]), default=0)
    if best in _RARE_ENCODINGS and word_count and texts[best] != texts[_WESTERN_ENCODING]:
        if word_count >= _MIN_RARE_WORD_COUNT and confidence >= max(_MIN_CONFIDENCE, _MIN_RATIO * runner_up):
            return best
        if confidence >= max(_RARE_VETO_CONFIDENCE, _RARE_VETO_RATIO * confidences.get(_WESTERN_ENCODING, 0)):
            return None
    confidences = {encoding: value for encoding, value in confidences.items() if encoding not in _RARE_ENCODINGS}
    if not confidences:
        return None
    best, confidence = next(iter(confidences.items()))
    alternatives = {encoding: value for encoding, value in confidences.items() if texts[encoding] != texts[best]}
    runner_up = max(alternatives.values(), default=0)
    if texts[best] == texts[_WESTERN_ENCODING] and confidence >= _MIN_WESTERN_RATIO * runner_up:
        # cp1254 differs only in letters that few Western languages use, so a narrow lead over it is not enough.
        return _WESTERN_ENCODING if confidence >= _MIN_RATIO * alternatives.get(_TURKISH, 0) else None
    if confidence >= _MIN_CONFIDENCE:
        # A single word often fits a multi-byte encoding, and foreign names in a Western file often fit cp1250.
        strict_runner_up = (
            runner_up if word_count == 1 and len(texts[best]) < len(words) else alternatives.get(_WESTERN_ENCODING, 0)
        )
        return (
            best if word_count and confidence >= max(_MIN_RATIO * runner_up, _STRICT_RATIO * strict_runner_up) else None
        )
    # Symbols beside digits, such as "£5", fit no language model.
    has_words = re.search(r"[^\W\d]{2}", texts[_WESTERN_ENCODING]) is not None
    return (
        _WESTERN_ENCODING
        if not has_words and confidences.get(_WESTERN_ENCODING, 0) * _MIN_RATIO >= confidence
        else None
    )
