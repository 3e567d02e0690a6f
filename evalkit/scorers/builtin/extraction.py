"""The answer extractor of the built-in scorers: the text after an answer marker, as polars expressions."""

import polars as pl

from evalkit.scorers.builtin.numbers import build_group_pattern, find_numbers, is_same_number

# A Unicode noncharacter. Splitting on it is much faster than capturing across a long text.
_DELIMITER = "\ufdd0"
_GROUP = build_group_pattern(8)
_BOX = r"\\(?:boxed|fbox) ?"
_MARKER = r"####|<answer>|(?i:(?-u:\b)answer\**(?: is(?-u:\b):?|[:：]))|(?imR:^[#* ]*(?:final )?answer[* ]*$)"
# These phrases also occur in explanations, so they are markers only in a text that has no other marker.
_FALLBACK_MARKER = (
    r"####|答案(?:[是为][:：]?|[:：])"
    r"|(?i:answer (?:(?:to (?:the|this|your) (?:question|problem) )?is:?\s|(?:would|should|must) be:?\s|= ))"
)
# A conditional or negated marker, as in "if the answer is 4", states no answer.
_UNASSERTED_MARKER = (
    r"(?i)(?-u:\b)(?:(?:if|whether|suppose|assume|assuming|(?:not|[a-z]+n['’]t) (?:think|believe))(?: that)? the"
    r"(?: correct| final)?|wrong|incorrect) answer(?: is|:| (?:would|should|must) be)"
)
# A self-correction that states a value, as in "Wait, no, it's 43", is a marker.
_CORRECTION = r"(?i:(?-u:\b)(?:wait|actually)(?:\W{1,3}no)?\W{1,3}it(?:['’]s| is| should be)) ([*$(]*(?:-?[0-9]|[A-Z]))"
_RETRACTION = (
    r"(?i)(?-u:\b)(?:(?:wait|actually|oops|sorry)\W{1,3}(?:no[,.:!]|that(?:['’]s| is) (?:wrong|incorrect|not right)"
    r"|I (?:made an? (?:mistake|error)|was wrong))|no,? wait[,.:!]|scratch that)"
)
# A remark on the answer, as in "I hope this answer is helpful", states no answer.
_REMARK = (
    r"(?i)(?-u:\b)(?:(?:this|that|hope (?:the|my)) answer is (?-i:[a-z]{2,})|answer is (?:\w+ly |indeed |also )?"
    r"(?:correct|right|helpful|reasonable|consistent|verified|confirmed|based|rounded|derived|obtained|supported|found))"
    r"(?-u:\b)"
)
# Markdown's use of ####: before words, and with more text under it.
_HEADING = r"(?m)^#{4,} +([*\d. ]*\pL.*\n)"
_LEADING_MARKUP = r"^(?:[\s*]|\\\[|\$\$|```[a-z]*\r?\n|(?:, )?(?:therefore|thus|indeed),? )+"
# In mathematical notation, "!" is a factorial. Elsewhere it ends a sentence, as in "The answer is 42!".
_FACTORIAL = r"([0-9)]\}?) ?!(!*(?:\$|[. ]*\}| ?(?:[\\+×·/^]|[0-9]+!)| [-*] [0-9(]))"
FACTORIAL_SIGN = "{!}"
"""How an extracted answer writes a factorial, so that it is not mistaken for the end of a sentence."""


def split_answers(text: pl.Expr, *, marker: str | None = None, extra_markers: str | None = None) -> pl.Expr:
    """The list of the texts that follow each answer marker, in order. The text of a box starts with `\\boxed`.

    Args:
        text: The output or the reference.
        marker: A literal marker that replaces the default markers.
        extra_markers: A pattern for markers in addition to the default markers.
    """
    if marker is not None:
        return text.str.split(marker).list.slice(1)
    markers = _MARKER if extra_markers is None else f"{_MARKER}|{extra_markers}"
    delimited = (
        text.str.strip_chars_end()
        .str.replace_all(_HEADING, "$1")
        .str.replace_all(f"{_UNASSERTED_MARKER}|{_REMARK}", " ")
        .str.replace_all(_CORRECTION, _DELIMITER + "${1}")
        # Alternative boxes form one answer, which equals neither of them.
        .str.replace_all(rf"\}}(?:[\s$]|\\[()])*(?:or|\\text\{{ ?or ?\}})(?:[\s$]|\\[()])*{_BOX}\{{", " or ")
        .str.replace_all(rf"({_BOX}\{{[^{{}}]*)\}}\$?, ?\$?{_BOX}\{{", "${1}, ")
        .str.replace_all(_BOX, _DELIMITER + r"\boxed")
        .str.replace_all(markers, _DELIMITER)
    )
    return delimited.str.split(_DELIMITER).list.slice(1)


def extract_answer(text: pl.Expr, marker: str | None = None) -> pl.Expr:
    """The content of the last box, or the rest of the line after the last marker, whichever is later. Else null."""
    if marker is not None:
        return _read_answer(split_answers(text, marker=marker).list.last())
    return text.map_batches(_extract_default_answers, pl.String, is_elementwise=True)


def _extract_default_answers(texts: pl.Series) -> pl.Series:
    text, answers, last, box = map(pl.col, ("text", "answers", "last", "box"))
    rows = texts.to_frame("text").with_columns(answers=split_answers(text))
    # A marker with nothing after it does not cancel an earlier answer.
    rows = rows.with_columns(
        last=answers.list.eval(pl.element().filter(pl.element().str.contains(r"[^\s*]"))).list.last(),
        box=answers.list.eval(pl.element().filter(pl.element().str.starts_with(r"\boxed"))).list.last(),
    )
    # What looked like a heading or a remark is the answer if there is no other.
    unmarked_text = pl.when(last.is_null()).then(text).str.replace_all(_UNASSERTED_MARKER, " ")
    fallback = unmarked_text.str.extract(rf"(?s:.*)(?:{_FALLBACK_MARKER})((?s:.*))")
    rows = rows.select(last=pl.coalesce(last, fallback), box=box)
    rows = rows.select(last=pl.when(~last.str.contains(_RETRACTION)).then(last), box=box).select(_read_answer(pl.all()))
    if rows["box"].null_count() == rows.height:
        return rows["last"]
    last_number = find_numbers(pl.when(box.is_not_null() & last.str.contains(r"^\pL+ .+ ")).then(last)).list.last()
    restates_box = is_same_number(last_number, box) & ~last.str.contains(r"(?i)\b(?:not|or)\b")
    return rows.select(pl.when(restates_box).then(box).otherwise(last)).to_series()


def _read_answer(text: pl.Expr) -> pl.Expr:
    trimmed = text.str.replace(_LEADING_MARKUP, "").str.replace(r"(?s)</answer>.*", "")
    line = trimmed.str.extract(rf"^((?:\$|\\\()?\s*\\boxed{_GROUP}|.*)")
    return line.str.replace_all(_FACTORIAL, "${1}" + FACTORIAL_SIGN + "${2}").str.replace(
        r"(?s)^(?:\$|\\\()?\s*\\boxed(?:\{(.*)\}$| ?([^\s$]+).*)", "${1}${2}"
    )


def extract_choice(text: pl.Expr, letters: str) -> pl.Expr:
    """The upper-case letter that `text` picks, a longer text if it hedges or declines, or null if it has no choice."""
    letter = f"[{letters}]"
    any_case = f"(?i:{letter})"
    opening = r"(?:[\s*_`\"'“(\[{$]|\\boxed|\\text(?:bf)?|\\math(?:bf|rm)|\\[(\[])*(?i:option |choice )?[(*]*"
    conjunction = r"(?:(?:,? | \()or(?: maybe| perhaps| possibly)?| and| ?[/&])"
    # After a comma, "A" and "I" may be words. A letter that is not in `letters` is still a second choice, but only if
    # it stands alone, because "B, E. coli" and "B, H = 5" each select one option.
    alternative = (
        rf"{conjunction}{opening}"
        rf"(?:{letter}\b|(?i:[{letters}--AI])\b|{any_case}(?:[^\w'’ ]|$))"
        rf"|, ?[*(]*(?:(?i:[{letters}--AI])\b(?:[^.]|$|\.\W|\.$)|{letter}(?:[^\w'’ ]| or\b|$))"
        rf"|(?:{conjunction}|, and|[,;]| ?\+){opening}(?i:[{letters}A-HJ])[*)\]}}$]*"
        r"(?:\.? *(?:\r?\n|$)|,|</|\. \p{Lu}| (?:or|and|because|since)\b)"
    )
    multiple_choices = rf"{any_case}(?:[*)\]}}$]*(?:{alternative})|\)[^\n.,;:()]* or [*(]*{letter}\))"
    refusal = r"(?i:none of|neither|not possible|unknown|unclear|cannot|can't|impossible to)\b"
    # "A clear choice", "I think", "D.C." and "C++" start with a letter and pick none.
    connective = r"(?:because|since|as|is|was|which|with|and|or|but|so|given|based|for)\b"
    word = r"(?i:[ai]) +\pL|a +[0-9]|[A-Za-z](?:['’]\pL|\.\pL\.|[+#]|-\w| is (?:not|wrong|incorrect)\b)"
    rejected = rf"{any_case}[)*]* is (?:not|wrong|incorrect)\b"
    # In "A Paris", only capitalized words follow the letter, so it is not an article.
    labeled_name = r"A(?: +\p{Lu}\p{Ll}+)+[.* \r]*(?:\n|$)"
    answer = pl.element()
    stated_choice = (
        pl.when(answer.str.contains(rf"^{opening}(?:{multiple_choices})"))
        .then(pl.lit("several choices"))
        .when(answer.str.contains(rf"^{opening}(?:{refusal}|{rejected})") | answer.str.contains(_RETRACTION))
        .then(pl.lit("no choice"))
        .when(
            answer.str.contains(rf"^{opening}(?:(?:[Aa]|I) {connective}|{labeled_name})")
            | ~answer.str.contains(f"^{opening}(?:{word})")
        )
        .then(answer.str.extract(rf"^{opening}([A-Z]|{any_case})(?:[\W_]|$)").str.to_uppercase())
    )
    listed_option = rf"(?m)^[\s*(]*({letter})(?:[):]|\.(?:[^A-Z]|[A-Z][^.]|$)|\** [-–—] \pL{{2}}|[* \r]*$)"
    listed_lowercase_option = rf"(?m)^[\s*(]*([{letters.lower()}])\)"
    sentence = (
        rf"(?m)(?:^|\. )[* ]*(?:(?:Option |Choice )?[(*]*({letter})[)*]* is (?:correct|the (?:correct|best) answer)"
        rf"|I(?:['’]d| would| will)? (?:choose|pick|select|go with) (?:option )?[(*]*({letter}))[)*]*(?:[.!]|\r?$)"
    )
    choice_markers = r"(?i:(?-u:\b)(?:correct|best) (?:option|choice)(?: is(?-u:\b):?|:))|答案(?:[是为][:：]?|[:：])"
    remaining = pl.col("text")

    def extract_unique(pattern: str) -> pl.Expr:
        candidates = remaining.str.replace_all(rf"(?-u:\b){rejected}", "")
        match = pl.coalesce(candidates.str.extract(pattern, group) for group in (1, 2))
        return pl.when(candidates.str.count_matches(pattern) == 1).then(match.str.to_uppercase())

    rules = [
        remaining.str.extract(rf"^\W*(?i:option |choice )?({any_case})[^\w+#]*$").str.to_uppercase(),
        split_answers(remaining, extra_markers=choice_markers).list.eval(stated_choice).list.drop_nulls().list.last(),
        pl.when(remaining.str.contains(rf"^{opening}(?:{multiple_choices})")).then(pl.lit("several choices")),
        *map(extract_unique, (listed_option, listed_lowercase_option, sentence)),
    ]
    return text.map_batches(lambda texts: _apply_rules(texts, rules), pl.String, is_elementwise=True)


def _apply_rules(texts: pl.Series, rules: list[pl.Expr]) -> pl.Series:
    """The first non-null result of `rules` on the column `text`. Unlike `pl.coalesce`, it skips resolved rows."""
    results = pl.repeat(None, len(texts), dtype=pl.String, eager=True)
    for rule in rules:
        indexes = (results.is_null() & texts.is_not_null()).arg_true()
        if indexes.is_empty():
            break
        results = results.scatter(indexes, texts.gather(indexes).to_frame("text").select(rule).to_series())
    return results


def extract_last_match(text: pl.Expr, pattern: str) -> pl.Expr:
    """The last match of `pattern`, or its first group."""
    match = text.str.extract_all(pattern).list.last()
    return pl.coalesce(match.str.extract(pattern), match)
