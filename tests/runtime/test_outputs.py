from bitstore.runtime.outputs import whole_file


def test_the_draft_of_a_killed_writer_is_cleared_and_no_other(tmp_path):
    drafts = {}
    for name in ("a" * 255, "b"):
        with whole_file(tmp_path / name, False) as drafts[name]:
            drafts[name].write_text("old")
        drafts[name].write_text("left by a kill")
    with whole_file(tmp_path / "b", True) as draft:
        draft.write_text("new")
    assert set(tmp_path.iterdir()) == {tmp_path / "b", tmp_path / ("a" * 255), drafts["a" * 255]}
    assert (tmp_path / "b").read_text() == "new"
