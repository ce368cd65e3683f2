from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoalrt.errors import InputError
from shoalrt_export.data.sample import Sample
from shoalrt_export.data.splits import evenly, folds, split


def named(names, source="pen", subset=None):
    return [Sample(Path(source, f"{name}.jpg"), source, None, None, subset) for name in names]


def is_one_run(part, samples):
    start = samples.index(part[0])
    return part == samples[start : start + len(part)]


@pytest.mark.parametrize(
    "pattern",
    [
        "clip{video}_{frame:06}",
        "dive_{video}_f{frame:06}",
        "video{video}/frame_{frame:04}",
        "video{video}/{frame}",
        "video{video}/2024-05-01_12-{frame}-30",
        "clip{video}_mp4-{frame}_jpg.rf.{frame}a7{video}f",
    ],
)
def test_videos_stay_whole(pattern):
    videos = [named(pattern.format(video=v, frame=f) for f in range(8)) for v in range(5)]
    samples = [sample for video in videos for sample in video]
    assert split(samples, share=0.2, seed=0)[1] in videos
    held_out = [part for _, part in folds(samples, 5, 0)]
    assert all(video in held_out for video in videos)
    assert len({split(samples, share=0.2, seed=seed)[1][0] for seed in range(6)}) > 1


@pytest.mark.parametrize("count", [2, 3, 5])
def test_sets_of_one_video_each_stay_whole(count):
    videos = [named((f"frame_{f:04}" for f in range(9)), f"dive{v}") for v in range(count)]
    assert split([s for video in videos for s in video], share=0.2, seed=0)[1] in videos


@pytest.mark.parametrize("pattern", ["IMG_{:04}", "L_{}", "{}", "clip_{:06}"])
def test_a_single_series_is_cut_into_runs(pattern, caplog):
    samples = named(pattern.format(number) for number in range(80, 120))
    training, validation = split(samples, share=0.25, seed=1)
    assert len(validation) == 10
    assert is_one_run(training, samples) and is_one_run(validation, samples)
    assert all(len(part) == 8 and is_one_run(part, samples) for _, part in folds(samples, 5, 1))
    assert ("optimistic" in caplog.text) == pattern.startswith("clip")


def test_too_few_folders_fall_back_to_their_clips():
    clips = [named(f"site{c % 2}/clip{c}_{f:03}" for f in range(5)) for c in range(4)]
    assert all(part in clips for _, part in folds([s for clip in clips for s in clip], 4, 0))


def test_each_set_gives_its_share():
    samples = named(range(100), "large") + named(range(20), "small")
    sources = [sample.source for sample in split(samples, share=0.1, seed=0)[1]]
    assert sources == ["large"] * 10 + ["small"] * 2


def test_copies_and_repeats_stay_together():
    samples = named(f"IMG_{n}_jpg.rf.{copy}" for n in range(6) for copy in ("a1", "b2", "c3")) * 2
    for _, part in folds(samples, 6, 0):
        assert len(part) == 6 and len({sample.image_path.name[:5] for sample in part}) == 1


def test_folds_disregard_a_stated_split_also_for_early_stopping():
    subsets = ["train", "val", "test"] * 10
    stated = [named([f"clip{n}_0001"], subset=subset)[0] for n, subset in enumerate(subsets)]
    for rest, _ in folds(stated, 3, 0):
        training, validation = split(rest, share=0.2, seed=0)
        assert len(training) + len(validation) == len(rest) and len(training) > len(validation)


def test_evenly_takes_as_many_as_asked():
    assert [len(set(evenly(range(n), 80))) for n in (0, 5, 80, 81, 500)] == [0, 5, 80, 80, 80]
    assert evenly(range(100), 4) == [0, 25, 50, 75]


def test_a_stated_split_is_honoured():
    train, val, test = (named([f"{s}_1", f"{s}_2"], subset=s) for s in ("train", "val", "test"))
    assert split(train + val + test, share=0.1, seed=0) == (train, val)
    assert split(train + test, share=0.1, seed=0) == (train, test)
    other_file = named("ab", "other", "val")
    assert split(train + other_file, share=0.1, seed=0) == (train, other_file)
    unsplit = named(range(10), "other")
    validation = split(train + val + unsplit, share=0.2, seed=0)[1]
    assert validation[:2] == val and len(validation) == 4


@pytest.mark.parametrize("subset", ["train", "val", "test"])
def test_half_a_stated_split_is_none(subset):
    assert list(map(len, split(named(range(10), subset=subset), share=0.2, seed=0))) == [8, 2]


def test_impossible_requests():
    with pytest.raises(InputError, match="1 different picture"):
        split(named("a") * 3, share=0.5, seed=0)
    with pytest.raises(InputError, match="into 4 parts"):
        folds(named("abc"), 4, 0)
    with pytest.raises(InputError, match="2 or more"):
        folds(named("abc"), 1, 0)
    with pytest.raises(InputError, match="between 0 and 1"):
        split(named("abc"), share=20, seed=0)


@given(
    st.lists(st.integers(1, 20), min_size=1, max_size=6).filter(lambda sizes: sum(sizes) >= 4),
    st.integers(2, 4),
    st.floats(0.01, 0.99),
    st.integers(0, 99),
)
def test_every_sample_is_on_one_side_and_no_side_is_empty(sizes, k, share, seed):
    samples = [
        sample
        for clip, size in enumerate(sizes)
        for sample in named((f"clip{clip}_{f:04}" for f in range(size)), f"set{clip % 2}")
    ]
    splits = folds(samples, k, seed)
    assert splits == folds(samples, k, seed)
    assert sorted((s for _, part in splits for s in part), key=samples.index) == samples
    for training, held_out in [*splits, split(samples, share=share, seed=seed)]:
        assert training and held_out
        assert sorted(training + held_out, key=samples.index) == samples
