"""GloVe vectors and Hugging Face encoders, under both models."""

import shutil

import msgspec
import pytest
import safetensors.torch
import torch
from msgspec.structs import replace

from python_tests.models import cases
from rsvqa_ext.data import Vocabulary
from rsvqa_ext.errors import InputError
from rsvqa_ext.features import TextEncoder, load_pretrained
from rsvqa_ext.models import Batch, PretrainedEmbedding, QuestionSettings, build_model
from rsvqa_ext.models.embedding import TAKE_ADDITIVE_MASK

QUESTIONS = ["Is there a road?", "Are there more roads than ponds at the top?", "Is there a road?"]
VOCABULARY = Vocabulary().extended(QUESTIONS)
GLOVE = "road 0.1 0.2 0.3\nthe -1 2e-1 0\nat name@domain.com 9 9 9\nat 4 5 6\nroad 7 7 7\n"
BOTH = pytest.mark.parametrize("settings", [cases.easy2hard(), cases.jgrcan()], ids=["gru", "lstm"])


def with_glove(path, settings):
    question = QuestionSettings(embedding=3, word_vectors=str(path))
    model = build_model(replace(settings, question=question), cases.SIZES)
    load_pretrained(model, question, VOCABULARY)
    return model.encoder.embedding


@BOTH
@pytest.mark.parametrize(
    "content",
    [GLOVE.encode(), GLOVE.replace("\n", " \r\n").encode("utf-8-sig"), f"5 3\n{GLOVE}".encode()],
    ids=["plain", "windows", "word2vec"],
)
def test_a_word_starts_from_its_glove_vector(tmp_path, settings, content):
    (tmp_path / "glove.txt").write_bytes(content)
    embedding = with_glove(tmp_path / "glove.txt", settings)
    vectors = embedding(*map(torch.tensor, VOCABULARY.encode(["The road at ponds"])))[0]
    expected = torch.tensor([[-1, 0.2, 0], [0.1, 0.2, 0.3], [4, 5, 6]])
    torch.testing.assert_close(vectors[:3], expected)
    assert vectors[3].any()
    assert vectors.requires_grad


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x 1\nroad 1 2 3 4\n", r"line 2: 4 numbers, but model\.question\.embedding is 3"),
        (b"road 1 2 3\nthe 1 nan 3\n", "line 2: expected a word"),
        (b"weg 1 2 3\n", "none of the questions' words"),
        (b"PK\x03\x04\xff\xfe", "cannot be read"),
        (None, "cannot be read"),
    ],
)
def test_a_bad_glove_file_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "glove.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        with_glove(tmp_path / "glove.txt", cases.easy2hard())


@pytest.fixture
def bert(tmp_path):
    """The folder of a small BERT with random weights."""
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?", *VOCABULARY.words]
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(
        vocab_size=len(words), num_hidden_layers=1, max_position_embeddings=32, **sizes
    )
    folder = tmp_path / "bert"
    transformers.BertForMaskedLM(config).save_pretrained(folder)
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)
    return folder


def with_encoder(name, settings):
    settings = replace(settings, question=QuestionSettings(encoder=str(name)))
    text = TextEncoder.create(settings.question)
    sizes = replace(cases.SIZES, words=text.words, text_encoder=text.config)
    model = build_model(settings, sizes)
    load_pretrained(model, settings.question, Vocabulary())
    return model, text, settings, sizes


def batch_of(text):
    images = cases.random_batch(questions=len(QUESTIONS), dtype=torch.float32)
    tokens, lengths = (torch.tensor(array).long() for array in text.encode(QUESTIONS))
    return Batch(**vars(images) | {"tokens": tokens, "lengths": lengths})


def assert_token_outputs_match(name, settings):
    from transformers import AutoModel, AutoTokenizer

    model, text, _, _ = with_encoder(name, settings)
    batch = batch_of(text)
    vectors = model.train().encoder.embedding(batch.tokens, batch.lengths)
    tokenizer, encoder = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    for n, question in enumerate(QUESTIONS):
        expected = encoder(**tokenizer(question, return_tensors="pt")).last_hidden_state[0]
        torch.testing.assert_close(vectors[n, : batch.lengths[n]], expected, atol=1e-4, rtol=1e-4)
    model(batch).sum().backward()
    untrained = {key for key, weight in model.named_parameters() if weight.grad is None}
    assert untrained == {key for key, _ in model.named_parameters() if ".embedding." in key}


@BOTH
def test_token_outputs_match_the_encoders_own_and_stay_frozen(bert, settings):
    assert_token_outputs_match(bert, settings)


@pytest.mark.parametrize("model_type", TAKE_ADDITIVE_MASK)
def test_padding_is_masked_without_reading_the_mask_on_the_host(model_type):
    pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 9}
    embedding = PretrainedEmbedding({"model_type": model_type, **sizes})
    tokens, lengths = torch.tensor([[3, 4, 5, 6], [7, 8, 0, 0]]), torch.tensor([4, 2])
    with torch.profiler.profile() as profile:
        vectors = embedding(tokens, lengths)
    assert "aten::_local_scalar_dense" not in {event.name for event in profile.events()}
    alone = embedding.encoder(input_ids=tokens[1:, :2]).last_hidden_state
    torch.testing.assert_close(vectors[1:, :2], alone)


@pytest.mark.network
def test_token_outputs_of_a_real_encoder():
    pytest.importorskip("transformers")
    assert_token_outputs_match("sentence-transformers/all-MiniLM-L6-v2", cases.easy2hard())


def test_what_a_run_stores_answers_without_the_encoders_files(bert):
    model, text, settings, sizes = with_encoder(bert, cases.easy2hard())
    expected, weights = model(batch_of(text)), safetensors.torch.save(model.state_dict())
    shutil.rmtree(bert)
    text, sizes = (msgspec.json.decode(msgspec.json.encode(x), type=type(x)) for x in (text, sizes))
    stored = build_model(settings, sizes)
    stored.load_state_dict(safetensors.torch.load(weights))
    torch.testing.assert_close(stored(batch_of(text)), expected)


def test_a_question_too_long_for_the_encoder_is_refused(bert):
    with pytest.raises(InputError, match="42 tokens"):
        TextEncoder.create(QuestionSettings(encoder=str(bert))).encode(["road " * 40])


def test_an_encoder_with_missing_weights_or_files_is_refused(bert):
    weights = safetensors.torch.load((bert / "model.safetensors").read_bytes())
    del weights["bert.embeddings.word_embeddings.weight"]
    safetensors.torch.save_file(weights, bert / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match="lacks 1 weights"):
        with_encoder(bert, cases.easy2hard())
    with pytest.raises(InputError, match=r"model\.question\.encoder"):
        with_encoder(bert.parent, cases.easy2hard())
