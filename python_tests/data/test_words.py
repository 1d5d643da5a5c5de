from hypothesis import given
from hypothesis import strategies as st

from rsvqa_ext.data import PADDING, UNKNOWN, Vocabulary, split_words

QUESTIONS = st.lists(
    st.lists(st.text("abé1", min_size=1, max_size=2), min_size=1, max_size=6), min_size=1
)


def test_case_spacing_and_punctuation_do_not_matter():
    assert split_words(" Is there  a CAFÉ?") == split_words("is there a cafe\u0301")
    assert split_words("Water, > 5%?") == ["water", ">", "5", "%"]


@given(QUESTIONS, QUESTIONS, st.none() | st.integers(1, 4))
def test_tokens_spell_the_words_and_survive_extension(first, second, max_words):
    texts = [" ".join(words) for words in first]
    vocabulary = Vocabulary().extended(texts)
    tokens, lengths = vocabulary.encode(texts, max_words)
    for row, length, words in zip(tokens, lengths, first, strict=True):
        assert [vocabulary.words[token - 2] for token in row[:length]] == words[:max_words]
        assert (row[length:] == PADDING).all()
    extended = vocabulary.extended(" ".join(words) for words in second)
    assert (extended.encode(texts, max_words)[0] == tokens).all()


def test_unknown_words_share_a_token_and_can_be_listed():
    vocabulary = Vocabulary().extended(["a road"])
    assert vocabulary.encode(["A big, big road"])[0].tolist() == [[2, UNKNOWN, UNKNOWN, 3]]
    assert vocabulary.unknown_words("A big, big road") == ["big"]
