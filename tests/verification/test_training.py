"""The trainable network, the loop, checkpoints and the comparison, on a small family in the plane."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import typer
from typer.testing import CliRunner

from fbno.commands.train import train as command
from fbno_problem import Ball, Family, InputError, SobolevBall, load
from fbno_verification.batch import run_batch
from fbno_verification.protocol import inputs
from fbno_verification.score import ReferenceSet, score
from fbno_verification.training import fno, load_trained, train
from fbno_verification.training.checkpoint import read_checkpoint, write_checkpoint
from fbno_verification.training.examples import make_examples
from fbno_verification.training.rough import rougher
from fbno_verification.training.starts import constructed_start, low_rank, random_start
from known import problem

TEXT = """
[domain]
shape = "ellipsoid"
semi_axes = [1, 0.8]
[equation]
gamma = [[1, 0.3], [0.3, 0.7]]
alpha = "(1 + 0.5*x)*u^2"
f0 = "-a*cos(k*x + y)"
g = "0.2*a*y + 0.1*k"
[family]
size = 24
parameters = { a = [1, 2], k = [1, 2] }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("training")
    (path / "family.toml").write_text(TEXT)
    run_batch(load(path / "family.toml"), path / "family.h5", points=2000)
    return path


@pytest.fixture(scope="module")
def family(folder):
    return load(folder / "family.toml")


@pytest.fixture(scope="module")
def examples(folder, family):
    return make_examples(family, data=folder / "family.h5")


@pytest.fixture(scope="module")
def coarse(examples):
    return low_rank(examples[0], 4)


@pytest.fixture(scope="module")
def tuned(folder, family):
    return train(family, folder / "tuned.safetensors", data=folder / "family.h5", rank=4, steps=150)


def run(*arguments):
    app = typer.Typer()
    app.command()(command)
    return json.loads(
        CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False).stdout
    )


def test_held_out_examples_share_no_member_and_no_point_with_the_training_ones(examples):
    training, held_out = examples
    assert (held_out.members, training.members) == (list(range(6)), list(range(6, 24)))
    assert not {*map(tuple, training.points)} & {*map(tuple, held_out.points)}


def test_the_constructed_start_is_the_constructed_operator(examples, coarse):
    training, held_out = examples
    arguments = (*held_out.inputs, held_out.points)
    start = constructed_start(coarse, training, seed=0)
    torch.testing.assert_close(start(*arguments), coarse(*arguments, check=False), rtol=0, atol=1e-11)


@pytest.mark.parametrize("start", [constructed_start, lambda *given: random_start(*given, 4, 6)])
def test_with_any_weights_the_tables_give_definition_3(examples, coarse, start):
    training, held_out = examples
    model, random = start(coarse, training, 0).requires_grad_(False), torch.Generator().manual_seed(1)
    for weights in model.parameters():
        weights += 0.02 * torch.randn(weights.shape, generator=random)
    arguments = (*held_out.inputs, held_out.points)
    layered = model.layer_by_layer(*arguments)
    torch.testing.assert_close(model(*arguments), layered, rtol=0, atol=1e-9)
    members, points = torch.tensor([4, 1]), torch.tensor([7, 0, 30])
    predicted = model.prepare(*arguments)(members, points)
    torch.testing.assert_close(predicted, layered[members][:, points], rtol=0, atol=1e-9)


def test_fine_tuning_lowers_the_held_out_error_of_a_low_rank_operator(family, coarse, tuned):
    references = ReferenceSet(family, 1e-4, tuned.members["held_out"])
    before = references.errors(lambda *given: coarse(*given, check=False))["L2"].worst
    after = references.errors(tuned.operator)["L2"].worst
    assert after < before / 2
    summary = tuned.summary
    assert [summary["initial_held_out_error"], summary["held_out_error"]] == pytest.approx(
        [before, after], rel=0.3
    )


def test_training_from_random_weights_does_not_depend_on_the_units():
    errors = []
    for metre, volt in ((1, 1), (1e-3, 1e4)):
        scaled = problem(
            Ball(radius=metre, centre=(50 * metre, 0)),
            Family(size=4, parameters={"a": (1, 2)}),
            f0=f"-a*{volt / metre**2}",
            g=f"{volt / metre}*y/a",
        )
        result = train(scaled, start="random", rank=3, depth=3, width=4, members=12, held_out=4, steps=100)
        errors.append(result.summary["held_out_error"])
    assert errors[0] < 0.1
    assert errors[1] == pytest.approx(errors[0], rel=0.05)


def test_a_stopped_run_resumes_to_the_same_weights_and_another_seed_does_not(folder, family, tmp_path):
    def stop(line):
        if line.startswith("step 3:"):
            raise KeyboardInterrupt

    given = {"data": folder / "family.h5", "start": "random", "rank": 4, "depth": 3, "steps": 8}
    with pytest.raises(KeyboardInterrupt):
        train(family, file := tmp_path / "run.safetensors", progress=stop, **given)
    resumed, whole, other = (
        train(family, file, **given),
        train(family, **given),
        train(family, seed=1, **given),
    )
    assert (resumed.resumed_at, resumed.history[-1].step) == (3, 8)
    assert [r.training_error for r in resumed.history] == [r.training_error for r in whole.history]
    assert torch.equal(resumed.operator.kernel, whole.operator.kernel)
    assert not torch.allclose(other.operator.kernel, whole.operator.kernel)


def test_errors_and_the_loss_are_each_members_own(examples):
    small = replace(examples[1], u=examples[1].u * torch.tensor([1e-4, 1, 1, 1, 1, 1])[:, None])
    assert small.error(small.u * torch.tensor([0, 1, 1, 1, 1, 1])[:, None]) == pytest.approx(1)
    assert (small.u / small.scales).square().mean(dim=1).tolist() == pytest.approx([1] * 6)


def test_a_checkpoint_with_readings_over_the_largest_norm_is_read_again(folder, family, tuned, tmp_path):
    earlier = read_checkpoint(folder / "tuned.safetensors")
    flattered = [replace(reading, training_error=1e-9) for reading in earlier.history]
    write_checkpoint(
        replace(earlier, history=flattered, own_errors=False), file := tmp_path / "old.safetensors"
    )
    summary = train(family, file, data=folder / "family.h5", rank=4, steps=151).summary
    assert (summary["resumed_at"], summary["steps"]) == (150, 151)
    assert summary["training_error"] == pytest.approx(tuned.summary["training_error"], rel=0.1)


def test_a_trained_operator_refuses_another_equation(folder, family, tuned):
    with pytest.raises(InputError, match="another alpha"):
        score(load_trained(folder / "tuned.safetensors"), family.replace(alpha="u^2"))


@pytest.mark.parametrize(
    ("f0", "g", "parameters"),
    [
        (lambda x: 1j * x[:, 0], 0, None),
        (0, lambda x: np.full(len(x), 1j), None),
        ("a", 0, {"a": np.array([1j])}),
    ],
)
def test_a_trained_operator_refuses_complex_data(tuned, f0, g, parameters):
    with pytest.raises(InputError, match="complex"):
        tuned.operator(f0, g, [[0, 0]], parameters=parameters)


def test_a_ruinous_learning_rate_leaves_the_starting_weights(folder, family):
    summary = train(family, data=folder / "family.h5", rank=4, steps=2, learning_rate=0.1).summary
    assert (summary["kept_step"], summary["held_out_error"]) == (0, summary["initial_held_out_error"])


def test_the_command_finds_a_finished_run_and_its_result_loads(folder, tuned):
    file = folder / "tuned.safetensors"
    result = run(
        folder / "family.toml", "--out", file, "--data", folder / "family.h5", "--rank", 4, "--steps", 150
    )
    assert result == tuned.summary | {"resumed_at": 150, "file": str(file)}
    arguments = ("-1.5*cos(x + y)", "0.3*y + 0.1", [[0.1, 0.2], [1, 0]])
    assert torch.equal(load_trained(file)(*arguments), tuned.operator(*arguments))


def test_a_checkpoint_of_another_run_is_left_alone(folder, family, tuned):
    file, data = folder / "tuned.safetensors", folder / "family.h5"
    before = file.read_bytes()
    with pytest.raises(InputError, match="another problem"):
        train(family.replace(g="y"), file, rank=4)
    with pytest.raises(InputError, match="rank = 4, not 5 and seed = 0, not 1"):
        train(family, file, data=data, rank=5, seed=1)
    with pytest.raises(InputError, match="another set of examples"):
        train(family, file, rank=4)
    with pytest.raises(InputError, match="is not a checkpoint"):
        train(family, data, rank=4)
    assert file.read_bytes() == before


def test_a_damaged_checkpoint_is_refused(folder, tuned, tmp_path):
    contents = bytearray(shutil.copy(folder / "tuned.safetensors", file := tmp_path / "copy").read_bytes())
    contents[-20] ^= 1
    file.write_bytes(contents)
    with pytest.raises(InputError, match="checksum"):
        load_trained(file)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"steps": 0}, "steps = 0: must be a positive"),
        ({"seconds": float("nan")}, "seconds = nan"),
        ({"rank": 0}, "rank = 0"),
        ({"width": 4}, "start from random"),
        ({"members": 100}, "has 24 solved members"),
    ],
)
def test_bad_settings_are_refused(folder, family, given, words):
    with pytest.raises(InputError, match=words):
        train(family, data=folder / "family.h5", **given)


def test_training_needs_a_family_and_that_familys_data(folder, family):
    with pytest.raises(InputError, match=r"no \[family\]"):
        train(problem(Ball(radius=1), f0=1))
    with pytest.raises(InputError, match=r"another \[equation\]"):
        train(family.replace(g="y"), data=folder / "family.h5")


def test_rougher_inputs_have_steeper_slopes_and_a_like_size(family):
    fields = problem(
        Ball(radius=1, dimension=2), Family(size=8, sobolev_ball=SobolevBall(s=1, delta=1, modes=16))
    )
    for smooth in (family, fields):
        points = 0.9 * smooth.domain.interior(500)
        sizes = []
        for each in (smooth, rougher(smooth, 8)[0]):
            f0 = inputs(each, range(8))[0]
            sizes.append(
                [np.linalg.norm(f0(points)), np.linalg.norm(f0(points + np.array([1e-4, 0])) - f0(points))]
            )
        size, slope = np.divide(*sizes[::-1])
        assert size == pytest.approx(1, abs=0.15)
        assert slope > 1.2


def test_without_neuraloperator_the_comparison_says_how_to_install_it(folder, monkeypatch):
    monkeypatch.setattr(fno, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="pip install neuraloperator"):
        run(folder / "family.toml", "--compare", folder / "absent")


@pytest.mark.skipif(not fno.fno_installed(), reason="neuraloperator is optional")
def test_the_comparison_reports_every_model_and_its_ratios_to_the_fno(folder, tmp_path):
    run(
        folder / "family.toml",
        "--data",
        folder / "family.h5",
        "--compare",
        tmp_path,
        "--seconds",
        0.2,
        "--rank",
        4,
    )
    record = json.loads((tmp_path / "comparison.json").read_text())
    rows = {row["name"]: row for row in record["rows"]}
    assert rows["constructed"]["error"] < 1e-4 < rows["constructed, low rank"]["error"]
    assert record["ratios"]["constructed"]["error"] == rows["FNO"]["error"] / rows["constructed"]["error"]
    for name in ("fine-tuned", "trained from random", "FNO"):  # the loop and the score measure independently
        kept = min(rows[name]["history"], key=lambda reading: reading["training_error"])
        assert rows[name]["error"] == pytest.approx(kept["held_out_error"], rel=0.3)
    assert [row["members"] for row in record["fno_by_members"]] == [4, 18]
    page = " ".join((tmp_path / "comparison.md").read_text().split())
    assert f"| FNO | {rows['FNO']['error']:.1e} |" in page
    assert b"fine-tuned" in (tmp_path / "figures/held-out-error-during-training.svg").read_bytes()


def test_a_deep_and_accurate_start_is_tuned_gently_enough_to_gain():
    near_fold = problem(
        Ball(radius=1, dimension=2),
        Family(size=4, parameters={"a": (1, 2)}),
        alpha="1.9*exp(u)",
        f0="-0.01*a",
    )
    summary = train(near_fold, members=4, held_out=2, steps=40).summary
    assert summary["depth"] > 40
    assert summary["held_out_error"] < summary["initial_held_out_error"]
