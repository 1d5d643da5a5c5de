"""A run that is stopped, in whatever way, goes on to the result that it would have had."""

import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from python_tests.training import cases, workers
from rsvqa_ext import InputError, Trainer, load
from rsvqa_ext.runs import Run
from rsvqa_ext.training.learner import Learner


class Killed(BaseException):
    pass


def before_epoch(monkeypatch, number, action):
    """Calls `action(learner)` once, when `number` epochs are done."""
    train_epoch = Learner.train_epoch

    def watched(self, epoch, advance):
        if epoch == number:
            monkeypatch.setattr(Learner, "train_epoch", train_epoch)
            action(self)
        return train_epoch(self, epoch, advance)

    monkeypatch.setattr(Learner, "train_epoch", watched)


def stop_after(monkeypatch, epochs, *arguments, **options):
    def kill(learner):
        raise Killed

    before_epoch(monkeypatch, epochs, kill)
    with pytest.raises(Killed):
        cases.train(*arguments, **options)


def resume(out, data=None, **options):
    Trainer(data, out=out, resume=True, quiet=True, device="cpu", **options).fit()
    return Run(out)


@pytest.fixture
def start(processes, tmp_path):
    """Starts `rsvqa train --resume` in another process; gives it, and a pipe to its epochs."""
    started = []

    def start(settings=None):
        listener, teller = processes.Pipe()
        arguments = (os.environ["RSVQA_CACHE"], tmp_path / "run", settings, teller)
        process = processes.Process(
            target=workers.train_and_tell, args=(*arguments, tmp_path / "messages")
        )
        process.start()
        started.append(process)
        teller.close()
        assert listener.poll(120)
        return process, listener

    yield start
    for process in started:
        process.kill()


@pytest.mark.parametrize("recipe", ["easy2hard", "jgrcan"])
def test_a_resumed_run_needs_no_settings_and_ends_the_same(tmp_path, monkeypatch, recipe):
    stop_after(monkeypatch, 2, tmp_path / "run", recipe=recipe)
    assert len(Run(tmp_path / "run").epochs()) == 2
    cases.assert_identical(resume(tmp_path / "run"), cases.train(tmp_path / "whole", recipe=recipe))


@pytest.mark.parametrize("writes", range(8))
def test_a_run_killed_before_any_one_write_ends_the_same(whole, tmp_path, monkeypatch, writes):
    replace, left = Path.replace, iter(range(writes))

    def dying(self, target):
        if self.parent == tmp_path and next(left, None) is None:
            raise Killed
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(Path, "replace", dying)
        cases.train(tmp_path)
    cases.assert_identical(cases.train(tmp_path, resume=True), whole)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.step for event in events] == [1, 2, 3]


def test_a_run_killed_at_random_moments_ends_the_same(tmp_path, start):
    settings, moments = {"epochs": 8}, random.Random(0)
    whole = cases.train(tmp_path / "whole", settings)
    for kill in range(3):
        process, listener = start(settings)
        for _ in range(2):
            assert listener.recv() >= kill
            listener.send("go on")
        time.sleep(moments.uniform(0, 2 * whole.epochs()[-1].seconds))
        process.kill()
        process.join()
    cases.assert_identical(resume(tmp_path / "run"), whole)


def test_one_process_trains_a_run_and_ctrl_c_stops_it_cleanly(whole, tmp_path, start):
    process, listener = start()
    listener.recv()
    listener.send("go on")
    assert listener.recv() == 1
    with pytest.raises(InputError, match="being trained by another process"):
        resume(tmp_path / "run")
    os.kill(process.pid, signal.SIGINT)
    process.join()
    messages = (tmp_path / "messages").read_text()
    assert process.exitcode == 130
    assert "--resume" in messages
    assert "Traceback" not in messages
    cases.assert_identical(resume(tmp_path / "run"), whole)


def test_a_full_disk_keeps_the_last_epoch(whole, tmp_path, monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    before_epoch(
        monkeypatch, 1, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    )
    try:
        with pytest.raises(InputError, match=r"cannot write .*state.*--resume"):
            cases.train(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.glob("*.partial"))
    assert len(load(tmp_path).run.epochs()) == 1
    cases.assert_identical(resume(tmp_path), whole)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_state(
    whole, tmp_path, monkeypatch
):
    before_epoch(monkeypatch, 2, lambda learner: learner.model.answer.bias.data.fill_(float("nan")))
    with pytest.raises(InputError, match=r"finite in epoch 3.*after epoch 2"):
        cases.train(tmp_path)
    assert all(tensor.isfinite().all() for tensor in Run(tmp_path).weights().values())
    cases.assert_identical(resume(tmp_path), whole)


def test_a_truncated_state_is_named_and_the_run_still_answers(tmp_path, monkeypatch):
    stop_after(monkeypatch, 1, tmp_path)
    os.truncate(tmp_path / "state.safetensors", 5000)
    before = cases.contents(tmp_path)
    with pytest.raises(InputError, match=r"state\.safetensors is damaged"):
        resume(tmp_path)
    assert cases.contents(tmp_path) == before
    assert load(tmp_path, quiet=True).evaluate().questions > 0


def test_truncated_weights_are_written_again_if_the_last_epoch_was_the_best(tmp_path):
    expected = {k: v.clone() for k, v in cases.train(tmp_path, {"epochs": 1}).weights().items()}
    os.truncate(tmp_path / "weights.safetensors", 2000)
    assert all(value.equal(expected[key]) for key, value in resume(tmp_path).weights().items())


def test_truncated_weights_of_an_earlier_epoch_are_named(tmp_path):
    cases.train(tmp_path, {"learning_rate": 1e-12})
    os.truncate(tmp_path / "weights.safetensors", 2000)
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        resume(tmp_path)


def test_a_finished_run_can_be_lengthened(tmp_path):
    settings = {"schedule": "constant", "ramp": 0}
    cases.train(tmp_path / "run", settings | {"epochs": 2})
    lengthened = resume(tmp_path / "run", settings={"epochs": 3})
    assert lengthened.manifest().recipe.epochs == 3
    cases.assert_identical(lengthened, cases.train(tmp_path / "whole", settings))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"seed": 1}}, "started with seed = 0, not 1"),
        ({"settings": {"epochs": 2}}, "for 2 more, set it to 5"),
        ({"recipe": "baseline", "settings": cases.TINY}, "started with curriculum.enabled"),
    ],
)
def test_other_settings_are_refused(whole, options, message):
    before = cases.contents(whole.path)
    with pytest.raises(InputError, match=message):
        resume(whole.path, **options)
    assert cases.contents(whole.path) == before


def test_the_data_may_move_but_not_change(whole, tmp_path, monkeypatch):
    stop_after(monkeypatch, 1, tmp_path / "run", data=cases.copy_scenes(tmp_path / "data"))
    table = (tmp_path / "data").rename(tmp_path / "moved") / "questions.csv"
    image, original = table.with_name("0000.png"), table.with_name("0000.png").read_bytes()
    image.write_bytes(table.with_name("0001.png").read_bytes())
    with pytest.raises(InputError, match="does not hold the questions, answers and images"):
        resume(tmp_path / "run", table)
    image.write_bytes(original)
    cases.assert_identical(resume(tmp_path / "run", table), whole)
    assert Run(tmp_path / "run").manifest().data.path == str(table)


def test_settings_of_the_other_architecture_do_not_stop_a_resume(tmp_path):
    cases.train(tmp_path, {"epochs": 1, "model.easy2hard.counter": False}, recipe="jgrcan")
    assert len(cases.train(tmp_path, recipe="jgrcan", resume=True).epochs()) == 3


def test_a_start_from_weights_that_had_another_gain_is_refused(whole, tmp_path):
    with pytest.raises(InputError, match=r"has model\.easy2hard\.mixed_gain = 8"):
        cases.train(tmp_path, {"start_from": whole.path, "model.easy2hard.mixed_gain": 1})
