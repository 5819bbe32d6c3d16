"""`evaluate --against`: pairing two models' predictions, and testing their difference."""

import os
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from matcli.errors import InputError, UsageError
from matcli.evaluation.metric_types import ComparisonMetrics, PairedFigures
from matcli.evaluation.significance import difference_interval, holm_adjusted, sign_flip_p_value
from matcli.stages.evaluate import evaluate
from tests.scenes import STRIPES, UTM, write
from tests.support import rows_of, run

pytestmark = pytest.mark.usefixtures("here")


def table(name, header, *lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join([header, *lines]) + "\n")
    return name


def compared(new, old, **options):
    return evaluate(new, os.devnull, against=old, **options)["comparison"]


@pytest.mark.parametrize(("fixed", "broken"), [(1, 0), (6, 0), (3, 3), (7, 19), (100, 8), (20_000, 18_000)])
def test_lone_photos_give_the_exact_mcnemar_test(fixed, broken):
    gains = np.repeat([1, -1, 0], [fixed, broken, 5])
    assert sign_flip_p_value(gains) == pytest.approx(stats.binomtest(fixed, fixed + broken).pvalue, rel=1e-9, abs=0)


@pytest.mark.parametrize("seed", range(5))
def test_groups_give_the_share_of_all_sign_flips(seed):
    gains = np.random.default_rng(seed).integers(-4, 9, 11)
    totals = np.array(list(product([-1, 1], repeat=len(gains)))) @ gains
    assert sign_flip_p_value(gains) == pytest.approx(np.mean(np.abs(totals) >= abs(gains.sum())))


def test_lone_photos_give_the_interval_of_bonett_and_price():
    fixed, broken, count = 60, 35, 1000
    first, second = (fixed + 1) / (count + 2), (broken + 1) / (count + 2)
    margin = 1.96 * np.sqrt((first + second - (first - second) ** 2) / (count + 2))
    gains = np.repeat([1, -1, 0], [fixed, broken, count - fixed - broken])
    expected = first - second - margin, first - second + margin
    assert difference_interval(gains, np.ones(count)) == pytest.approx(expected, abs=1e-4)


def test_the_interval_covers_the_truth_when_photos_go_together():
    random = np.random.default_rng(0)
    covered = []
    for _ in range(600):
        sizes = random.integers(5, 40, 24)
        gains = random.binomial(sizes, random.beta(0.6, 2.4, 24)) - random.binomial(sizes, random.beta(0.3, 2.7, 24))
        low, high = difference_interval(gains, sizes)
        covered.append(low <= 0.2 - 0.1 <= high)
    assert 0.92 < np.mean(covered) < 0.98


def test_holm_by_hand():
    assert holm_adjusted(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_figures_and_disagreements_of_shuffled_rows_from_another_folder():
    random = np.random.default_rng(0)
    truth = random.choice(list("abc"), 300)
    new, old = (np.where(random.random(300) < share, truth, random.choice(list("abcd"), 300)) for share in (0.8, 0.5))
    table("new.csv", "path,label,pred,prob,model", *(f"{n}.jpg,{truth[n]},{new[n]},0.5,m2" for n in range(300)))
    lines = (f"../{n}.jpg,{truth[n]},{old[n].upper()},0.25,m1" for n in random.permutation(300))
    table("earlier/old.csv", "path,label,pred,prob,model", *lines)
    metrics = evaluate("new.csv", os.devnull, against="earlier/old.csv", disagreements="out/differ.csv")
    comparison = metrics.pop("comparison")
    assert metrics == evaluate("new.csv", os.devnull) and set(comparison) == ComparisonMetrics.__required_keys__
    assert (metrics["models"], comparison["against_models"]) == (["m2"], ["m1"])
    fixed, broken = (new == truth) & (old != truth), (new != truth) & (old == truth)
    for figures, chosen in [(comparison, truth != ""), *((comparison["per_class"][c], truth == c) for c in "abc")]:
        assert (figures["n"], figures["fixed"], figures["broken"]) == tuple(
            map(sum, (chosen, fixed[chosen], broken[chosen]))
        )
        assert figures["accuracy"] == pytest.approx(np.mean((new == truth)[chosen]))
        assert figures["against_accuracy"] == pytest.approx(np.mean((old == truth)[chosen]))
        assert figures["difference"] == pytest.approx(figures["accuracy"] - figures["against_accuracy"])
    assert set(comparison["per_class"]["a"]) == PairedFigures.__required_keys__
    assert comparison["p_value"] == pytest.approx(stats.binomtest(fixed.sum(), (fixed | broken).sum()).pvalue)
    plain = [stats.binomtest(fixed[truth == c].sum(), (fixed | broken)[truth == c].sum()).pvalue for c in "abc"]
    assert min(figures["p_value"] for figures in comparison["per_class"].values()) == pytest.approx(3 * min(plain))
    change = np.select([fixed, broken], ["fixed", "broken"], "still-wrong")
    expected = [(f"../{n}.jpg", old[n].upper(), "0.25", change[n]) for n in np.flatnonzero(new != old)]
    rows = rows_of(Path("out/differ.csv"))
    assert [(row["path"], row["against_pred"], row["against_prob"], row["change"]) for row in rows] == expected
    assert comparison["disagreements"] == len(expected)


@pytest.mark.parametrize("column", ["sample", "capture"])
@pytest.mark.parametrize("grouped", ["new.csv", "old.csv"])
def test_many_photos_of_few_samples_prove_nothing(column, grouped):
    for name, first_right in (("new.csv", 0), ("old.csv", 30)):
        lines = (f"{n}.jpg,a,{'a' if n >= first_right else 'b'},s{n // 10}" for n in range(80))
        table(name, f"path,label,pred,{column if name == grouped else 'note'}", *lines)
    comparison = compared("new.csv", "old.csv")
    assert (comparison["fixed"], comparison["groups"], comparison["significant"]) == (30, 8, False)
    assert comparison["p_value"] == pytest.approx(2 / 2**3)
    assert comparison["interval"][0] <= 0 < comparison["difference"] < comparison["interval"][1]


def test_what_is_left_out_is_counted(caplog):
    header = "path,label,split,pred,trained_on"
    both = ["same.jpg,a,test,a,no", "train.jpg,a,train,a,yes"]
    table(
        "new.csv",
        header,
        *both,
        "1.jpg,a,test,a,no",
        "2.jpg,a,test,a,yes",
        "3.jpg,a,test,a,no",
        "4.jpg,b,test,b,no",
        "5.jpg,a,test,a,no",
        "7.jpg,a,test,a,no",
    )
    table(
        "old.csv",
        header,
        *both,
        "1.jpg,a,test,b,yes",
        "2.jpg,a,test,b,no",
        "3.jpg,a,train,b,",
        "4.jpg,a,test,a,no",
        "6.jpg,a,test,a,no",
        "7.jpg,a,test,,",
    )
    comparison = compared("new.csv", "old.csv")
    counts = {"n": 3, "fixed": 2, "broken": 0, "trained_on": 3, "unpaired": 1, "against_unpaired": 1, "relabelled": 1}
    assert {key: comparison[key] for key in counts} == counts
    assert "5.jpg" in caplog.text and "6.jpg" in caplog.text and "left 3 photos out" in caplog.text


def test_pairs_are_told_apart_by_their_offset_and_captures_by_their_name():
    table("new.csv", "path,offset,label,pred", "1.jpg,2.jpg,a,a", "1.jpg,3.jpg,a,b")
    table("old.csv", "path,offset,label,pred", "1.jpg,3.jpg,a,b", "1.jpg,2.jpg,a,a")
    assert compared("new.csv", "old.csv")["disagreements"] == 0
    table("new.csv", "path,capture,views,label,pred", "1.jpg,c,9,a,a")
    table("old.csv", "path,capture,views,label,pred", "4.jpg,c,3,a,b")
    assert compared("new.csv", "old.csv")["fixed"] == 1


def test_runs_are_paired_in_order_and_a_photo_in_two_of_them_counts_as_one_sample():
    right = table("right.csv", "path,label,pred", *(f"{n}.jpg,a,a" for n in range(4)))
    wrong = table("wrong.csv", "path,label,pred", *(f"{n}.jpg,a,b" for n in range(4)))
    comparison = compared([right, right, wrong], [wrong, wrong, wrong])
    assert (comparison["n"], comparison["groups"], comparison["fixed"]) == (12, 4, 8)
    assert comparison["p_value"] == pytest.approx(2 / 2**4) and comparison["interval"][0] == 0


def test_shards_are_one_run():
    whole = table("whole.csv", "path,label,pred", "0.jpg,a,a", "1.jpg,a,a")
    shards = [table(f"{n}.csv", f"path,label,shard_{n}_of_2_{'0' * 16},pred", f"{n}.jpg,a,{n},b") for n in range(2)]
    assert compared(whole, shards)["fixed"] == 2


def test_the_command_reads_a_pipe_and_states_its_verdict():
    old = table("old.csv", "path,label,pred", *(f"{n}.jpg,a,b" for n in range(6)))
    result = run("evaluate", "-", "--against", old, stdin=Path(old).read_bytes().replace(b",a,b", b",a,a"))
    assert b"100.0% against 0.0%" in result.stderr and b"is beyond chance (p = 0.031)" in result.stderr


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["label,pred", "a,a"], "no path column"),
        (["path,label,pred", "other.jpg,a,a"], "none of the photos"),
        (["path,label,pred", "1.jpg,a,"], "pred column is empty"),
        (["path,label,pred,trained_on", "1.jpg,a,a,yes"], "training photos"),
        (["path,label,pred,sample,split", "1.jpg,a,a,s,test", "2.jpg,a,a,s,train"], "both train and test"),
        (["path,mask", "map.tif,labels.tif"], "lists maps"),
    ],
)
def test_predictions_that_cannot_be_compared(lines, cause):
    with pytest.raises(InputError, match=f"old.csv: .*{cause}"):
        compared(table("new.csv", "path,label,pred", "1.jpg,a,a"), table("old.csv", *lines))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"against": ["p.csv", "p.csv"]}, "once for each run"),
        ({"disagreements": "d.csv"}, "--against"),
        ({"against": "p.csv", "disagreements": "m.json"}, "same output"),
        ({"against": "p.csv", "disagreements": "r", "report": "r"}, "same output"),
        ({"imagery": "p.csv"}, "add --report"),
        ({"imagery": "p.csv", "report": "r"}, "is for maps"),
    ],
)
def test_options_that_do_not_go_together(options, cause):
    with pytest.raises(UsageError, match=cause):
        evaluate(table("p.csv", "path,label,pred", "1.jpg,a,a"), "m.json", **options)
    assert list(Path().iterdir()) == [Path("p.csv")]


def test_maps_are_not_compared(here):
    mapped = write(here / "map.tif", STRIPES, **UTM)
    with pytest.raises(UsageError, match="for photos"):
        evaluate(mapped, "m.json", truth=mapped, against=mapped)


def test_the_other_predictions_are_never_replaced():
    new, old = (table(name, "path,label,pred", "1.jpg,a,a") for name in ("new.csv", "old.csv"))
    with pytest.raises(InputError):
        compared(new, old, disagreements=old)
    assert Path(old).read_text() == Path(new).read_text()
