import json
import math

import msgspec
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from python_tests.data.files import write_picture, write_vqa_v2
from python_tests.training import cases
from python_tests.training.cases import Table
from rsvqa_ext import InputError, Trainer, extract, load
from rsvqa_ext.data import write_scenes
from rsvqa_ext.runs import Recipe, best_epoch, recipe_names
from rsvqa_ext.training import loop
from rsvqa_ext.training.optimiser import compute_dtype, learning_rate


def test_training_follows_the_papers_equations(tmp_path):
    settings = {"epochs": 5, "batch_size": 1000, "curriculum.warmup": 2, "val_split": None}
    settings |= {"schedule": "constant", "ramp": 0, "learning_rate": 0.1, "weight_decay": 0}
    run = cases.train(tmp_path, settings, model=Table)

    rows = [row for row in cases.read_rows(write_scenes(12)) if row["split"] == "train"]
    lengths = torch.tensor([len(row["question"].split()) for row in rows])
    target = torch.tensor([run.manifest().answers.index(row["answer"]) for row in rows])
    ranking = lengths * torch.tensor([{"comp": 3, "count": 4}.get(row["type"], 1) for row in rows])
    weights = (ranking <= ranking.min() + 0.3 * (ranking.max() - ranking.min())).float()
    torch.manual_seed(0)
    logits, age = Table(run.manifest().sizes).logits, None
    adam = torch.optim.Adam([logits], lr=0.1)
    for epoch in run.epochs():
        losses = F.cross_entropy(logits[lengths], target, reduction="none")
        if age is not None:
            weights = (1 - losses.detach() / age).clamp(min=0)
        adam.zero_grad()
        (weights * losses).mean().backward()
        adam.step()
        losses = losses.detach()
        counts = torch.tensor([row["type"] == "count" for row in rows])
        assert epoch.age == pytest.approx(age)
        assert epoch.loss == pytest.approx(losses.mean().item(), rel=1e-5)
        assert epoch.weighted_loss == pytest.approx((weights * losses).mean().item(), rel=1e-5)
        assert epoch.admitted["count"] == pytest.approx(weights[counts].sign().mean().item())
        if epoch.epoch >= 2:
            pace = 0.5 + 0.1 * epoch.epoch / 2
            age = (losses.min() + pace * (losses.max() - losses.min())).item()
    assert [epoch.age is None for epoch in run.epochs()] == [True, True, False, False, False]
    torch.testing.assert_close(run.weights()["logits"], logits.detach(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("recipe", recipe_names())
def test_every_recipe_trains_and_answers(tmp_path, recipe):
    regions = {"features.regions": "pyramid"} if recipe == "jgrcan-paper" else {}
    run = cases.train(tmp_path, {"epochs": 2, "batch_size": 80, **regions}, recipe=recipe)
    assert all(math.isfinite(epoch.loss) for epoch in run.epochs())
    answer = load(tmp_path).ask(write_scenes(12).with_name("0000.png"), "Is there a pond?")
    assert answer.answer in run.manifest().answers


def test_the_seed_decides_the_run_and_the_callers_generator_is_left_alone(whole, tmp_path):
    before = torch.get_rng_state()
    cases.assert_identical(cases.train(tmp_path / "same"), whole)
    assert torch.get_rng_state().equal(before)
    assert cases.train(tmp_path / "other", {"seed": 1}).epochs()[0].loss != whole.epochs()[0].loss


def test_the_weights_kept_are_those_of_the_best_epoch(tmp_path, monkeypatch):
    validated, measured, weights = loop._validated, [], []

    def best_in_the_middle(epoch, manifest, learner, val):
        epoch = validated(epoch, manifest, learner, val)
        measured.append(epoch.val_accuracy)
        weights.append({name: one.clone() for name, one in learner.model.state_dict().items()})
        return msgspec.structs.replace(epoch, val_accuracy=[10.0, 30.0, 20.0][epoch.epoch - 1])

    monkeypatch.setattr(loop, "_validated", best_in_the_middle)
    cases.train(tmp_path)
    kept = load(tmp_path, quiet=True)
    torch.testing.assert_close(kept.model.state_dict(), weights[1], rtol=0, atol=0)
    assert not weights[1]["answer.weight"].equal(weights[2]["answer.weight"])
    assert kept.evaluate(split="val").overall_accuracy == measured[1]


def test_metrics_have_a_line_for_each_epoch(whole):
    lines = [json.loads(line) for line in (whole.path / "metrics.jsonl").read_text().splitlines()]
    assert [line["epoch"] for line in lines] == [1, 2, 3]
    for line in lines:
        questions = line["questions_per_second"] * line["seconds"]
        assert questions == pytest.approx(whole.manifest().data.questions)
        assert line["val_by_type"].keys() == line["admitted"].keys() >= {"count", "presence"}


def test_patience_does_not_count_the_priors_epochs(tmp_path):
    settings = {"epochs": 20, "patience": 2, "curriculum.warmup": 3, "learning_rate": 1e-12}
    assert len(cases.train(tmp_path, settings).epochs()) == 5


def test_a_split_that_is_trained_on_does_not_choose_the_epoch(tmp_path, capsys):
    run = cases.train(tmp_path, {"train_splits": ["train", "val"]}, quiet=False)
    assert run.manifest().data.images == 10
    assert best_epoch(run.epochs()).epoch == 3
    assert "the last epoch's weights are kept" in capsys.readouterr().err


def test_a_range_that_flattens_most_values_is_pointed_out(tmp_path, capsys):
    cases.train(tmp_path, {"range": [0, 100], "epochs": 1}, quiet=False)
    assert "black or white" in capsys.readouterr().err


@pytest.mark.parametrize("recipe", ["easy2hard", "jgrcan"])
def test_accumulation_does_not_change_an_update(tmp_path, recipe):
    plain = cases.train(tmp_path / "plain", cases.STEADY, recipe=recipe)
    cut = cases.train(tmp_path / "cut", cases.STEADY | {"accumulation": 3}, recipe=recipe)
    cases.assert_alike(cut, plain)


def test_bfloat16_trains_like_float32(whole, tmp_path):
    run = cases.train(tmp_path, {"precision": "bfloat16", "epochs": 3})
    assert run.epochs()[0].loss != whole.epochs()[0].loss
    assert run.epochs()[0].loss == pytest.approx(whole.epochs()[0].loss, rel=0.05)
    assert {tensor.dtype for tensor in run.weights().values()} == {torch.float32}


@pytest.mark.parametrize(
    ("features", "dtype"),
    [({"avx2": True}, torch.float32), ({"avx512_bf16": True}, torch.bfloat16)],
)
def test_precision_is_mixed_only_where_the_hardware_has_it(monkeypatch, features, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert compute_dtype(Recipe(), torch.device("cpu")) == dtype


def test_the_rate_rises_and_then_falls_along_a_cosine():
    recipe = Recipe(learning_rate=2, schedule="cosine", ramp=0.2)
    rates = [learning_rate(recipe, step, 10) for step in (0, 1, 2, 6, 9)]
    assert rates == pytest.approx([1, 2, 2, 1, 0.07612], abs=1e-5)
    assert learning_rate(msgspec.structs.replace(recipe, schedule="constant"), 9, 10) == 2


def test_a_run_starts_from_anothers_weights_with_new_words_and_answers(whole, tmp_path):
    table = cases.copy_scenes(tmp_path / "data")
    changed = {"question": "Any aardvarks?", "answer": "maybe"}
    rows = [row | changed if row["type"] == "count" else row for row in cases.read_rows(table)]
    settings = {"start_from": whole.path, "epochs": 1, "learning_rate": 1e-12, "seed": 5}
    run = cases.train(tmp_path / "run", settings, cases.write_rows(table, rows))
    old, new = whole.manifest(), run.manifest()
    assert new.answers == [*old.answers, "maybe"]
    assert new.vocabulary.words == (*old.vocabulary.words, "aardvarks", "any")
    for name, weight in whole.weights().items():
        torch.testing.assert_close(run.weights()[name][: len(weight)], weight)


def test_images_seen_by_the_run_started_from_are_not_scored_as_unseen(tmp_path):
    table = cases.copy_scenes(tmp_path / "data", 30)
    cases.write_rows(table, cases.read_rows(table), ["image", "question", "answer"])
    first = cases.train(tmp_path / "first", {"epochs": 1}, table)
    settings = {"epochs": 1, "start_from": first.path, "train_fraction": 0.2}
    second = cases.train(tmp_path / "second", settings, table)
    assert second.seen_images() == first.seen_images()
    assert load(second.path, quiet=True).evaluate().images == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"model.easy2hard.gru": 4}, "has shape"), ({"model.easy2hard.cga": False}, "only one of")],
)
def test_another_model_cannot_be_started_from(whole, tmp_path, settings, message):
    with pytest.raises(InputError, match=f"start_from: .*{message}"):
        cases.train(tmp_path / "run", {"start_from": whole.path, **settings})
    assert not (tmp_path / "run").exists()


def test_soft_targets_train_and_give_the_servers_results_file(tmp_path):
    long = "What " + "very " * 15 + "colour is it?"
    rows = [
        (1, 7, "Is it raining?", "yes/no", ["yes"] * 9 + ["no"]),
        (2, 7, long, "other", ["red"] * 8 + ["blue"] * 2),
        (3, 9, "How many dogs?", "number", ["two"] * 5 + ["2"] * 5),
    ]
    folder = tmp_path / "vqa"
    for split in ("train2014", "val2014", "test2015"):
        known = split != "test2015"
        write_vqa_v2(folder, split, [(*row[:4], known and row[4]) for row in rows])
        for image in (7, 9):
            write_picture(folder / split / f"COCO_{split}_{image:012d}.jpg", image)
    settings = cases.NO_DROPOUT | {"epochs": 25, "learning_rate": 0.03, "val_split": None}
    settings |= {"curriculum.enabled": False, "model.jgrcan.fusion": 32, "ramp": 0}
    run = cases.train(tmp_path / "run", settings, folder, recipe="jgrcan")
    assert run.manifest().encode([long])[1].tolist() == [14]
    answerer = load(run.path, quiet=True)
    assert answerer.evaluate(split="val").by_type == {"number": 100, "other": 100, "yes/no": 100}
    answerer.predict(folder, tmp_path / "results.json")
    assert json.loads((tmp_path / "results.json").read_text()) == [
        {"question_id": number, "answer": answer}
        for number, answer in enumerate(["yes", "red", "2"], 1)
    ]
    with pytest.raises(InputError, match="soft targets"):
        cases.train(tmp_path / "hard", {"loss": "cross_entropy"}, folder)


def test_other_data_sets_questions_are_not_cut(whole):
    assert whole.manifest().encode(["pond " * 25])[1].tolist() == [25]


def test_a_run_with_its_own_model_asks_for_it(tmp_path):
    cases.train(tmp_path, model=Table)
    with pytest.raises(InputError, match="own model, Table"):
        load(tmp_path)
    with pytest.raises(InputError, match="do not fit the model"):
        load(tmp_path, model=lambda sizes: nn.Linear(1, 1))
    assert isinstance(load(tmp_path, model=Table).model, Table)


def test_logits_of_the_wrong_shape_are_named_and_the_folder_can_be_used_again(tmp_path):
    class Narrow(Table):
        def forward(self, batch):
            return super().forward(batch)[:, :2]

    with pytest.raises(InputError, match=r"shape \(questions, sizes.answers\)"):
        cases.train(tmp_path / "run", model=Narrow)
    assert len(cases.train(tmp_path / "run", model=Table).epochs()) == 3


def test_extraction_ahead_of_training_leaves_training_nothing_to_extract(tmp_path, monkeypatch):
    monkeypatch.setenv("RSVQA_CACHE", str(tmp_path / "cache"))
    cache = extract(settings=cases.TINY, device="cpu", quiet=True)
    assert (len(cache), cache.extracted) == (12, 12)
    before = cases.contents(cache.folder.parent)
    Trainer(out=tmp_path / "run", settings=cases.TINY, device="cpu", quiet=True).fit()
    assert cases.contents(cache.folder.parent) == before


def test_training_works_where_gradients_were_turned_off(whole, tmp_path):
    with torch.no_grad():
        cases.assert_identical(cases.train(tmp_path), whole)
