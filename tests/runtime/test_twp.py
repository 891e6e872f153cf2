"""Saving a profile, and refusing a file that is not one."""

import io
import json
import random
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import tilewright as tw
from tilewright.runtime.profile import twp
from tilewright.runtime.profile.summary import summarise


@pytest.fixture
def saved(profile, tmp_path):
    profile.save(tmp_path / "run.twp")
    return tmp_path / "run.twp"


def rewrite(path, name, change):
    """`change` maps the member's bytes to new ones, or to None to drop it."""
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = change(members.get(name))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            if content is not None:
                archive.writestr(member, content)


def column(change):
    def changed(content):
        file = io.BytesIO()
        np.save(file, change(np.load(io.BytesIO(content)).astype(np.uint64)))
        return file.getvalue()

    return changed


def manifest(**fields):
    return lambda content: json.dumps(json.loads(content) | fields)


def test_a_saved_profile_says_all_that_the_run_did(profile, saved):
    assert summarise(tw.load_profile(saved)) == summarise(profile)


def test_equal_runs_give_equal_files(program, saved, tmp_path):
    tw.run(program, timing_only=True).profile.save(tmp_path / "again.twp")
    assert (tmp_path / "again.twp").read_bytes() == saved.read_bytes()


def test_a_profile_holds_all_that_is_needed_to_repeat_the_run(saved):
    loaded = tw.load_profile(saved)
    graph = tw.parse(loaded.manifest.model.source, loaded.manifest.model.dims)
    again = tw.run(tw.compile(graph, loaded.machine, recipe=saved), timing_only=True)
    assert (again.profile.manifest.program, again.cycles) == (loaded.manifest.program, loaded.cycles)


@pytest.mark.parametrize(
    ("member", "change", "cause"),
    [
        ("manifest.json", lambda _: None, "not a Tilewright profile: it has no manifest"),
        ("manifest.json", lambda _: '{"name": "another tool"}', "not a Tilewright profile"),
        ("manifest.json", lambda _: '{"format": 2, "new": []}', "format 2, which is newer"),
        ("manifest.json", manifest(cycles="many"), "damaged.*cycles"),
        ("manifest.json", manifest(machine={}), "the profile's machine"),
        ("manifest.json", manifest(steps=[]), "names a step that does not exist"),
        ("spans/end.npy", lambda _: None, "damaged.*spans/end"),
        ("spans/end.npy", lambda content: content[:-3], "damaged"),
        ("spans/end.npy", lambda content: content.replace(b"'shape': (", b"'shape':(("), "damaged"),
        ("spans/end.npy", column(lambda c: c[1:]), "differ in length"),
        ("spans/end.npy", column(lambda c: c.astype(object)), "not a column of"),
        ("spans/end.npy", column(lambda c: c + (1 << 63)), "spans/end.npy holds a number that is too large"),
        ("spans/count.npy", column(lambda c: 0 * c), "a span that never ran"),
        ("spans/count.npy", column(lambda c: c << 60), "more spans than a run can have"),
        ("manifest.json", lambda content: content.replace(b'fullest_tile": ', b'fullest_tile": -'), "impossible size"),
        ("manifest.json", lambda content: content.replace(b'"flops": 0', b'"flops": %d' % 10**400), "count in `flops`"),
        ("manifest.json", manifest(cycles=10**400), "count in `cycles`"),
        ("manifest.json", manifest(host_cycles={"inputs": -1}), "count in `inputs`"),
        ("spans/tile.npy", column(lambda c: c + 1), "names a tile that does not exist"),
        ("tiles/bytes.npy", column(lambda c: c[1:]), "a row for each tile"),
    ],
)
def test_a_damaged_foreign_or_newer_file_is_refused_with_its_cause(saved, member, change, cause):
    rewrite(saved, member, change)
    with pytest.raises(tw.Error, match=cause):
        tw.load_profile(saved)


def test_a_profile_whose_options_were_not_priced_is_still_shown(cli, saved):
    rewrite(saved, "manifest.json", manifest(decisions=[{"key": "y.grid", "chosen": "7x7"}]))
    assert cli("profile", "show", saved).status == 0
    assert "7x7" in cli("profile", "show", saved, "--verbose").out


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_truncated_file_is_refused(saved, kept):
    saved.write_bytes(saved.read_bytes()[: int(kept * saved.stat().st_size)])
    with pytest.raises(tw.Error, match="cut short"):
        tw.load_profile(saved)


def test_a_file_that_unpacks_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(twp, "MAX_UNPACKED_BYTES", 1 << 20)
    tw.load_profile(saved)
    rewrite(saved, "spans/end.npy", lambda _: bytes(1 << 20))
    with pytest.raises(tw.Error, match="above the limit of 1 MiB"):
        tw.load_profile(saved)


def test_a_flipped_bit_is_refused_or_changes_nothing(profile, saved):
    original, rng = saved.read_bytes(), random.Random(0)
    for place in rng.sample(range(len(original)), 100):
        saved.write_bytes(original[:place] + bytes([original[place] ^ 1 << rng.randrange(8)]) + original[place + 1 :])
        with suppress(tw.Error):
            loaded = tw.load_profile(saved)
            assert loaded.cycles == profile.cycles
            assert all(np.array_equal(loaded.spans[name], values) for name, values in profile.spans.items())
