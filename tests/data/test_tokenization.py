"""Splitting and joining captions, the vocabulary limits, and the tokens used for scoring."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gentk.data import CaptionTokenizer, build_caption_assets, split_caption
from gentk.data.tokenization import join_tokens
from gentk.metrics.text import tokenize_for_scoring


def build_assets(captions, max_length=None):
    return build_caption_assets(
        [captions], min_count=1, default_min_count=1, max_length=max_length, min_default_length=18
    )


@pytest.mark.parametrize(
    "caption",
    [
        "一个蓝色圆形",
        "一件红色t恤和2只猫",
        "赤いセーターを着た人々",
        "青いtシャツのロボット",
        "นกสีแดงดื่มน้ำ บนกิ่งไม้",
        "เสื้อ nike สีดำ 2 ตัว",
        "ນົກສີດຳ",
        "빨간 새 한 마리",
        "लाल पक्षी",
        "پرنده\u200cها",
        "the man's t-shirt isn't black & white at 3:30",
        "a 1.5-inch bolt for $1,000 at 50%",
        "l'oiseau d'aujourd'hui",
    ],
)
def test_join_restores_split_caption(caption):
    assert join_tokens(split_caption(caption)) == caption


@pytest.mark.parametrize(
    "caption", ["A horse 's lead is n't - red .", "A horse’s lead isn’t 'red'"]
)
def test_apostrophe_spellings_give_equal_tokens(caption):
    assert split_caption(caption) == ["a", "horse", "'s", "lead", "isn't", "red"]


def test_version_1_tokens_are_joined_by_script():
    assert join_tokens(split_caption("蓝色 圆形 t-shirt", 1), 1) == "蓝色圆形t shirt"
    assert join_tokens(split_caption("นกสีดำ บนกิ่งไม้", 1), 1) == "นกสีดำ บนกิ่งไม้"


def test_unknown_compound_keeps_known_parts():
    tokenizer = CaptionTokenizer(["red", "bird", "'s", "can", "t"], 18)
    caption = "zebra's red-winged bird's can't"
    assert tokenizer.split_known(caption) == ["red", "bird", "'s"]
    assert tokenizer.find_unknown(caption) == ["zebra", "winged", "can't"]


@pytest.mark.parametrize(("word_count", "expected"), [(3, 18), (23, 23), (200, 200), (201, 200)])
def test_length_limit_follows_longest_caption(word_count, expected):
    assert build_assets(["a bird", "a " * word_count])["max_length"] == expected


@pytest.mark.slow
def test_coverage_counts_omitted_words_and_truncated_captions():
    captions = [f"a w{index}" for index in range(30_004)] + ["a " * 201]
    assets = build_assets(captions)
    message = CaptionTokenizer(assets["words"], assets["max_length"]).format_coverage([captions])
    assert "30,000 words; 5 rarer words are omitted. Truncated 1 of 30,005 captions" in message


@pytest.mark.slow
@given(st.text())
def test_tokens_of_any_text_are_nonempty(text):
    assert all(split_caption(text))
    assert all(tokenize_for_scoring(text))
    assert join_tokens(split_caption(text)) == join_tokens(split_caption(f" {text} "))


#: The expected values are the output of PTBTokenizer in pycocoevalcap 1.2.
PTB_CASES = {
    "A man's T-shirt isn't red at 3:30.": "a man 's t-shirt is n't red at 3:30",
    "The dogs' bowls can't, won't; I'm sure we've": "the dogs bowls ca n't wo n't i 'm sure we 've",
    "He cannot go, gonna stay": "he can not go gon na stay",
    'A sign (red) [blue] says "STOP"...': "a sign -lrb- red -rrb- -lsb- blue -rsb- says stop",
    "It costs $5.50, or 1,000.25 € or £3, 50% off": "it costs $ 5.50 or 1,000.25 $ or # 3 50 % off",
    "Mr. Smith of St. Louis, U.S.A. at 5 p.m.": "mr. smith of st. louis u.s.a. at 5 p.m.",
    "black/white AT&T b&w 2x4 w/ ½ cup": "black/white at&t b & w 2x4 w / 1/2 cup",
    "rock 'n' roll at six o'clock in the '90s": "rock 'n' roll at six o'clock in the '90s",
    "a 10-year-old dog--running - fast — far": "a 10-year-old dog running fast far",
    "“Curly” isn’t the dog’s name?!": "curly is n't the dog 's name ?!",
    "a horse 's lead is n't 3.5mm .": "a horse 's lead is n't 3.5 mm",
    "Größe café красная птица": "größe café красная птица",
}


@pytest.mark.parametrize(("caption", "expected"), PTB_CASES.items())
def test_scoring_tokens_match_ptb_tokenizer(caption, expected):
    assert tokenize_for_scoring(caption) == tuple(expected.split())


def test_scoring_splits_unspaced_scripts_into_characters():
    assert tokenize_for_scoring("红色T恤，สีแดง。") == ("红", "色", "t", "恤", "สี", "แ", "ด", "ง")
